"""Those that mixtures of experts reach."""

import torch
from torch import Tensor

from foothill._error import lacking, refusal
from foothill.torch_npu.dtypes import DType
from foothill.torch_npu.ops import fused, grouped, quantize, routing
from foothill.vllm_ascend.operators._table import custom

_MX = 2


@custom
def moe_gating_top_k(
    x: Tensor,
    k: int,
    k_group: int,
    group_count: int,
    group_select_mode: int,
    renorm: int,
    norm_type: int,
    out_flag: bool,
    routed_scaling_factor: float,
    eps: float,
    bias_opt: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    return routing.npu_moe_gating_top_k(
        x,
        k,
        bias=bias_opt,
        k_group=k_group,
        group_count=group_count,
        group_select_mode=group_select_mode,
        renorm=renorm,
        norm_type=norm_type,
        out_flag=out_flag,
        routed_scaling_factor=routed_scaling_factor,
        eps=eps,
    )


@custom
def npu_moe_init_routing_custom(
    x: Tensor,
    expert_idx: Tensor,
    *,
    scale: Tensor | None = None,
    active_num: int = -1,
    expert_num: int = -1,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    quant_mode: int = -1,
    active_expert_range: list[int] | None = None,
    offset: Tensor | None = None,
    expert_capacity: int = -1,
    drop_pad_mode: int = 0,
    row_idx_type: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return routing.npu_moe_init_routing_v2(**locals())


@custom
def grouped_matmul_swiglu_quant_weight_nz(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    x_scale: Tensor,
    group_list: Tensor,
    *,
    bias: Tensor | None = None,
    offset: Tensor | None = None,
    swiglu_limit: float | None = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    _require_no_limit(swiglu_limit)
    return grouped.npu_grouped_matmul_swiglu_quant(
        x, weight, group_list, weight_scale, x_scale, bias=bias, offset=offset
    )


@custom
def grouped_matmul_swiglu_quant_v2(
    x: Tensor,
    weight: list[Tensor],
    weight_scale: list[Tensor],
    x_scale: Tensor,
    group_list: Tensor,
    *,
    weight_assist_matrix: list[Tensor] | None = None,
    dequant_mode: int = 0,
    group_list_type: int = 0,
    swiglu_limit: float | None = 0.0,
) -> tuple[Tensor, Tensor]:
    _require_no_limit(swiglu_limit)
    return grouped.npu_grouped_matmul_swiglu_quant_v2(
        *(x, weight, weight_scale, x_scale, group_list),
        weight_assist_matrix=weight_assist_matrix,
        dequant_mode=dequant_mode,
        group_list_type=group_list_type,
    )


@custom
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
    swiglu_mode: int = 0,
    clamp_limit: float = 0.0,
    glu_alpha: float = 1.0,
    glu_bias: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Unlike torch_npu's, its mode 1 splits x in halves, and its defaults give the plain SwiGLU."""
    if swiglu_mode not in (0, 1):
        raise refusal(f"swiglu_mode is {swiglu_mode}; it must be 0 or 1")
    return fused.npu_dequant_swiglu_quant(
        x,
        weight_scale=weight_scale,
        activation_scale=activation_scale,
        bias=bias,
        quant_scale=quant_scale,
        quant_offset=quant_offset,
        group_index=group_index,
        activate_left=activate_left,
        quant_mode=quant_mode,
        swiglu_mode=2 * swiglu_mode,
        clamp_limit=clamp_limit or torch.finfo(torch.float32).max,
        glu_alpha=glu_alpha,
        glu_bias=glu_bias,
    )


@custom
def npu_swiglu_group_quant(
    x: Tensor,
    *,
    topk_weight: Tensor | None,
    group_index: Tensor | None,
    dst_type: DType,
    quant_mode: int,
    clamp_value: float | None = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """MX codes, their scales, and the values before rounding, which no caller reads.

    A chip leaves the rows past the sum of `group_index` undefined, and here all are computed.
    """
    if topk_weight is not None or quant_mode != _MX:
        raise lacking(f"npu_swiglu_group_quant with topk_weight or the quant_mode {quant_mode}")
    if clamp_value:
        gate, up = x.chunk(2, -1)
        x = torch.cat([gate.clamp(max=clamp_value), up.clamp(-clamp_value, clamp_value)], -1)
    y = fused.npu_swiglu(x)
    codes, scales = quantize.npu_dynamic_mx_quant(y, dst_type=dst_type)
    return codes, scales.view(torch.float8_e8m0fnu), y


def _require_no_limit(limit: float | None) -> None:
    if limit:
        raise lacking(f"swiglu_limit is {limit}; clamping in the grouped SwiGLU")
