"""Where calibrated layers wait until it is known which are written, and their way back."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from foothill.checkpoint.files.safetensors_file import read_header
from foothill.checkpoint.output.writer import ShardWriter
from foothill.nn.layers._arrays import to_tensor
from foothill.nn.layers.expert_layout import ROLES, is_stack
from foothill.nn.layers.experts import Members, QuantizedExperts, StreamedExperts
from foothill.nn.layers.linear import QuantizedLinear
from foothill.nn.models.replacing import replace_layers
from foothill.schemes import FLOAT
from foothill.schemes.recipe import Recipe
from foothill.schemes.scheme import Scheme, Tensors

Key = tuple[str, str]
"""A scheme's name, or FLOAT for what smoothing changed; and a module's name."""


class DiskStash:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def __contains__(self, key: Key) -> bool:
        return self._path(key).exists()

    def __getitem__(self, key: Key) -> Tensors:
        return {entry.name: entry.read() for entry in read_header(self._path(key))[0]}

    def __setitem__(self, key: Key, tensors: Tensors) -> None:
        with ShardWriter(self._folder, self._path(key).name, 1 << 62, {}) as file:
            for name, tensor in tensors.items():
                file.add(name, tensor)
            file.flush()
        file.shards[0].path.rename(self._path(key))

    def size_of(self, key: Key) -> int:
        return sum(entry.nbytes for entry in read_header(self._path(key))[0])

    def _path(self, key: Key) -> Path:
        return self._folder / hashlib.sha256(repr(key).encode()).hexdigest()


Stash = DiskStash | dict[Key, Tensors]


def _with_members(experts: Any, members: Members) -> torch.nn.Module:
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
            new[module] = _with_members(module, members(scheme, name))
        else:
            new[module] = layer(scheme, name)
    replace_layers(root, new)
