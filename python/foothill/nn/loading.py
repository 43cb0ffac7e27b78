"""A checkpoint as a transformers model."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.files import PathLike, read_json
from foothill.checkpoint.layer import StoredLayer
from foothill.nn._arrays import to_tensor
from foothill.nn.architecture import blaming, model_class_and_config, skeleton_of
from foothill.nn.convert import half_dtype_for, replace_layers
from foothill.nn.linear import QuantizedLinear, make_linear
from foothill.nn.matching import Match, match_tensors
from foothill.nn.selection import obstacle_to, outputs_and_inputs
from foothill.schemes import scheme_named


def load(folder: PathLike | Checkpoint, dtype: torch.dtype | None = None) -> Any:
    """A causal language model whose quantized layers stay packed, from a folder or the hub.

    `dtype` is for the parts in float; by default it is the checkpoint's. What the folder holds and
    the model does not use gets a warning.
    """
    model, notes = load_with_notes(
        folder if isinstance(folder, Checkpoint) else Checkpoint(folder), dtype
    )
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return model


def load_with_notes(checkpoint: Checkpoint, dtype: torch.dtype | None) -> tuple[Any, list[str]]:
    checkpoint.require_known_schemes()
    own_dtype = getattr(torch, checkpoint.dtype)
    dtype = dtype or own_dtype
    skeleton = skeleton_of(checkpoint)
    match = match_tensors(checkpoint, skeleton)
    match.require_all_placed()

    state, layers = {}, {}
    for name, stored in match.layers.items():
        if reason := obstacle_to(skeleton, name, scheme_named(stored.scheme)):
            raise stored.weight.error(f"is quantized, which is not implemented where {reason}")
        module = skeleton.get_submodule(name)
        layers[name] = _read_layer(stored, module, half_dtype_for(own_dtype))
        # Stand-ins for the loader, whose pages are never touched.
        for part, parameter in module.named_parameters():
            state[f"{stored.name}.{part}"] = torch.empty(parameter.shape, dtype=dtype)
    for entry in (*match.floats.values(), *match.converted):
        state[entry.name] = to_tensor(entry.read())
    _require_equal_ties(match, state)

    model = _assemble(checkpoint, state, dtype)
    for name, entry in match.added_biases.items():
        _add_bias(model.get_submodule(name), to_tensor(entry.read()).to(dtype))
    replace_layers(model, {model.get_submodule(name): layer for name, layer in layers.items()})
    return model, checkpoint.notes + match.notes


def _require_equal_ties(match: Match, state: dict[str, torch.Tensor]) -> None:
    """Some loaders would take the one, and some both."""
    for names in match.ties:
        entries = [match.floats[name] for name in names if name in match.floats]
        for entry in entries[1:]:
            first = state[entries[0].name]
            if not torch.equal(first, state[entry.name].to(first.dtype)):
                cause = f"differs from {entries[0].name}, which config.json ties it to"
                raise entry.error(f"{cause}; set tie_word_embeddings to false, or remove it")


def _add_bias(module: Any, bias: torch.Tensor) -> None:
    if not hasattr(module, "bias"):
        module.register_forward_hook(_plus_bias)
    module.bias = torch.nn.Parameter(bias)


def _plus_bias(module: Any, inputs: object, output: torch.Tensor) -> torch.Tensor:
    return torch.add(output, module.bias.to(output.dtype))


def _read_layer(stored: StoredLayer, module: torch.nn.Module, half: torch.dtype) -> QuantizedLinear:
    tensors = stored.read()
    try:
        layer = make_linear(stored.scheme, tensors, half, stored.group_size)
    except ValueError as error:
        raise stored.weight.error(str(error)) from error
    n, k = outputs_and_inputs(module)
    if (layer.out_features, layer.in_features) != (n, k):
        raise stored.weight.error(
            f"has {layer.in_features} inputs and {layer.out_features} outputs; "
            f"config.json needs {k} and {n}"
        )
    return layer


def _assemble(checkpoint: Checkpoint, state: dict[str, torch.Tensor], dtype: torch.dtype) -> Any:
    import transformers

    model_class, config = model_class_and_config(checkpoint)
    # transformers' default attention leaves the cap out, without a word.
    is_capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    with blaming(checkpoint.folder, "does not load"), _quiet_loader():
        model, report = model_class.from_pretrained(
            None,
            config=config,
            state_dict=state,
            dtype=dtype,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            attn_implementation="eager" if is_capped else None,
        )
    for name, found, needed in sorted(report["mismatched_keys"]):
        cause = f"{name} has shape {list(found)}; config.json needs {list(needed)}"
        raise CheckpointError(checkpoint.folder, cause)
    for name in sorted(report["missing_keys"]):
        raise checkpoint.missing(name)
    for name in sorted(report["unexpected_keys"]):
        raise CheckpointError(checkpoint.config_path, f"has no place for the tensor {name}")

    settings = checkpoint.folder / "generation_config.json"
    if settings.exists():
        with blaming(settings, "is not valid"):
            model.generation_config = transformers.GenerationConfig.from_dict(read_json(settings))
    return model


@contextmanager
def _quiet_loader() -> Iterator[None]:
    """Its report and its progress bar would be about our stand-ins."""
    from transformers.utils import logging

    level, shows_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if shows_bars:
            logging.enable_progress_bar()
