"""The matmuls, the fused SwiGLU and the packer on NumPy arrays."""

from typing import Literal

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from foothill import _calls
from foothill._error import refusal
from foothill._numpy import NUMPY, Array, FormatLike, array_of, type_named, view_of
from foothill._view import Type, View
from foothill.formats import Rounding
from foothill.layouts import NZ, matrix_view, to_nz
from foothill.quantizers import DualLevel, counts_view, exponents_view, mx_codes_view

_GLU_MODES = {"halves": 0, "clamped_interleaved": 1, "clamped_halves": 2}


def dequant_swiglu_quant(
    x: ArrayLike,
    weight_scale: ArrayLike | None = None,
    activation_scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    format: FormatLike = "int8",
    rounding: Rounding | None = None,
    dynamic: bool = True,
    quant_scale: ArrayLike | None = None,
    quant_offset: ArrayLike | None = None,
    group_sizes: ArrayLike | None = None,
    axis: int = -1,
    gate_first: bool = True,
    variant: Literal["halves", "clamped_interleaved", "clamped_halves"] = "halves",
    limit: float = 7.0,
    alpha: float = 1.702,
    linear_bias: float = 1.0,
) -> tuple[Array, Array | None]:
    """Dequantizes x, applies SwiGLU along `axis`, and quantizes to `format`.

    Returns the codes, and a scale for each row if `dynamic`.
    """
    if variant not in _GLU_MODES:
        raise refusal(f"variant is {variant!r}; it must be one of {', '.join(_GLU_MODES)}")
    if variant == "halves" and (limit, alpha, linear_bias) != _calls.Glu()[-3:]:
        raise refusal("variant is 'halves'; limit, alpha and linear_bias need a clamped variant")
    if dynamic and quant_offset is not None:
        raise refusal("quant_offset is given; it must be None unless dynamic is False")
    type = type_named("format", format)
    glu = _calls.Glu(
        gate_first,
        "dynamic" if dynamic else "static",
        type,
        rounding or ("round" if type == Type.hifloat8 else "rint"),
        axis,
        _GLU_MODES[variant],
        limit,
        alpha,
        linear_bias,
    )
    codes, scale = _calls.dequant_swiglu_quant(
        NUMPY,
        view_of("x", x),
        glu,
        view_of("weight_scale", weight_scale),
        view_of("activation_scale", activation_scale),
        view_of("bias", bias),
        view_of("quant_scale", quant_scale),
        view_of("quant_offset", quant_offset),
        counts_view("group_sizes", group_sizes, np.int64),
    )
    return array_of(codes), array_of(scale) if dynamic else None


def convert_weight_to_int4pack(weight: ArrayLike | NZ, tile_width: int | None = None) -> Array | NZ:
    """int32 or float32 values as words of eight, plain or in tiles of 16, 32 or 64 values."""
    if tile_width not in (None, 16, 32, 64):
        raise refusal(f"tile_width is {tile_width!r}; it must be 16, 32, 64 or None")
    words = _calls.int4_pack(NUMPY, matrix_view("weight", weight), tile_width)
    return NZ(array_of(words), tuple(words.shape)) if words.tiles else array_of(words)


def dual_level_matmul(
    x: DualLevel,
    weight: DualLevel,
    bias: ArrayLike | None = None,
    *,
    dtype: DTypeLike = ml_dtypes.bfloat16,
) -> Array:
    """x @ weight.T + bias, for [M, K] and [N, K] from dual_level_quantize.

    Weight codes that are not yet NZ are tiled on each call.
    """
    (x_codes, x_level0, x_level1), (codes, level0, level1) = x, weight
    left = (
        mx_codes_view("x.codes", x_codes, "float4_e2m1fn"),
        view_of("x.level0", x_level0),
        exponents_view("x.level1", x_level1),
    )
    right = (
        matrix_view("weight.codes", codes if isinstance(codes, NZ) else to_nz(codes)),
        view_of("weight.level0", np.ascontiguousarray(np.transpose(level0))),
        exponents_view("weight.level1", level1),
    )
    type = type_named("dtype", dtype)
    return array_of(_calls.dual_level_matmul(NUMPY, left, right, view_of("bias", bias), type))


def weight_quant_matmul(
    x: ArrayLike,
    weight: ArrayLike | NZ,
    scale: ArrayLike,
    offset: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    format: FormatLike | None = None,
    group_size: int | None = None,
    out_scale: ArrayLike | None = None,
    out_offset: ArrayLike | None = None,
) -> Array:
    """x @ ((weight + offset) * scale) + bias, for a weight of [K, N].

    `format` names what the weight's bytes hold. With `out_scale` the result is int8.
    """
    left = view_of("x", x)
    quant_scale, quant_offset = view_of("out_scale", out_scale), view_of("out_offset", out_offset)
    y = _calls.weight_quant_matmul(
        NUMPY,
        left,
        _weight_view(weight, format, left),
        view_of("scale", scale),
        view_of("offset", offset),
        quant_scale and _calls.with_encoded_scale(NUMPY, quant_scale, quant_offset),
        quant_offset,
        view_of("bias", bias),
        group_size or 0,
    )
    return array_of(y)


def quant_matmul(
    x: ArrayLike,
    weight: ArrayLike | NZ,
    x_scale: ArrayLike | None = None,
    weight_scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """The scaled product of int8 or MX operands of [M, K] and [K, N]; uint8 holds MXFP4.

    `dtype` is bfloat16 by default. Without scales the result is the int32 sums.
    """
    left = view_of("x", x)
    if left.type == Type.uint8:
        left = _calls.holding(NUMPY, "x", left, Type.float4_e2m1fn)
    right = matrix_view("weight", weight)
    if right.type == Type.uint8:
        right = _weight_view(weight, "float4_e2m1fn", left)

    default = Type.int32 if weight_scale is None else Type.bfloat16
    type = default if dtype is None else type_named("dtype", dtype)
    if type == Type.int32 and weight_scale is not None:
        raise refusal("weight_scale is given; it must be None for int32 sums, which are not scaled")
    if weight_scale is None:
        weight_scale = np.ones(1, np.float32)
    describe = view_of if left.type == Type.int8 else exponents_view
    row_scale = None if x_scale is None else describe("x_scale", x_scale)
    column_scale = describe("weight_scale", weight_scale)
    out = _calls.quant_matmul(
        NUMPY, left, right, row_scale, column_scale, type, view_of("bias", bias)
    )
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


def _weight_view(weight: ArrayLike | NZ, format: FormatLike | None, x: View) -> View:
    view = matrix_view("weight", weight)
    if format is None:
        return view
    # An array's strides are incidental in NumPy, so only its shape says which axis is packed.
    along_k = len(view.shape) >= 2 and view.size(-2) * 2 == x.size(-1)
    if isinstance(weight, NZ):
        along_k = weight.transposed
    type = type_named("format", format)
    return _calls.holding(NUMPY, "weight", view, type, -2 if along_k else -1)
