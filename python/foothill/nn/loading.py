"""A checkpoint as a transformers model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.files import PathLike, read_json
from foothill.checkpoint.layer import StoredLayer
from foothill.nn._arrays import to_tensor
from foothill.nn.architecture import blaming, model_class_and_config, skeleton_of, stored_name
from foothill.nn.convert import half_dtype_for, linear_layers, outputs_and_inputs, replace_layers
from foothill.nn.linear import QuantizedLinear, make_linear


def load(folder: PathLike | Checkpoint, dtype: torch.dtype | None = None) -> Any:
    """A causal language model whose quantized layers stay packed, from a folder or the hub.

    `dtype` is for the parts in float; by default it is the checkpoint's.
    """
    checkpoint = folder if isinstance(folder, Checkpoint) else Checkpoint(folder)
    checkpoint.require_known_schemes()
    own_dtype = getattr(torch, checkpoint.dtype)
    dtype = dtype or own_dtype
    skeleton = skeleton_of(checkpoint)
    modules = {
        stored_name(skeleton, name, checkpoint.layers): (name, module)
        for name, module in linear_layers(skeleton).items()
    }

    state, layers = {}, {}
    for stored in checkpoint.layers.values():
        if stored.name not in modules:
            raise stored.weight.error(f"has no linear layer in {type(skeleton).__name__} to go to")
        name, module = modules[stored.name]
        layers[name] = _read_layer(stored, module, half_dtype_for(own_dtype))
        # Stand-ins for the loader, whose pages are never touched.
        for part, parameter in module.named_parameters():
            state[f"{stored.name}.{part}"] = torch.empty(parameter.shape, dtype=dtype)
    for name, entry in checkpoint.unquantized.items():
        state[name] = to_tensor(entry.read())

    model = _assemble(checkpoint, state, dtype)
    replace_layers(model, {model.get_submodule(name): layer for name, layer in layers.items()})
    return model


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
    if module.bias is not None and "bias" not in tensors:
        raise CheckpointError(stored.weight.path, f"the tensor {stored.name}.bias is missing")
    return layer


def _assemble(checkpoint: Checkpoint, state: dict[str, torch.Tensor], dtype: torch.dtype) -> Any:
    import transformers

    model_class, config = model_class_and_config(checkpoint)
    with blaming(checkpoint.folder, "does not load"), _quiet_loader():
        model, report = model_class.from_pretrained(
            None,
            config=config,
            state_dict=state,
            dtype=dtype,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    for name, found, needed in sorted(report["mismatched_keys"]):
        entry = checkpoint.entries.get(stored_name(model, name, checkpoint.entries) or "")
        cause = f"{name} has shape {list(found)}; config.json needs {list(needed)}"
        raise CheckpointError(entry.path if entry else checkpoint.folder, cause)
    for name in sorted(report["missing_keys"]):
        raise checkpoint.missing(name)
    for name in sorted(report["unexpected_keys"]):
        if name.endswith(("weight", "scale")):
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
