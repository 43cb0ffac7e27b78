"""Putting quantized layers and experts in the place of a model's own."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from foothill.nn.layers._arrays import to_array
from foothill.nn.layers.expert_layout import FloatLayer
from foothill.nn.layers.feed_forward import fuse_feed_forwards
from foothill.nn.models.selection import is_transposed
from foothill.torch_npu._compat import share_hooks


def half_dtype_for(dtype: torch.dtype) -> torch.dtype:
    return torch.float16 if dtype == torch.float16 else torch.bfloat16


def stand_in(shape: Sequence[int], dtype: torch.dtype, device: Any = None) -> torch.Tensor:
    """For transformers' loader. It takes no memory, and any use of it shows."""
    return torch.full((), torch.nan, dtype=dtype, device=device).expand(tuple(shape))


def arrays_of(layer: Any) -> FloatLayer:
    weight = to_array(layer.weight)
    return weight.T if is_transposed(layer) else weight, None if layer.bias is None else to_array(
        layer.bias
    )


def replace_layers(
    model: torch.nn.Module, layers: Mapping[torch.nn.Module, torch.nn.Module]
) -> None:
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in layers:
            share_hooks(module, layers[module])
            if (weight := next(module.parameters(), None)) is not None:
                layers[module].to(weight.device)
            model.set_submodule(name, layers[module].train(module.training))
    fuse_feed_forwards(model)
