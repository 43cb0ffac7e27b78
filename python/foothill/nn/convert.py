"""Quantizing a model in memory."""

import warnings
from collections.abc import Iterable

import numpy as np
import torch

from foothill.nn._arrays import to_array
from foothill.nn.feed_forward import fuse_feed_forwards
from foothill.nn.linear import QuantizedLinear, make_linear
from foothill.nn.selection import is_transposed, select_layers
from foothill.schemes import group_sizes, scheme_named
from foothill.torch_npu._compat import share_hooks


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
    that have groups. A layer that cannot be quantized faithfully stays in float, with a warning.
    """
    for note in quantize_layers(model, scheme, skip, group_sizes([scheme], group_size)[scheme]):
        warnings.warn(note, stacklevel=2)
    return model


def quantize_layers(
    model: torch.nn.Module,
    scheme: str,
    skip: str | Iterable[str],
    group_size: int,
    dtype: torch.dtype | None = None,
) -> list[str]:
    """Returns notes. `dtype` is the model's own, if it was loaded in a wider one."""
    selection = select_layers(model, skip, scheme_named(scheme))
    layers = {
        layer: _quantize_layer(name, layer, scheme, group_size, dtype)
        for name, layer in selection.layers.items()
    }
    replace_layers(model, layers)
    return selection.notes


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
            share_hooks(module, layers[module])
            model.set_submodule(name, layers[module].train(module.training))
    fuse_feed_forwards(model)
