"""The row-wise operators."""

import math

import torch
from torch import Tensor

from foothill import _calls
from foothill._error import refusal
from foothill._torch import TORCH, ZEROING, backend_for, tensor_of
from foothill._view import Type, View
from foothill.torch_npu._registry import composite_operator, operator
from foothill.torch_npu.dtypes import DType, float4_e2m1fn_x2, type_of

_QUANT_MODES = ("static", "dynamic")
_ROUND_MODES = ("rint", "round", "floor", "ceil", "trunc")


@operator
def npu_dequant_swiglu_quant(
    x: Tensor,
    *,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    bias: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: DType | None = None,
    round_mode: int | None = None,
    activate_dim: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Returns the codes and a scale for each row. What the chip leaves undefined is zero."""
    if not (0 < clamp_limit < math.inf and math.isfinite(glu_alpha) and math.isfinite(glu_bias)):
        raise refusal(
            f"clamp_limit is {clamp_limit}, glu_alpha {glu_alpha} and glu_bias {glu_bias}; "
            "all must be finite, and clamp_limit above 0"
        )
    if swiglu_mode not in (0, 1, 2):
        raise refusal(f"swiglu_mode is {swiglu_mode}; it must be 0, 1 or 2")
    glu = _calls.Glu(
        activate_left or swiglu_mode == 1,
        _numbered("quant_mode", quant_mode, _QUANT_MODES),
        Type.int8 if dst_type is None else type_of("dst_type", dst_type),
        _numbered("round_mode", round_mode or 0, _ROUND_MODES),
        -1 if activate_dim in (None, x.dim() - 1) else activate_dim or 0,
        swiglu_mode,
        clamp_limit,
        glu_alpha,
        glu_bias,
    )
    backend = backend_for(x)
    if backend is TORCH and (quant_mode == 0 or group_index is not None):
        backend = ZEROING
    y, scale = _calls.dequant_swiglu_quant(
        backend,
        backend.view("x", x),
        glu,
        backend.view("weight_scale", weight_scale),
        backend.view("activation_scale", activation_scale),
        backend.view("bias", bias),
        backend.view("quant_scale", quant_scale),
        backend.view("quant_offset", quant_offset),
        backend.view("group_index", group_index),
    )
    return y.owner, scale.owner


@composite_operator
def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    """The swish of the first half times the second, in float32 and rounded once."""
    if self.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise refusal(f"self has dtype {self.dtype}; it must be float32, float16 or bfloat16")
    if not -self.dim() <= dim < self.dim() or self.shape[dim] % 2 != 0:
        raise refusal(f"dim is {dim}; it must name an axis of even size in {list(self.shape)}")
    gate, linear = self.float().tensor_split(2, dim)
    return (torch.nn.functional.silu(gate) * linear).to(self.dtype)


@operator
def npu_dynamic_quant(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: DType | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Returns the codes, INT4 ones as int32 words of eight, and a scale for each row."""
    options = dst_type, quant_mode, dst_type_max
    y, scale = _quantize_rows(input, smooth_scales, group_index, *options, asymmetric=False)
    return y, scale


@operator
def npu_dynamic_quant_asymmetric(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: DType | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Also returns an offset for each row."""
    options = dst_type, quant_mode, dst_type_max
    y, scale, offset = _quantize_rows(input, smooth_scales, group_index, *options, asymmetric=True)
    return y, scale, offset


@operator
def npu_dynamic_mx_quant(
    input: Tensor,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: DType = float4_e2m1fn_x2,
    block_size: int = 32,
    scale_alg: int = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Returns the codes, FP4 ones as uint8 pairs, and their E8M0 scales as uint8."""
    backend = backend_for(input)
    options = block_size, scale_alg, dst_type_max, max_low_bound
    x, type = backend.view("input", input), type_of("dst_type", dst_type)
    y, scale = _calls.mx_quant(backend, x, axis, round_mode, type, *options)
    return y.owner, _as_bytes(scale)


@operator
def npu_dynamic_dual_level_mx_quant(
    input: Tensor, *, smooth_scale: Tensor | None = None, round_mode: str = "rint"
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns uint8 [..., K/2], float32 [..., ceil(K/512)] and uint8 [..., ceil(K/64), 2]."""
    backend = backend_for(input)
    x, smoothing = backend.view("input", input), backend.view("smooth_scale", smooth_scale)
    y, level0, level1 = _calls.dual_level_quant(backend, x, smoothing, round_mode)
    return y.owner, level0.owner, _as_bytes(level1)


def _quantize_rows(
    input: Tensor,
    smooth_scales: Tensor | None,
    group_index: Tensor | None,
    dst_type: DType | None,
    quant_mode: str,
    dst_type_max: float,
    asymmetric: bool,
) -> list[Tensor]:
    if quant_mode != "pertoken" or dst_type_max != 0:
        raise refusal(
            f"quant_mode is {quant_mode!r} and dst_type_max {dst_type_max}; they must be "
            "'pertoken' and 0, since Foothill lacks aclnnDynamicQuantV3 and V4"
        )
    type = Type.int8 if dst_type is None else type_of("dst_type", dst_type)
    backend = backend_for(input)
    parts = _calls.dynamic_quant(
        backend,
        backend.view("input", input),
        Type.int32 if type == Type.int4 else type,
        backend.view("smooth_scales", smooth_scales),
        backend.view("group_index", group_index),
        asymmetric,
    )
    return [tensor_of(part) for part in parts if part is not None]


def _numbered(name: str, number: int, choices: tuple[str, ...]) -> str:
    if not 0 <= number < len(choices):
        listed = ", ".join(f"{index} ({choice})" for index, choice in enumerate(choices))
        raise refusal(f"{name} is {number}; it must be one of {listed}")
    return choices[number]


def _as_bytes(scales: View) -> Tensor:
    return tensor_of(scales).view(torch.uint8)
