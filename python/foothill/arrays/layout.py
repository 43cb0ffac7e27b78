"""Values to low-bit codes and back, and 4-bit packing."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from foothill import _calls
from foothill._calls.view import BITS, NIBBLES, Type
from foothill._error import refusal
from foothill.arrays._backend import (
    NUMPY,
    Array,
    FormatLike,
    array_of,
    find_type,
    type_named,
    view_of,
)
from foothill.arrays.nz import NZ, matrix_view

Rounding = Literal["rint", "round", "floor", "ceil", "trunc"]

_ENCODABLE = (Type.float64, Type.float32, Type.float16, Type.bfloat16)


def encode(
    x: ArrayLike, format: FormatLike, rounding: Rounding | None = None, *, saturate: bool = False
) -> Array:
    """Rounds each value once, and returns its code in a uint8.

    The default rounding is the format's own: "round" for hifloat8, "trunc" for float8_e8m0fnu and
    else "rint". `saturate` gives the largest finite value in place of an overflow to Inf or NaN.
    """
    values = _real(x)
    codes = NUMPY.empty((values.size,), Type.uint8)
    type = type_named("format", format)
    NUMPY.call("foothillEncode", view_of("x", values.reshape(-1)), type, rounding, saturate, codes)
    return array_of(codes).reshape(values.shape)


def decode(codes: ArrayLike, format: FormatLike) -> Array:
    """The float32 value of each code."""
    type = type_named("format", format)
    given = _checked_codes("codes", codes, 15 if type in NIBBLES else 255)
    out = NUMPY.empty((given.size,), Type.float32)
    NUMPY.call("foothillDecode", view_of("codes", given.reshape(-1)), type, out)
    return array_of(out).reshape(given.shape)


def cast(x: ArrayLike, dtype: FormatLike, *, format: FormatLike | None = None) -> Array:
    """aclnnCast. `format` names what the bytes of x hold; 4-bit types are packed on both sides."""
    source = view_of("x", x)
    if format is not None:
        source = _calls.holding(NUMPY, "x", source, type_named("format", format))
    return array_of(_calls.cast(NUMPY, source, type_named("dtype", dtype)))


def pack_int4(values: ArrayLike) -> Array:
    """Integers of -8 to 7 as uint8 pairs along the last axis, the first in the low half."""
    return _pack(values, Type.int4)


def unpack_int4(packed: ArrayLike, dtype: DTypeLike = np.int8) -> Array:
    """The inverse of pack_int4. It also takes int32 words of eight."""
    return cast(_bytes_of(packed, np.int32), dtype, format="int4")


def pack_fp4(values: ArrayLike, format: FormatLike = "float4_e2m1fn") -> Array:
    """FP4 values as uint8 pairs along the last axis. To round other values, use cast."""
    return _pack(values, _fp4_named(format))


def unpack_fp4(
    packed: ArrayLike, format: FormatLike = "float4_e2m1fn", dtype: DTypeLike = np.float32
) -> Array:
    """The inverse of pack_fp4. It also takes float32 words of eight."""
    return cast(_bytes_of(packed, np.float32), dtype, format=_fp4_named(format).name)


def convert_weight_to_int4pack(weight: ArrayLike | NZ, tile_width: int | None = None) -> Array | NZ:
    """int32 or float32 values as words of eight, plain or in tiles of 16, 32 or 64 values."""
    if tile_width not in (None, 16, 32, 64):
        raise refusal(f"tile_width is {tile_width!r}; it must be 16, 32, 64 or None")
    words = _calls.int4_pack(NUMPY, matrix_view("weight", weight), tile_width)
    return NZ(array_of(words), tuple(words.shape)) if words.tiles else array_of(words)


def _real(x: ArrayLike) -> Array:
    values = np.asarray(x)
    if find_type(values.dtype) in _ENCODABLE:
        return values
    if not np.can_cast(values.dtype, np.float64):
        raise refusal(f"x has dtype {values.dtype}; it must hold real numbers")
    return values.astype(np.float64)


def _checked_codes(name: str, codes: ArrayLike, highest: int) -> Array:
    given = np.asarray(codes)
    type = find_type(given.dtype)
    if type is not None and BITS[type] <= 8:
        given = given.view(np.uint8)
    elif given.dtype.kind not in "iu" and given.size > 0:
        raise refusal(f"{name} has dtype {given.dtype}; it must hold integers")
    if given.size > 0 and not 0 <= given.min() <= given.max() <= highest:
        raise refusal(f"{name} has {given.min()} to {given.max()}; they must be 0 to {highest}")
    return given.astype(np.uint8, copy=False)


def _fp4_named(format: FormatLike) -> Type:
    type = type_named("format", format)
    if type not in NIBBLES or type == Type.int4:
        raise refusal(f"format is {format!r}; it must be float4_e2m1fn or float4_e1m2fn")
    return type


def _pack(values: ArrayLike, type: Type) -> Array:
    given = np.asarray(values)
    if find_type(given.dtype) in NIBBLES:
        given = given.astype(np.float32)
    packed = cast(given, type.name)
    changed = cast(packed, np.int8 if type == Type.int4 else np.float32, format=type.name) != given
    if changed.any():
        index = tuple(int(i) for i in np.unravel_index(changed.argmax(), changed.shape))
        rule = "an integer from -8 to 7" if type == Type.int4 else f"a value of {type.name}"
        raise refusal(f"values{list(index)} is {given[index]}; it must be {rule}")
    return packed


def _bytes_of(packed: ArrayLike, word: DTypeLike) -> Array:
    given = np.asarray(packed)
    return np.ascontiguousarray(given).view(np.uint8) if given.dtype == word else given
