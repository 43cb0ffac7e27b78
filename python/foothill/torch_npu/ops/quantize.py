"""The quantizers."""

import torch
from torch import Tensor

from foothill import _calls
from foothill._calls.view import Type, View, replaced
from foothill._error import lacking, refusal
from foothill.torch_npu import _tiles
from foothill.torch_npu._backends import backend_for, tensor_of
from foothill.torch_npu._dispatch.operands import require_choice
from foothill.torch_npu._dispatch.registry import operator
from foothill.torch_npu.dtypes import DType, code_type_of, float4_e2m1fn_x2, type_of
from foothill.torch_npu.ops.layout import Format

__all__ = [
    "npu_anti_quant",
    "npu_dynamic_dual_level_mx_quant",
    "npu_dynamic_mx_quant",
    "npu_dynamic_quant",
    "npu_dynamic_quant_asymmetric",
    "npu_quantize",
    "npu_trans_quant_param",
]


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
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Returns the codes, FP4 ones as uint8 pairs, and their E8M0 scales as uint8."""
    backend = backend_for(input)
    options = block_size, scale_alg or 0, dst_type_max, max_low_bound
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
    scale: Tensor, offset: Tensor | None = None, round_mode: int | None = 0
) -> Tensor:
    """float32 scales and offsets as the int64 words that int8 results need."""
    backend = backend_for(scale)
    tables = backend.view("scale", scale), backend.view("offset", offset)
    return tensor_of(_calls.quant_param(backend, *tables, round_mode or 0))


@operator
def npu_quantize(
    self: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dtype: DType,
    axis: int = 1,
    div_mode: bool = True,
) -> Tensor:
    """self / scales + zero_points, or without `div_mode` times the scales, as plain integers."""
    backend = backend_for(self)
    x, tables = (
        backend.view("self", self),
        (backend.view("scales", scales), backend.view("zero_points", zero_points)),
    )
    if div_mode:
        y = backend.empty(x.shape, type_of("dtype", dtype))
        backend.call("aclnnQuantize", x, *tables, y.type, axis, y)
        return tensor_of(y)
    y = _calls.static_quant(backend, x, *tables, code_type_of("dtype", dtype), min(axis, -1))
    if y.type == Type.int32 and backend.has_data and _tiles.find(self) is not None:
        _tiles.make_nz(tensor_of(y), 8, Format.FRACTAL_NZ)
    return tensor_of(y)


@operator
def npu_anti_quant(
    x: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    dst_dtype: DType | None = None,
    src_dtype: DType | None = None,
) -> Tensor:
    """(x + offset) * scale. int32 holds eight INT4, and uint8 HiFloat8."""
    backend = backend_for(x)
    codes = backend.view("x", x)
    codes = codes.relabelled(Type.hifloat8) if codes.type == Type.uint8 else codes
    if src_dtype is not None and code_type_of("src_dtype", src_dtype) != codes.type:
        raise refusal(f"src_dtype is {src_dtype}; it must be what x, of {x.dtype}, holds")
    type = Type.float16 if dst_dtype is None else type_of("dst_dtype", dst_dtype)
    y = backend.empty(replaced(codes.shape, -1, _calls.depth_of(codes)), type)
    tables = backend.view("scale", scale), backend.view("offset", offset)
    backend.call("aclnnAscendAntiQuant", codes, *tables, type, False, y)
    return tensor_of(y)


def _quantize_rows(
    input: Tensor,
    smooth_scales: Tensor | None,
    group_index: Tensor | None,
    dst_type: DType | None,
    quant_mode: str,
    dst_type_max: float,
    asymmetric: bool,
) -> list[Tensor]:
    require_choice("quant_mode", quant_mode, ("pertoken", "perchannel", "pertensor"))
    if quant_mode == "pertensor" or dst_type_max != 0:
        raise lacking(
            f"quant_mode is {quant_mode!r} and dst_type_max {dst_type_max}; Foothill lacks "
            "aclnnDynamicQuantV4, and 'pertensor' or a dst_type_max"
        )
    backend = backend_for(input)
    parts = _calls.dynamic_quant(
        backend,
        backend.view("input", input),
        code_type_of("dst_type", dst_type),
        backend.view("smooth_scales", smooth_scales),
        backend.view("group_index", group_index),
        asymmetric,
        quant_mode,
    )
    return [tensor_of(part) for part in parts if part is not None]


def _as_bytes(scales: View) -> Tensor:
    return tensor_of(scales).view(torch.uint8)
