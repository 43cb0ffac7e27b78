"""The NZ layout."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from foothill import _calls
from foothill._calls.view import BITS, Shape, View, dense_strides, tiled_shape
from foothill._error import refusal
from foothill.arrays._backend import NUMPY, Array, array_of, view_of


@dataclass(frozen=True, eq=False)
class NZ:
    """A tiled matrix, or a batch of them. np.asarray gives the plain values."""

    tiles: Array
    """The chip's bytes, of shape [..., ceil(columns / width), ceil(rows / 16), 16, width]."""
    shape: tuple[int, ...]
    transposed: bool = False
    """Whether the matrix that was tiled is the transpose of this one."""

    def __post_init__(self) -> None:
        if self.tiles.ndim < 4 or len(self.shape) < 2 or self.tiles.shape[-1] == 0:
            raise refusal(
                f"tiles has shape {self.tiles.shape} and shape is {self.shape}; "
                "they must have at least four and two axes"
            )
        expected = tiled_shape(self._tiled_matrix, self.tiles.shape[-1])
        if self.tiles.shape != expected:
            raise refusal(f"tiles has shape {self.tiles.shape}; {self.shape} needs {expected}")

    @property
    def T(self) -> "NZ":  # noqa: N802
        """The last two axes swapped, on the same tiles."""
        return replace(self, shape=_swapped(self.shape), transposed=not self.transposed)

    @property
    def _tiled_matrix(self) -> Shape:
        return _swapped(self.shape) if self.transposed else self.shape

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("the plain values of an NZ matrix are always a copy")
        return np.asarray(from_nz(self), dtype)


def to_nz(a: ArrayLike, width: int | None = None) -> NZ:
    """Tiles the last two axes. A tile is `width` elements wide; by default, 32 bytes."""
    given = view_of("a", a)
    if width is None:
        width = 256 // BITS[given.type]
    if width < 1:
        raise refusal(f"width is {width}; it must be a power of two from 2 to 64")
    tiles = array_of(_calls.to_tiles(NUMPY, given.movable(), width))
    return NZ(tiles.view(given.owner.dtype), tuple(given.shape))


def from_nz(a: NZ | Array, shape: Shape | None = None) -> Array:
    """The plain values. Bare tiles, as dumped from a chip, also need the matrix's `shape`."""
    if isinstance(a, NZ) == (shape is not None):
        raise refusal(f"shape is {shape}; it must be given with bare tiles, and not with an NZ")
    if not isinstance(a, NZ):
        a = NZ(np.asarray(a), tuple(shape or ()))
    if a.transposed:
        return from_nz(a.T).swapaxes(-2, -1)
    return array_of(_calls.from_tiles(NUMPY, matrix_view("a", a).movable())).view(a.tiles.dtype)


def matrix_view(name: str, matrix: NZ | ArrayLike) -> View:
    if not isinstance(matrix, NZ):
        plain: View = view_of(name, matrix)
        return plain
    memory: View = view_of(name, np.ascontiguousarray(matrix.tiles))
    shape = matrix._tiled_matrix
    view = memory._replace(shape=shape, strides=dense_strides(shape), tiles=memory.shape)
    return view.transposed() if matrix.transposed else view


def _swapped(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[:-2], shape[-1], shape[-2])
