"""NZ bytes that travel with a tensor's storage.

The tensor keeps its plain values, so ordinary torch code sees the right ones. A version counter
would miss writes through `.data` and in inference mode. Instead the storage is marked copy-on-write
with no other owner: torch drops that mark, at no cost, before any write.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from foothill import _calls
from foothill._torch import TORCH, Fake, Torch
from foothill._view import View, dense_strides, tiled_shape

_ATTRIBUTE = "_foothill_tiles"


@dataclass
class Tiles:
    shape: torch.Size
    """Of the dense matrices that were tiled."""
    element_size: int
    width: int
    format: int
    memory: Tensor | None
    views: dict[torch.dtype, View] = field(default_factory=dict)


def attach(plain: Tensor, width: int, format: int, memory: Tensor) -> None:
    """`plain` is dense, and alone in its storage."""
    _survive_deepcopy()
    tiles = Tiles(plain.shape, plain.element_size(), width, format, memory)
    setattr(plain.untyped_storage(), _ATTRIBUTE, tiles)
    _watch(plain)


def find(tensor: Tensor) -> tuple[Tiles, bool] | None:
    """The tiles of the whole matrix, and whether the tensor is its transpose."""
    tiles: Tiles | None = getattr(tensor.untyped_storage(), _ATTRIBUTE, None)
    if tiles is None or tensor.dim() < 2 or tensor.storage_offset() != 0:
        return None
    if tensor.element_size() != tiles.element_size:
        return None
    if tensor.shape == tiles.shape and tensor.is_contiguous():
        return tiles, False
    flipped = tensor.mT
    return (tiles, True) if flipped.shape == tiles.shape and flipped.is_contiguous() else None


def weight_view(backend: Torch, name: str, tensor: Tensor) -> View:
    """The NZ bytes if the tensor has them, else its plain values."""
    found = None if isinstance(backend, Fake) else find(tensor)
    if found is None:
        return backend.view(name, tensor)
    tiles, transposed = found
    if backend is TORCH and (tiles.memory is None or not torch._C._is_cow_tensor(tensor)):
        plain = backend.view(name, tensor.mT if transposed else tensor)
        tiles.memory = _calls.to_tiles(backend, plain.movable(), tiles.width).owner
        tiles.views = {}
        _watch(tensor)
    view = tiles.views.get(tensor.dtype) if backend is TORCH else None
    if view is None:
        memory = tensor.new_empty(0) if tiles.memory is None else tiles.memory.view(tensor.dtype)
        view = tiles.views[tensor.dtype] = backend.view(name, memory)._replace(
            shape=tiles.shape,
            strides=dense_strides(tiles.shape),
            tiles=tiled_shape(tiles.shape, tiles.width),
        )
    return view.transposed() if transposed else view


def _watch(tensor: Tensor) -> None:
    storage = tensor.untyped_storage()
    # NumPy and other processes write unseen, so what they share is tiled anew for each call.
    if tensor.is_cpu and storage.resizable() and not storage.is_shared():
        torch._lazy_clone(tensor.detach())


def _copy_tiles(source: torch.UntypedStorage, target: torch.UntypedStorage) -> None:
    tiles = getattr(source, _ATTRIBUTE, None)
    if tiles is not None:
        setattr(target, _ATTRIBUTE, replace(tiles, memory=None, views={}))


@functools.cache
def _survive_deepcopy() -> None:
    """torch has no hook for this, so wrap its two methods, once a first tensor is tiled."""
    copy_storage: Callable[..., Any] = torch.UntypedStorage.__deepcopy__
    copy_parameter: Callable[..., Any] = torch.nn.Parameter.__deepcopy__

    def storage_copy(self: torch.UntypedStorage, memo: dict[Any, Any]) -> torch.UntypedStorage:
        result: torch.UntypedStorage = copy_storage(self, memo)
        _copy_tiles(self, result)
        return result

    def parameter_copy(self: Tensor, memo: dict[Any, Any]) -> Tensor:
        result: Tensor = copy_parameter(self, memo)
        if torch._C._has_storage(self) and find(self) is not None:
            _copy_tiles(self.untyped_storage(), result.untyped_storage())
        return result

    torch.UntypedStorage.__deepcopy__ = storage_copy  # type: ignore[method-assign, assignment]
    torch.nn.Parameter.__deepcopy__ = parameter_copy  # type: ignore[method-assign]
