"""The transformers model that a checkpoint's config describes. None of its own code is run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.files import companion_files, first_line, read_json

# These could name a kernel on the hub, or a quantizer, for transformers to fetch and run.
_UNTRUSTED_KEYS = ("auto_map", "quantization_config", "compression_config")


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
    kind = read_json(path).get("model_type")
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        cause = f"has model_type {kind!r}, which transformers lacks, and remote code is never run"
        raise CheckpointError(path, cause)
    with blaming(path, "is not a valid config"):
        config = transformers.CONFIG_MAPPING[kind].from_dict(_trusted(checkpoint.config))
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise CheckpointError(path, f"has model_type {kind!r}, which is no causal language model")
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)], config


def skeleton_of(checkpoint: Checkpoint) -> Any:
    """The model without its weights."""
    model_class, config = model_class_and_config(checkpoint)
    with blaming(checkpoint.config_path, "is not a valid config"), torch.device("meta"):
        model = model_class(config)
        model.tie_weights()
        return model


def stored_name(model: Any, name: str, stored: Any) -> str | None:
    """Some checkpoints leave out the base model's prefix."""
    short = name.removeprefix(f"{model.base_model_prefix}.")
    return name if name in stored else short if short in stored else None


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    import transformers

    files = companion_files(checkpoint.folder)
    if not files.keys() - {"generation_config.json", "tokenizer_config.json"}:
        raise CheckpointError(checkpoint.folder, "has no tokenizer files")
    _, config = model_class_and_config(checkpoint)
    # transformers cannot read a BOM, so it gets clean copies.
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        with blaming(checkpoint.folder, "has a tokenizer that does not load"):
            return transformers.AutoTokenizer.from_pretrained(
                folder, config=config, trust_remote_code=False
            )


def _trusted(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _trusted(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in _UNTRUSTED_KEYS and "_implementation" not in key
    }
