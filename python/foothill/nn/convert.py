"""Quantizing a model in memory."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import numpy as np
import torch

from foothill.nn._arrays import to_array
from foothill.nn.feed_forward import fuse_feed_forwards
from foothill.nn.linear import QuantizedLinear, make_linear
from foothill.schemes import group_sizes, scheme_named


def quantize_(
    model: torch.nn.Module,
    scheme: str,
    skip: str | Iterable[str] = (),
    *,
    group_size: int | None = None,
) -> torch.nn.Module:
    """Replaces the model's linear layers in place, all of them or none, and returns the model.

    `skip` holds names or shell patterns for layers that stay in float, such as "down_proj",
    "layers.0" or "layers.2?.mlp". The output layer always does. `group_size` is for the schemes
    that have groups.
    """
    quantize_layers(model, scheme, skip, group_sizes([scheme], group_size)[scheme])
    return model


def quantize_layers(
    model: torch.nn.Module,
    scheme: str,
    skip: str | Iterable[str],
    group_size: int,
    dtype: torch.dtype | None = None,
) -> None:
    """`dtype` is the model's own, if it was loaded in a wider one."""
    layers = {
        layer: _quantize_layer(name, layer, scheme, group_size, dtype)
        for name, layer in select_layers(model, skip).items()
    }
    replace_layers(model, layers)


def is_transposed(module: torch.nn.Module) -> bool:
    """GPT-2's Conv1D is a linear layer that stores [K, N]."""
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def outputs_and_inputs(module: torch.nn.Module) -> tuple[int, int]:
    rows, columns = module.get_parameter("weight").shape
    return (columns, rows) if is_transposed(module) else (rows, columns)


def linear_layers(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    # MultiheadAttention reads this class's weight rather than call it.
    unused = torch.nn.modules.linear.NonDynamicallyQuantizableLinear
    return {
        name: module
        for name, module in model.named_modules()
        if name
        and (isinstance(module, torch.nn.Linear) or is_transposed(module))
        and not isinstance(module, unused)
    }


def select_layers(model: torch.nn.Module, skip: str | Iterable[str]) -> dict[str, torch.nn.Module]:
    layers = linear_layers(model)
    output = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None  # type: ignore[operator]
    skipped = {name for name, layer in layers.items() if layer is output}
    for pattern in [skip] if isinstance(skip, str) else skip:
        matching = {name for name in layers if fnmatchcase(f".{name}.", f"*.{pattern}.*")}
        if not matching:
            example = f", such as {next(iter(layers))}" if layers else ""
            raise ValueError(f"skip has {pattern!r}; it must match a linear layer{example}")
        skipped |= matching
    if len(skipped) == len(layers):
        raise ValueError("the model has no float linear layer inside it left to quantize")
    return {name: layer for name, layer in layers.items() if name not in skipped}


def _quantize_layer(
    name: str, layer: torch.nn.Module, scheme: str, group_size: int, dtype: torch.dtype | None
) -> QuantizedLinear:
    weight = layer.get_parameter("weight").detach().to(dtype)
    values = to_array(weight)
    try:
        tensors = scheme_named(scheme).quantize(
            values.T if is_transposed(layer) else values, group_size
        )
    except ValueError as error:
        raise ValueError(f"{name}.weight {error}") from error
    if isinstance(layer.bias, torch.Tensor):
        tensors["bias"] = to_array(layer.bias.to(dtype)).astype(np.float32)
    return make_linear(scheme, tensors, half_dtype_for(weight.dtype), group_size)


def half_dtype_for(dtype: torch.dtype) -> torch.dtype:
    return torch.float16 if dtype == torch.float16 else torch.bfloat16


def replace_layers(model: torch.nn.Module, layers: dict[torch.nn.Module, QuantizedLinear]) -> None:
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in layers:
            model.set_submodule(name, layers[module].train(module.training))
    fuse_feed_forwards(model)
