"""Putting quantized layers and experts in the place of a model's own."""

from collections.abc import Mapping
from typing import Any

import torch

from foothill.nn._arrays import to_array, to_tensor
from foothill.nn.experts import Members, QuantizedExperts, StreamedExperts
from foothill.nn.feed_forward import fuse_feed_forwards
from foothill.nn.linear import QuantizedLinear
from foothill.nn.selection import is_transposed
from foothill.nn.stacked import ROLES, FloatLayer, is_stack
from foothill.nn.stash import Stash
from foothill.schemes import FLOAT
from foothill.schemes.recipe import Recipe
from foothill.schemes.scheme import Scheme
from foothill.torch_npu._compat import share_hooks


def half_dtype_for(dtype: torch.dtype) -> torch.dtype:
    return torch.float16 if dtype == torch.float16 else torch.bfloat16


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


def with_members(experts: Any, members: Members) -> torch.nn.Module:
    if is_stack(experts):
        return QuantizedExperts(experts, members)
    assert isinstance(experts, StreamedExperts)
    experts.members = members
    return experts


def apply_stash(
    root: torch.nn.Module,
    prefix: str,
    schemes: Mapping[str, Scheme],
    stash: Stash,
    recipe: Recipe,
    half: torch.dtype,
) -> None:
    """Gives the modules under `root`, whose name is `prefix`, what calibration made of them."""

    def layer(scheme: Scheme, name: str) -> QuantizedLinear:
        size = recipe.group_size_of(scheme)
        return QuantizedLinear(stash[scheme.name, name], half, scheme=scheme.name, group_size=size)

    def members(scheme: Scheme, name: str) -> Members:
        return lambda number: [layer(scheme, f"{name}.{number}.{role}") for role in ROLES]

    new: dict[torch.nn.Module, torch.nn.Module] = {}
    for name, module in root.named_modules(prefix=prefix):
        if (scheme := schemes.get(name)) is None:
            if (FLOAT, name) not in stash:
                continue
            for part, values in stash[FLOAT, name].items():
                old = module.get_parameter(part)
                setattr(
                    module, part, torch.nn.Parameter(to_tensor(values).to(old), old.requires_grad)
                )
        elif is_stack(module) or isinstance(module, StreamedExperts):
            new[module] = with_members(module, members(scheme, name))
        else:
            new[module] = layer(scheme, name)
    replace_layers(root, new)
