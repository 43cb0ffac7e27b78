"""NZ tensors, which exist once.

On the device a storage holds the tiled bytes, and native/tiles.h shows torch's own operators the
plain values. Nothing can do that for a host tensor, so there the storage holds the plain values
and a label, and each call tiles what it reads.
"""

from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from foothill import _calls
from foothill._calls.view import View, dense_strides, tiled_shape
from foothill.torch_npu import _compat, _device
from foothill.torch_npu._backends import Fake, Torch
from foothill.torch_npu._device import plans

_LABEL, _TAG = "_foothill_tiling", "_foothill_format"


class Tiling(NamedTuple):
    """Of the dense matrices that a storage holds."""

    matrices: int
    rows: int
    row_bytes: int
    strip_bytes: int
    format: int
    skipped_bytes: int = 0
    """Of plain values before the storage, which DLPack may start anywhere."""


def make_nz(plain: Tensor, width: int, format: int) -> Tensor:
    """In place, for a dense tensor that is alone in a new storage. `width` counts its elements."""
    _compat.follow_deepcopy(_copy_tiling, _copy_parameter_tiling)
    *stack, rows, columns = plain.shape
    size = plain.element_size()
    _set_tiling(plain, Tiling(prod(stack), rows, columns * size, width * size, format))
    return plain


def _set_tiling(tensor: Tensor, tiling: Tiling) -> None:
    if tensor.device.type == "npu" and tensor.numel() > 0:
        _device.native().set_tiling(tensor, tiling)
    else:
        plans.abandon()
        setattr(tensor.untyped_storage(), _LABEL, tiling)


def _tiling_of(tensor: Tensor) -> Tiling | None:
    if fields := _device.tiling_of(tensor):
        return Tiling(*fields)
    return getattr(tensor.untyped_storage(), _LABEL, None)


def tag(tensor: Tensor, format: int) -> None:
    """For a format whose layout no operator reads."""
    plans.abandon()
    setattr(tensor.untyped_storage(), _TAG, format)


def tag_of(tensor: Tensor) -> int | None:
    plans.abandon()
    return getattr(tensor.untyped_storage(), _TAG, None)


class Matrices(NamedTuple):
    tiling: Tiling
    stored: Tensor
    """The tensor, as a dense stack of the matrices that were tiled."""
    is_transposed: bool


def find(tensor: Tensor) -> Matrices | None:
    """None unless the tensor is whole matrices of an NZ storage."""
    tiling = _tiling_of(tensor)
    if tiling is None or tensor.dim() < 2 or tensor.numel() == 0:
        return None
    size = tensor.element_size()
    shape, width = (tiling.rows, tiling.row_bytes // size), tiling.strip_bytes // size
    if tiling.strip_bytes % size or tiling.row_bytes % size or _first_matrix(tensor, tiling)[1]:
        return None
    if tensor.shape[-2:] == shape and tensor.is_contiguous():
        return Matrices(tiling, tensor, False)
    if (swapped := tensor.mT).shape[-2:] == shape and swapped.is_contiguous():
        return Matrices(tiling, swapped, True)
    # Code for the chip also views a weight in the shape of its tiles.
    in_tiles = tensor.dim() > 3 and tensor.shape[-2:] == (16, width) and tensor.is_contiguous()
    if in_tiles and prod(tensor.shape[-4:]) == prod(shape):
        return Matrices(tiling, tensor.view(*tensor.shape[:-4], *shape), False)
    return None


def _first_matrix(tensor: Tensor, tiling: Tiling) -> tuple[int, int]:
    """Its number, and the bytes of it that come before the tensor."""
    start = tiling.skipped_bytes + int(tensor.storage_offset()) * tensor.element_size()
    return divmod(start, tiling.rows * tiling.row_bytes)


def weight_view(backend: Torch, name: str, tensor: Tensor) -> View:
    """NZ bytes if the tensor has that format, else its plain values."""
    found = None if isinstance(backend, Fake) else find(tensor)
    if found is None:
        return backend.view(name, tensor)
    tiling, stored, is_transposed = found
    size, type = stored.element_size(), backend.type_of(name, tensor)
    width = tiling.strip_bytes // size
    tiles = tiled_shape(stored.shape, width)
    if tensor.is_cpu:
        view = _calls.to_tiles(backend, backend.view(name, stored).movable(), width)
        view = view._replace(type=type)
    else:
        # A pointer counts plain bytes from the first tile.
        matrix, _ = _first_matrix(stored, tiling)
        padding = matrix * (prod(tiles[-4:]) * size - tiling.rows * tiling.row_bytes)
        address = backend.address(stored) + padding
        view = View(address, type, stored.shape, dense_strides(stored.shape), tiles, stored)
    return view.transposed() if is_transposed else view


def _copy_tiling(source: torch.UntypedStorage, target: torch.UntypedStorage) -> None:
    tiling = _tiling_of(_bytes_of(source))
    if tiling and tiling.matrices * tiling.rows * tiling.row_bytes == target.nbytes():
        _set_tiling(_bytes_of(target), tiling)


def _bytes_of(storage: torch.UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _copy_parameter_tiling(source: Tensor, target: Tensor) -> None:
    """A parameter's copy has only its own matrices."""
    if (found := find(source)) and _tiling_of(target) is None:
        _set_tiling(target, found.tiling._replace(matrices=prod(found.stored.shape[:-2])))
