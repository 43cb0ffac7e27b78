"""The fused SwiGLU on NumPy arrays."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from foothill import _calls
from foothill._calls.view import Type
from foothill._error import refusal
from foothill.arrays._backend import NUMPY, Array, FormatLike, array_of, type_named, view_of
from foothill.arrays.layout import Rounding
from foothill.arrays.quantize import counts_view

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
        view_of("x", x, "C"),
        glu,
        view_of("weight_scale", weight_scale, "C"),
        view_of("activation_scale", activation_scale, "C"),
        view_of("bias", bias, "C"),
        view_of("quant_scale", quant_scale, "C"),
        view_of("quant_offset", quant_offset, "C"),
        counts_view("group_sizes", group_sizes, np.int64),
    )
    return array_of(codes), array_of(scale) if dynamic else None
