"""The quantizers."""

import torch
from torch import Tensor

from foothill import _calls
from foothill._calls.view import Type, View
from foothill._error import lacking, refusal
from foothill.torch_npu._backends import backend_for, tensor_of
from foothill.torch_npu._registry import operator
from foothill.torch_npu.dtypes import DType, float4_e2m1fn_x2, type_of

__all__ = [
    "npu_dynamic_dual_level_mx_quant",
    "npu_dynamic_mx_quant",
    "npu_dynamic_quant",
    "npu_dynamic_quant_asymmetric",
    "npu_trans_quant_param",
]

_QUANT_MODES = ("pertoken", "perchannel", "pertensor")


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


@operator
def npu_trans_quant_param(
    scale: Tensor, offset: Tensor | None = None, round_mode: int = 0
) -> Tensor:
    """float32 scales and offsets as the int64 words that int8 results need."""
    backend = backend_for(scale)
    tables = backend.view("scale", scale), backend.view("offset", offset)
    return tensor_of(_calls.quant_param(backend, *tables, round_mode))


def _quantize_rows(
    input: Tensor,
    smooth_scales: Tensor | None,
    group_index: Tensor | None,
    dst_type: DType | None,
    quant_mode: str,
    dst_type_max: float,
    asymmetric: bool,
) -> list[Tensor]:
    if quant_mode not in _QUANT_MODES:
        raise refusal(f"quant_mode is {quant_mode!r}; it must be one of {', '.join(_QUANT_MODES)}")
    if quant_mode != "pertoken" or dst_type_max != 0:
        raise lacking(
            f"quant_mode is {quant_mode!r} and dst_type_max {dst_type_max}; Foothill lacks "
            "aclnnDynamicQuantV3 and V4, so anything but 'pertoken' and 0"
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


def _as_bytes(scales: View) -> Tensor:
    return tensor_of(scales).view(torch.uint8)
