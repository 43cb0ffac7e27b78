"""The matmuls on NumPy arrays."""

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from foothill import _calls
from foothill._calls.view import Type, View
from foothill._error import refusal
from foothill.arrays._backend import NUMPY, Array, FormatLike, array_of, type_named, view_of
from foothill.arrays.nz import NZ, matrix_view, to_nz
from foothill.arrays.quantize import DualLevel, exponents_view, mx_codes_view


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
