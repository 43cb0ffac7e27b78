"""The grouped matmul, and its forms with a second stage."""

from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from foothill import _calls
from foothill._calls import depth_of
from foothill._calls.view import BITS, Type, View, ceil_div
from foothill._error import lacking, refusal
from foothill.torch_npu._backends import Torch, backend_for, tensor_of, zeroing_backend_for
from foothill.torch_npu._compat import is_fake
from foothill.torch_npu._dispatch.registry import (
    composite_operator,
    inner_operator,
    known_as,
    operator,
)
from foothill.torch_npu._dispatch.signature import Lengths, Signature
from foothill.torch_npu.dtypes import DType, type_of
from foothill.torch_npu.ops.layout import values_view
from foothill.torch_npu.ops.matmul import needing_nz, operand_view

__all__ = [
    "npu_grouped_matmul",
    "npu_grouped_matmul_finalize_routing",
    "npu_grouped_matmul_swiglu_quant",
    "npu_grouped_matmul_swiglu_quant_v2",
]

Tensors = list[Tensor] | None

_INT8 = 1  # As torch numbers its dtypes.
_MX = 2


def npu_grouped_matmul(
    x: list[Tensor],
    weight: list[Tensor],
    *,
    group_list: Tensor | list[int] | None = None,
    **options: Any,
) -> list[Tensor]:
    """Groups of x's rows times their experts. `options` are those of the registered operator."""
    if isinstance(group_list, (list, tuple)):  # Older Dynamo cannot trace a union.
        return _with_listed_groups(x, weight, group_list=group_list, **options)
    if group_list is not None and _needs_splitting(x, options):
        x = _split_rows(x, group_list.tolist(), options)
    return _npu_grouped_matmul(x, weight, group_list=group_list, **options)


def _needs_splitting(x: list[Tensor], options: dict[str, Any]) -> bool:
    """With a result for each group, their sizes are data. So an operator must get x in parts."""
    return len(x) == 1 and (options.get("split_item") or 0) < 2 and options.get("group_type") == 0


def _split_rows(x: list[Tensor], groups: Any, options: dict[str, Any]) -> list[Tensor]:
    """Returns a tensor for each group, and splits the tokens' scales in `options` likewise."""
    if options.get("group_list_type") == 2:
        raise refusal("group_list_type is 2; it needs a split_item of 2 or 3")
    if not isinstance(groups, list | tuple) or not groups or isinstance(groups[0], list):
        raise refusal(f"group_list is {groups}; it must have one number for each group")
    bounds = list(
        pairwise([0, *(accumulate(groups) if options.get("group_list_type") else groups)])
    )
    if scales := options.get("per_token_scale"):
        options["per_token_scale"] = [each[begin:end] for each in scales for begin, end in bounds]
    return [x[0][begin:end] for begin, end in bounds]


@operator
def _npu_grouped_matmul(
    x: list[Tensor],
    weight: list[Tensor],
    *,
    bias: Tensors = None,
    scale: Tensors = None,
    offset: Tensors = None,
    antiquant_scale: Tensors = None,
    antiquant_offset: Tensors = None,
    per_token_scale: Tensors = None,
    group_list: Tensor | None = None,
    activation_input: Tensors = None,
    activation_quant_scale: Tensors = None,
    activation_quant_offset: Tensors = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    tuning_config: list[int] | None = None,
    output_dtype: DType | None = None,
    x_dtype: DType | None = None,
    weight_dtype: DType | None = None,
    scale_dtype: DType | None = None,
    per_token_scale_dtype: DType | None = None,
) -> list[Tensor]:
    if not x or not weight:
        raise refusal("x or weight is an empty list; each must have a tensor")
    if group_type is None:
        raise refusal("group_type is None; it must be 0 to group rows, or -1 for separate tensors")
    if group_type == 2:
        raise lacking("group_type is 2; splitting K")
    backend = zeroing_backend_for(x[0])
    rows = [operand_view(backend, "x", each, x_dtype, None) for each in x]
    experts = [
        operand_view(backend, "weight", each, weight_dtype, depth_of(rows[min(i, len(x) - 1)]))
        for i, each in enumerate(weight)
    ]

    def tables(name: str, tensors: Tensors, dtype: DType | None = None) -> list[View] | None:
        return [values_view(backend, name, each, dtype) for each in tensors or ()] or None

    scales = tables("scale", scale, scale_dtype)
    has_exponents = antiquant_scale and antiquant_scale[0].dtype == torch.uint8
    exponents = torch.float8_e8m0fnu if has_exponents else None
    antiquant_scales = tables("antiquant_scale", antiquant_scale, exponents)
    table = next(iter(scales or antiquant_scales or ()), None)
    type = rows[0].type if output_dtype is None else type_of("output_dtype", output_dtype)
    widths = [_columns(rows[min(i, len(x) - 1)], each, table) for i, each in enumerate(experts)]
    shapes: list[tuple[int, ...]]
    if (split_item or 0) > 1:
        shapes = [(sum(each.size(0) for each in rows), widths[0])]
    else:
        shapes = [(*each.shape[:-1], widths[i % len(widths)]) for i, each in enumerate(rows)]
    out = [backend.empty(shape, type) for shape in shapes]

    by_name = {
        "bias": tables("bias", bias),
        "scale": scales,
        "offset": tables("offset", offset),
        "antiquant_scale": antiquant_scales,
        "antiquant_offset": tables("antiquant_offset", antiquant_offset),
        "per_token_scale": tables("per_token_scale", per_token_scale, per_token_scale_dtype),
        "activation_input": tables("activation_input", activation_input),
        "activation_quant_scale": tables("activation_quant_scale", activation_quant_scale),
        "activation_quant_offset": tables("activation_quant_offset", activation_quant_offset),
    }
    options = split_item or 0, group_type, group_list_type or 0, act_type or 0, tuning_config
    groups = backend.view("group_list", group_list)
    _calls.grouped_matmul_of_lists(backend, rows, experts, by_name, groups, options, out)
    return [tensor_of(each) for each in out]


@composite_operator
@known_as(
    "npu::npu_grouped_matmul.List",
    Signature(_npu_grouped_matmul).schema.replace("Tensor? group_list", "SymInt[]? group_list"),
)
def _with_listed_groups(
    x: list[Tensor], weight: list[Tensor], *, group_list: list[int] | None = None, **options: Any
) -> list[Tensor]:
    if group_list is None or not x:
        return _npu_grouped_matmul(x, weight, **options)
    options.setdefault("group_type", 0)
    groups = _as_tensor(x[0].detach(), group_list)
    if _needs_splitting(x, options):
        x = _split_rows(x, group_list, options)
    return _npu_grouped_matmul(x, weight, group_list=groups, **options)


@inner_operator
def _as_tensor(beside: Tensor, values: Lengths) -> Tensor:
    """Unlike torch.tensor, it leaves a compiled graph independent of the values."""
    return beside.new_tensor([0] * len(values) if is_fake(beside) else values, dtype=torch.int64)


@needing_nz("weight")
@operator
def npu_grouped_matmul_swiglu_quant(
    x: Tensor,
    weight: Tensor,
    group_list: Tensor,
    weight_scale: Tensor,
    x_scale: Tensor,
    *,
    bias: Tensor | None = None,
    offset: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns int8 codes, their scales and a zero. `group_list` holds running totals."""
    backend = zeroing_backend_for(x)
    rows, scale = backend.view("x", x), backend.view("weight_scale", weight_scale)
    experts = operand_view(backend, "weight", weight, None, depth_of(rows))
    codes = backend.empty((rows.size(0), scale.size(-1) // 2), Type.int8)
    row_scales = backend.empty((rows.size(0),), Type.float32)
    # Compilers and opcheck are free to copy an input, and a copy is ND.
    if not experts.tiles and len(experts.shape) == 3:
        experts = _calls.to_tiles(backend, experts, 256 // BITS[experts.type])
    backend.call(
        "aclnnGroupedMatmulSwigluQuantWeightNZ",
        rows,
        experts,
        backend.view("bias", bias),
        backend.view("offset", offset),
        scale,
        backend.view("x_scale", x_scale),
        backend.view("group_list", group_list),
        codes,
        row_scales,
        None,
    )
    return tensor_of(codes), tensor_of(row_scales), x.new_zeros((), dtype=torch.float32)


@operator
def npu_grouped_matmul_swiglu_quant_v2(
    x: Tensor,
    weight: list[Tensor],
    weight_scale: list[Tensor],
    x_scale: Tensor,
    group_list: Tensor,
    *,
    smooth_scale: Tensor | None = None,
    weight_assist_matrix: Tensors = None,
    bias: Tensor | None = None,
    dequant_mode: int | None = 0,
    dequant_dtype: int | None = 0,
    quant_mode: int | None = 0,
    quant_dtype: DType | None = _INT8,
    group_list_type: int | None = 0,
    tuning_config: list[int] | None = None,
    x_dtype: DType | None = None,
    weight_dtype: DType | None = None,
    weight_scale_dtype: DType | None = None,
    x_scale_dtype: DType | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns the codes and their scales: one for each row, or with `quant_mode` 2 MX ones."""
    if not weight or not weight_scale:
        raise refusal("weight or weight_scale is an empty list; each must have a tensor")
    backend = zeroing_backend_for(x)
    rows = operand_view(backend, "x", x, x_dtype, None)
    experts = [
        operand_view(backend, "weight", each, weight_dtype, depth_of(rows)) for each in weight
    ]
    scales = [values_view(backend, "weight_scale", s, weight_scale_dtype) for s in weight_scale]
    count, width = rows.size(0), _columns(rows, experts[0], scales[0]) // 2
    codes = backend.empty((count, width), type_of("quant_dtype", quant_dtype or _INT8))
    if quant_mode == _MX:
        out_scales = backend.empty((count, ceil_div(width, 64), 2), Type.float8_e8m0fnu)
    else:
        out_scales = backend.empty((count,), Type.float32)
    backend.call(
        f"aclnnGroupedMatmulSwigluQuant{'WeightNz' if experts[0].tiles else ''}V2",
        rows,
        experts,
        scales,
        backend.views("weight_assist_matrix", weight_assist_matrix) or None,
        backend.view("bias", bias),
        values_view(backend, "x_scale", x_scale, x_scale_dtype),
        backend.view("smooth_scale", smooth_scale),
        backend.view("group_list", group_list),
        dequant_mode or 0,
        dequant_dtype or 0,
        quant_mode or 0,
        group_list_type or 0,
        tuning_config,
        codes,
        out_scales,
    )
    is_fp4 = codes.type == Type.float4_e2m1fn
    result = tensor_of(codes).view(torch.float4_e2m1fn_x2) if is_fp4 else tensor_of(codes)
    return result, tensor_of(out_scales)


@operator
def npu_grouped_matmul_finalize_routing(
    x: Tensor,
    w: Tensor,
    group_list: Tensor,
    *,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    shared_input: Tensor | None = None,
    logit: Tensor | None = None,
    row_index: Tensor | None = None,
    dtype: DType | None = None,
    shared_input_weight: float | None = 1.0,
    shared_input_offset: int | None = 0,
    output_bs: int | None = 0,
    group_list_type: int | None = 1,
    tuning_config: list[int] | None = None,
    x_dtype: DType | None = None,
    w_dtype: DType | None = None,
    scale_dtype: DType | None = None,
    pertoken_scale_dtype: DType | None = None,
) -> Tensor:
    """float32 [output_bs, N]: each row's product, times its logit, is added to its token's row."""
    if (output_bs or 0) < 0 or (dtype is not None and type_of("dtype", dtype) != Type.float32):
        raise refusal(
            f"dtype is {dtype} and output_bs {output_bs}; they must be float32, and from 0"
        )
    backend = backend_for(x)
    rows = operand_view(backend, "x", x, x_dtype, None)
    experts = operand_view(backend, "w", w, w_dtype, depth_of(rows))
    scales = _optional_values(backend, "scale", scale, scale_dtype)
    out = backend.empty((output_bs or rows.size(0), _columns(rows, experts, scales)), Type.float32)
    backend.call(
        f"aclnnGroupedMatmulFinalizeRouting{'WeightNzV2' if experts.tiles else 'V3'}",
        rows,
        experts,
        scales,
        backend.view("bias", bias),
        backend.view("offset", offset),
        None,
        None,
        _optional_values(backend, "pertoken_scale", pertoken_scale, pertoken_scale_dtype),
        backend.view("group_list", group_list),
        backend.view("shared_input", shared_input),
        backend.view("logit", logit),
        backend.view("row_index", row_index),
        0,
        1.0 if shared_input_weight is None else shared_input_weight,
        shared_input_offset or 0,
        False,
        False,
        1 if group_list_type is None else group_list_type,
        tuning_config,
        out,
    )
    return tensor_of(out)


def _optional_values(
    backend: Torch, name: str, tensor: Tensor | None, dtype: DType | None
) -> View | None:
    return None if tensor is None else values_view(backend, name, tensor, dtype)


def _columns(x: View, weight: View, table: View | None) -> int:
    """A weight of five axes is its tiles, whose padding only a table can tell from N."""
    if len(weight.shape) != 5:
        return _calls.columns_of(x, weight)
    if table is None:
        return weight.size(1) * weight.size(-1) * (8 if _calls.holds_words(x, weight) else 1)
    return table.size(-2 if len(table.shape) == 4 else -1)
