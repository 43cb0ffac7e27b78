"""The calls that change a type or a layout."""

from typing import overload

from foothill._calls.backend import Backend
from foothill._calls.view import BITS, NIBBLES, Type, View, replaced, tiled_shape
from foothill._error import refusal


def cast(backend: Backend, x: View, type: Type) -> View:
    out = backend.empty(x.shape, type)
    backend.call("aclnnCast", x, type, out)
    return out


@overload
def as_type(backend: Backend, x: View, type: Type) -> View: ...
@overload
def as_type(backend: Backend, x: View | None, type: Type) -> View | None: ...
def as_type(backend: Backend, x: View | None, type: Type) -> View | None:
    return x if x is None or x.type == type else cast(backend, x, type)


def side_by_side(backend: Backend, left: View, right: View, type: Type) -> View:
    """A copy of both, joined along the last axis."""
    out = backend.empty(replaced(left.shape, -1, 2 * left.size(-1)), type)
    half_bytes = left.size(-1) * BITS[type] // 8
    for part, start in ((left, out.address), (right, out.address + half_bytes)):
        backend.call("aclnnCast", part, type, out._replace(address=start, shape=left.shape))
    return out


def holding(backend: Backend, name: str, x: View, type: Type, axis: int = -1) -> View:
    """Bytes as the values of `type` that they hold, 4-bit ones in pairs along `axis`."""
    if x.type == type:
        return x
    if BITS[x.type] != 8 or BITS[type] > 8 or x.type == Type.bool:
        wanted = f"{type.name}, or uint8 that holds it" if BITS[type] <= 8 else type.name
        raise refusal(f"{name} has dtype {x.type.name}; it must be {wanted}")
    if type not in NIBBLES:
        return x.relabelled(type)
    if not x.shape:
        raise refusal(f"{name} has no axis; packed 4-bit values need one")
    if x.strides[axis] != 1 and x.shape[axis] > 1 and not x.tiles:
        x = x.relabelled(Type.uint8)
        if axis == -1:
            x = cast(backend, x, x.type)
        else:
            x = cast(backend, x.transposed(), x.type).transposed()
    return x.relabelled(type, axis)


def packed_axis(matrix: View, k: int | None = None) -> int:
    """The axis along which bytes hold pairs: the one of stride 1. A weight's K breaks ties."""
    if len(matrix.shape) < 2 or matrix.strides[-2] != 1:
        return -1
    if matrix.strides[-1] != 1 and matrix.shape[-1] != 1:
        return -2
    return -2 if k is not None and matrix.shape[-2] != k else -1


def to_tiles(backend: Backend, x: View, width: int) -> View:
    tiles = tiled_shape(x.shape, width) if len(x.shape) >= 2 else (1,)
    out = backend.empty_tiles(x.shape, x.type, tiles)
    backend.call("aclnnNpuFormatCast", x, out)
    return out


def from_tiles(backend: Backend, x: View) -> View:
    out = backend.empty(x.shape, x.type)
    backend.call("aclnnNpuFormatCast", x, out)
    return out


def int4_pack(backend: Backend, weight: View, tile_width: int | None = None) -> View:
    """Words of eight values. `tile_width` counts values."""
    shape = replaced(weight.shape, -1, weight.size(-1) // 8)
    if tile_width is None or len(shape) < 2:
        out = backend.empty(shape, weight.type)
    else:
        out = backend.empty_tiles(shape, weight.type, tiled_shape(shape, tile_width // 8))
    backend.call("aclnnConvertWeightToINT4Pack", weight, out)
    return out
