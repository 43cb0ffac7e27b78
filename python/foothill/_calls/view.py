"""Tensors as the C API describes them, whichever library owns their memory."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

Shape = Sequence[int]


class Type(IntEnum):
    """aclDataType, under the names that NumPy and torch use."""

    float32 = 0
    float16 = 1
    int8 = 2
    int32 = 3
    uint8 = 4
    int16 = 6
    uint16 = 7
    uint32 = 8
    int64 = 9
    uint64 = 10
    float64 = 11
    bool = 12
    complex64 = 16
    complex128 = 17
    bfloat16 = 27
    int4 = 29
    hifloat8 = 34
    float8_e5m2 = 35
    float8_e4m3fn = 36
    float8_e8m0fnu = 37
    float4_e2m1fn = 40
    float4_e1m2fn = 41


NIBBLES = frozenset({Type.int4, Type.float4_e2m1fn, Type.float4_e1m2fn})

_WIDE_TYPES = {
    16: (Type.float16, Type.bfloat16, Type.int16, Type.uint16),
    32: (Type.float32, Type.int32, Type.uint32),
    64: (Type.float64, Type.int64, Type.uint64, Type.complex64),
    128: (Type.complex128,),
}
BITS = {each: 4 if each in NIBBLES else 8 for each in Type} | {
    each: bits for bits, types in _WIDE_TYPES.items() for each in types
}


_MOVED_AS = {8: Type.uint8, 16: Type.float16, 32: Type.int32}


def ceil_div(size: int, divisor: int) -> int:
    return (size + divisor - 1) // divisor


def dense_strides(shape: Shape) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return strides


def replaced(shape: Shape, axis: int, size: int) -> Shape:
    """An axis that does not exist changes nothing, so that the library gets to refuse it."""
    sizes = list(shape)
    if -len(sizes) <= axis < len(sizes):
        sizes[axis] = size
    return sizes


def tiled_shape(shape: Shape, width: int) -> Shape:
    *batch, rows, columns = shape
    return (*batch, ceil_div(columns, width), ceil_div(rows, 16), 16, width)


class View(NamedTuple):
    """Sizes and strides count elements of `type`. The extension reads the fields by position."""

    address: int
    type: Type
    shape: Shape
    strides: Shape
    tiles: Shape = ()
    """The storage shape if the layout is NZ."""
    owner: Any = None
    """The array or tensor that holds the memory."""

    @staticmethod
    def described(shape: Shape, type: Type) -> "View":
        """A dense tensor without memory, which is enough for a first phase."""
        return View(0, type, shape, dense_strides(shape))

    def size(self, axis: int) -> int:
        """1 for an axis that does not exist, so that the library gets to refuse the rank."""
        return self.shape[axis] if -len(self.shape) <= axis < len(self.shape) else 1

    def transposed(self, first: int = -2) -> "View":
        """With the axis `first`, counted from the end, and the next one swapped."""
        if len(self.shape) < -first:
            return self  # For the library to refuse.
        shape, strides = list(self.shape), list(self.strides)
        for each in shape, strides:
            each[first], each[first + 1] = each[first + 1], each[first]
        return View(self.address, self.type, tuple(shape), tuple(strides), self.tiles, self.owner)

    def relabelled(self, type: Type, axis: int = -1) -> "View":
        """The same bytes as another type. 4-bit values pair up along `axis`, of stride 1."""
        address, _, shape, strides, tiles, owner = self
        if type in NIBBLES:
            shape, strides = list(shape), [2 * stride for stride in strides]
            shape[axis], strides[axis] = 2 * shape[axis], 1
            tiles = tiles and (*tiles[:-1], 2 * tiles[-1])
        return View(address, type, shape, strides, tiles, owner)

    def movable(self) -> "View":
        """Tiling only moves elements, so one type of each size serves for all."""
        return self.relabelled(_MOVED_AS.get(BITS[self.type], self.type))
