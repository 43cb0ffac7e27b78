"""NZ bytes that travel with a tensor's storage.

The tensor keeps its plain values, so ordinary torch code sees the right ones. A version counter
would miss writes through `.data` and in inference mode. Instead the storage is marked copy-on-write
with no other owner: torch drops that mark, at no cost, before any write.
"""

from dataclasses import dataclass, replace
from math import prod

import torch
from torch import Tensor

from foothill import _calls, _core
from foothill._calls.view import Type, View, dense_strides, tiled_shape
from foothill._locks import fork_safe_lock
from foothill.torch_npu import _compat
from foothill.torch_npu._backends import TORCH, Fake, Torch

_MOVED_AS = {1: Type.uint8, 2: Type.float16, 4: Type.int32}
_ATTRIBUTE, _TAG = "_foothill_tiles", "_foothill_format"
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

    @property
    def row_bytes(self) -> int:
        return self.shape[-1] * self.element_size


def attach(plain: Tensor, width: int, format: int, memory: Tensor) -> None:
    """`plain` is dense, and alone in its storage."""
    _compat.follow_deepcopy(_copy_tiles, _copy_parameter_tiles)
    tiles = Tiles(plain.shape, plain.element_size(), width, format, memory)
    setattr(plain.untyped_storage(), _ATTRIBUTE, tiles)
    _watch(plain)


def tag(tensor: Tensor, format: int) -> None:
    """For a format whose layout no operator reads."""
    setattr(tensor.untyped_storage(), _TAG, format)


def tag_of(tensor: Tensor) -> int | None:
    return getattr(tensor.untyped_storage(), _TAG, None)


def find(tensor: Tensor) -> tuple[Tiles, bool] | None:
    """The tiles, if the tensor is whole matrices of theirs; and whether it is their transpose."""
    tiles: Tiles | None = getattr(tensor.untyped_storage(), _ATTRIBUTE, None)
    if tiles is None or tensor.dim() < 2:
        return None
    size, rows, row_bytes = tensor.element_size(), tiles.shape[-2], tiles.row_bytes
    if tiles.width * tiles.element_size % size != 0 or tensor.numel() == 0:
        return None
    if tensor.storage_offset() * size % (rows * row_bytes) != 0:
        return None
    for transposed in False, True:
        stored = tensor.mT if transposed else tensor
        if (stored.shape[-2], stored.shape[-1] * size) == (
            rows,
            row_bytes,
        ) and stored.is_contiguous():
            return tiles, transposed
    return None


def weight_view(backend: Torch, name: str, tensor: Tensor) -> View:
    """The NZ bytes if the tensor has them, else its plain values."""
    if isinstance(backend, Fake):
        return backend.view(name, tensor)
    tensor = _as_matrices(tensor)
    found = find(tensor)
    if found is None:
        return backend.view(name, tensor)
    tiles, transposed = found
    stored = tensor.mT if transposed else tensor
    with _marking:
        if not tensor.is_meta and _may_be_stale(tiles, tensor):
            storage, type = tensor.untyped_storage(), _MOVED_AS[tiles.element_size]
            whole = View(
                storage.data_ptr(), type, tiles.shape, dense_strides(tiles.shape), (), storage
            )
            tiles.memory = _calls.to_tiles(TORCH, whole, tiles.width).owner
            _watch(tensor)
        memory = tensor.new_empty(0) if tiles.memory is None else tiles.memory.view(torch.uint8)
    size = tensor.element_size()
    shape = tiled_shape(stored.shape, tiles.width * tiles.element_size // size)
    skipped = int(tensor.storage_offset()) * size // (tiles.shape[-2] * tiles.row_bytes)
    address = backend.address(memory) + skipped * prod(shape[-4:]) * size
    view = View(
        address,
        backend.type_of(name, tensor),
        stored.shape,
        dense_strides(stored.shape),
        shape,
        memory,
    )
    return view.transposed() if transposed else view


def _as_matrices(tensor: Tensor) -> Tensor:
    """Code for the chip views a stack in its tiles' shape, where torch has the plain values."""
    tiles: Tiles | None = getattr(tensor.untyped_storage(), _ATTRIBUTE, None)
    if tiles is None or tensor.dim() != 5 or len(tiles.shape) != 3 or not tensor.is_contiguous():
        return tensor
    is_whole = tensor.nbytes == prod(tiles.shape) * tiles.element_size
    return tensor.view(*tiles.shape[:2], -1) if is_whole and tensor.shape[-2] == 16 else tensor


def _may_be_stale(tiles: Tiles, tensor: Tensor) -> bool:
    """A write through DLPack or a raw pointer goes unseen, so checked mode trusts no tiles."""
    return tiles.memory is None or not _compat.is_copy_on_write(tensor) or _core.get_check()


def _watch(tensor: Tensor) -> None:
    storage = tensor.untyped_storage()
    # NumPy and other processes write unseen, so what they share is tiled anew for each call.
    is_shared = tensor.is_cpu and storage.is_shared()  # torch says so of all on a device.
    if not tensor.is_meta and storage.resizable() and not is_shared:
        _compat.mark_copy_on_write(tensor)


def _copy_tiles(source: torch.UntypedStorage, target: torch.UntypedStorage) -> None:
    tiles = getattr(source, _ATTRIBUTE, None)
    if tiles is not None:
        setattr(target, _ATTRIBUTE, replace(tiles, memory=None))


def _copy_parameter_tiles(source: Tensor, target: Tensor) -> None:
    if find(source) is not None:
        _copy_tiles(source.untyped_storage(), target.untyped_storage())
