"""NZ bytes that travel with a tensor's storage.

The tensor keeps its plain values, so ordinary torch code sees the right ones. A version counter
would miss writes through `.data` and in inference mode. Instead the storage is marked copy-on-write
with no other owner: torch drops that mark, at no cost, before any write.
"""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from foothill import _calls, _core
from foothill._calls.view import View, dense_strides, tiled_shape
from foothill._locks import fork_safe_lock
from foothill.torch_npu import _compat
from foothill.torch_npu._backends import TORCH, Fake, Torch

_ATTRIBUTE = "_foothill_tiles"
# Two threads that mark one storage at once corrupt it.
_marking = fork_safe_lock()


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
    _compat.follow_deepcopy(_copy_tiles, _copy_parameter_tiles)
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
    with _marking:
        if backend is TORCH and _may_be_stale(tiles, tensor):
            plain = backend.view(name, tensor.mT if transposed else tensor)
            tiles.memory = _calls.to_tiles(backend, plain.movable(), tiles.width).owner
            tiles.views = {}
            _watch(tensor)
        view = _view_of(tiles, backend, name, tensor)
    return view.transposed() if transposed else view


def _may_be_stale(tiles: Tiles, tensor: Tensor) -> bool:
    """A write through DLPack or a raw pointer goes unseen, so checked mode trusts no tiles."""
    return tiles.memory is None or not _compat.is_copy_on_write(tensor) or _core.get_check()


def _view_of(tiles: Tiles, backend: Torch, name: str, tensor: Tensor) -> View:
    view = tiles.views.get(tensor.dtype) if backend is TORCH else None
    if view is None:
        memory = tensor.new_empty(0) if tiles.memory is None else tiles.memory.view(tensor.dtype)
        view = tiles.views[tensor.dtype] = backend.view(name, memory)._replace(
            shape=tiles.shape,
            strides=dense_strides(tiles.shape),
            tiles=tiled_shape(tiles.shape, tiles.width),
        )
    return view


def _watch(tensor: Tensor) -> None:
    storage = tensor.untyped_storage()
    # NumPy and other processes write unseen, so what they share is tiled anew for each call.
    if tensor.is_cpu and storage.resizable() and not storage.is_shared():
        _compat.mark_copy_on_write(tensor)


def _copy_tiles(source: torch.UntypedStorage, target: torch.UntypedStorage) -> None:
    tiles = getattr(source, _ATTRIBUTE, None)
    if tiles is not None:
        setattr(target, _ATTRIBUTE, replace(tiles, memory=None, views={}))


def _copy_parameter_tiles(source: Tensor, target: Tensor) -> None:
    if find(source) is not None:
        _copy_tiles(source.untyped_storage(), target.untyped_storage())
