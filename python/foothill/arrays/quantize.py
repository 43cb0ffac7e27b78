"""Block and row quantizers, and their inverses. 4-bit codes are packed along the last axis."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from foothill import _calls
from foothill._calls.view import Type, View
from foothill._error import refusal
from foothill.arrays._backend import NUMPY, Array, FormatLike, array_of, type_named, view_of
from foothill.arrays.layout import Rounding
from foothill.arrays.nz import NZ, matrix_view


class DualLevel(NamedTuple):
    """For values of shape [..., K]."""

    codes: Array | NZ
    """uint8 [..., K/2]."""
    level0: Array
    """float32 [..., ceil(K/512)]."""
    level1: Array
    """float8_e8m0fnu [..., ceil(K/64), 2]."""


def dynamic_quantize(
    x: ArrayLike,
    format: FormatLike = "int8",
    *,
    smooth_scale: ArrayLike | None = None,
    group_ends: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """Returns the codes and a scale for each row, so that x is about codes * scale.

    `group_ends` holds the running totals of the rows that share a row of `smooth_scale`.
    """
    codes, scale = _quantize_rows(x, format, smooth_scale, group_ends, asymmetric=False)
    return codes, scale


def dynamic_quantize_asymmetric(
    x: ArrayLike,
    format: FormatLike = "int8",
    *,
    smooth_scale: ArrayLike | None = None,
    group_ends: ArrayLike | None = None,
) -> tuple[Array, Array, Array]:
    """Also returns an offset for each row, so that x is about (codes - offset) * scale."""
    codes, scale, offset = _quantize_rows(x, format, smooth_scale, group_ends, asymmetric=True)
    return codes, scale, offset


def mx_quantize(
    x: ArrayLike,
    format: FormatLike = "float4_e2m1fn",
    *,
    axis: int = -1,
    block_size: int = 32,
    rounding: Rounding = "rint",
    scale_algorithm: int = 0,
    target_peak: float = 0.0,
    least_peak: float = 0.0,
) -> tuple[Array, Array]:
    """Returns the codes and their float8_e8m0fnu scales, in pairs of blocks along `axis`."""
    type = type_named("format", format)
    options = block_size, scale_algorithm, target_peak, least_peak
    codes, scales = _calls.mx_quant(NUMPY, view_of("x", x), axis, rounding, type, *options)
    return array_of(codes), array_of(scales)


def mx_dequantize(
    codes: ArrayLike | NZ,
    scales: ArrayLike,
    format: FormatLike | None = None,
    *,
    axis: int = -1,
    block_size: int = 32,
    dtype: DTypeLike = np.float32,
) -> Array:
    """The inverse of mx_quantize. `format` is that of FP8 codes, or else float4_e2m1fn."""
    values = mx_codes_view("codes", codes, format)
    out = NUMPY.empty(values.shape, type_named("dtype", dtype))
    exponents = exponents_view("scales", scales)
    NUMPY.call("foothillDequantizeMx", values, exponents, axis, block_size, out)
    return array_of(out)


def dual_level_quantize(
    x: ArrayLike, *, smooth_scale: ArrayLike | None = None, rounding: Rounding = "rint"
) -> DualLevel:
    """Quantizes float16 or bfloat16 rows for dual_level_matmul."""
    smoothing = view_of("smooth_scale", smooth_scale)
    parts = _calls.dual_level_quant(NUMPY, view_of("x", x), smoothing, rounding)
    return DualLevel(*map(array_of, parts))


def dual_level_dequantize(
    codes: ArrayLike | NZ, level0: ArrayLike, level1: ArrayLike, *, dtype: DTypeLike = np.float32
) -> Array:
    """The inverse of dual_level_quantize."""
    values = mx_codes_view("codes", codes, "float4_e2m1fn")
    out = NUMPY.empty(values.shape, type_named("dtype", dtype))
    scales = view_of("level0", level0), exponents_view("level1", level1)
    NUMPY.call("foothillDequantizeDualLevel", values, *scales, out)
    return array_of(out)


def quant_param(
    scale: ArrayLike,
    offset: ArrayLike | None = None,
    *,
    rounding: Literal["trunc", "rint"] = "trunc",
) -> Array:
    """float32 scales and offsets as the int64 words that quant_matmul needs for an int8 result."""
    if rounding not in ("trunc", "rint"):
        raise refusal(f"rounding is {rounding!r}; it must be 'trunc' or 'rint'")
    tables = view_of("scale", scale), view_of("offset", offset)
    return array_of(_calls.quant_param(NUMPY, *tables, int(rounding == "rint")))


def mx_codes_view(name: str, codes: ArrayLike | NZ, format: FormatLike | None) -> View:
    view = matrix_view(name, codes)
    if format is None and view.type not in (Type.uint8, Type.int8):
        return view
    type = Type.float4_e2m1fn if format is None else type_named("format", format)
    transposed = isinstance(codes, NZ) and codes.transposed
    return _calls.holding(NUMPY, name, view, type, -2 if transposed else -1)


def exponents_view(name: str, scales: ArrayLike) -> View:
    return _calls.holding(NUMPY, name, view_of(name, scales), Type.float8_e8m0fnu)


def counts_view(name: str, counts: ArrayLike | None, dtype: DTypeLike) -> View | None:
    """Takes integers of any type, as NumPy's own functions do."""
    if counts is None:
        return None
    given: Array = np.asarray(counts)
    if given.dtype.kind in "iu" and np.array_equal(given.astype(dtype), given):
        given = given.astype(dtype, copy=False)
    return view_of(name, given)


def _quantize_rows(
    x: ArrayLike,
    format: FormatLike,
    smooth_scale: ArrayLike | None,
    group_ends: ArrayLike | None,
    asymmetric: bool,
) -> list[Array]:
    tables = view_of("smooth_scale", smooth_scale), counts_view("group_ends", group_ends, np.int32)
    type = type_named("format", format)
    parts = _calls.dynamic_quant(NUMPY, view_of("x", x), type, *tables, asymmetric)
    return [array_of(part) for part in parts if part is not None]
