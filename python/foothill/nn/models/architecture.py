"""The model that a checkpoint's config describes. None of its own code is run."""

import itertools
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.files import limits
from foothill.checkpoint.files.companions import tokenizer_files
from foothill.checkpoint.files.text import first_line, read_json, require_at_most

# These could name a kernel on the hub, or a quantizer, for transformers to fetch and run.
_UNTRUSTED_KEYS = ("auto_map", "quantization_config", "compression_config")
# Enough for a model to be built whole, so that a missing tensor can be named.
_SPARE_PARAMETERS = 4096


class UnknownModelError(CheckpointError):
    """A config that has no causal language model in transformers, and no model in diffusers."""


@contextmanager
def blaming(path: Path, cause: str) -> Iterator[None]:
    """transformers answers a bad file with almost any exception."""
    try:
        yield
    except (CheckpointError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise CheckpointError(path, f"{cause}: {first_line(error)}") from error


def model_class_and_config(checkpoint: Checkpoint) -> tuple[Any, Any]:
    import transformers

    path = checkpoint.config_path
    kind = (checkpoint.config or read_json(path)).get("model_type")
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        cause = f"has model_type {kind!r}, which transformers lacks, and remote code is never run"
        raise UnknownModelError(path, cause)
    with blaming(path, "is not a valid config"):
        config = transformers.CONFIG_MAPPING[kind].from_dict(_trusted(checkpoint.config))
    mappings: list[Any] = [transformers.MODEL_FOR_CAUSAL_LM_MAPPING]
    if "text_config" in config.sub_configs and not config.is_encoder_decoder:
        mappings.append(transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING)
    model_class = next((each[type(config)] for each in mappings if type(config) in each), None)
    if model_class is None:
        cause = f"has model_type {kind!r}, which is no causal language model"
        raise UnknownModelError(path, cause)
    if model_class.config_class is config.sub_configs.get("text_config"):
        config = config.get_text_config()
    return model_class, config


def diffusion_model_of(checkpoint: Checkpoint) -> Any:
    import diffusers

    name = checkpoint.config["_class_name"]
    kind: Any = getattr(diffusers, str(name), None)
    if diffusers.ModelMixin not in getattr(kind, "__mro__", ()):
        cause = f"has _class_name {name!r}, which diffusers lacks, and remote code is never run"
        raise UnknownModelError(checkpoint.config_path, cause)
    return kind.from_config(_trusted(checkpoint.config))


def skeleton_of(checkpoint: Checkpoint) -> Any:
    """The model without its weights."""
    path = checkpoint.config_path
    model_class, config = (
        (None, None) if checkpoint.is_diffusion else model_class_and_config(checkpoint)
    )
    with blaming(path, "is not a valid config"), _no_larger_than(checkpoint), torch.device("meta"):
        if model_class is None:
            model = diffusion_model_of(checkpoint)
        else:
            model = model_class(config)
            model.tie_weights()
    tables = sum(buffer.nbytes for buffer in model.buffers())
    require_at_most(path, tables, "bytes of masks and position tables", limits.TABLE_BYTES)
    return model


@contextmanager
def _no_larger_than(checkpoint: Checkpoint) -> Iterator[None]:
    """Counts that are each within their limit can still multiply."""
    count, thread = itertools.count(), threading.get_ident()
    most = 4 * len(checkpoint.entries) + _SPARE_PARAMETERS

    def tally(*_: object) -> None:
        if threading.get_ident() == thread and next(count) > most:
            cause = f"describes over {most} tensors, and the folder has {len(checkpoint.entries)}"
            raise CheckpointError(checkpoint.config_path, cause)

    with torch.nn.modules.module.register_module_parameter_registration_hook(tally):
        yield


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    import transformers

    files = tokenizer_files(checkpoint.folder)
    if not files.keys() - {"tokenizer_config.json"}:
        raise CheckpointError(checkpoint.folder, "has no tokenizer files")
    _, config = model_class_and_config(checkpoint)
    # transformers cannot read a BOM, so it gets clean copies.
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        with blaming(checkpoint.folder, "has a tokenizer that does not load"):
            return transformers.AutoTokenizer.from_pretrained(
                folder, config=config, trust_remote_code=False
            )


def _trusted(config: Any) -> Any:
    if isinstance(config, list):
        return list(map(_trusted, config))
    if not isinstance(config, dict):
        return config
    if config.keys() == {"__float__"}:  # How transformers saves Infinity, as in Mamba-2's limits.
        return float(config["__float__"])
    return {
        key: _trusted(value)
        for key, value in config.items()
        if key not in _UNTRUSTED_KEYS and "_implementation" not in key
    }
