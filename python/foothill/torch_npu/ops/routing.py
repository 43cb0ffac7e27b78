"""Choosing experts, sorting tokens by them, and adding their results back up."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from foothill._calls.view import Shape, Type, View, ceil_div, replaced
from foothill._error import lacking, refusal
from foothill.torch_npu._backends import Torch, backend_for, tensor_of, zeroing_backend_for
from foothill.torch_npu._dispatch.gradients import Gradients
from foothill.torch_npu._dispatch.registry import operator, with_gradient
from foothill.torch_npu.dtypes import DType
from foothill.torch_npu.ops.layout import values_view

__all__ = [
    "npu_moe_compute_expert_tokens",
    "npu_moe_finalize_routing",
    "npu_moe_gating_top_k",
    "npu_moe_gating_top_k_softmax",
    "npu_moe_init_routing",
    "npu_moe_init_routing_v2",
    "npu_moe_token_permute",
    "npu_moe_token_unpermute",
]

_MX_TYPES = {2: Type.float8_e5m2, 3: Type.float8_e4m3fn, 9: Type.float4_e2m1fn}


def _gating_gradients(
    gradients: list[Tensor],
    results: list[Tensor],
    x: Tensor,
    renorm: int,
    norm_type: int,
    out_flag: bool,
    routed_scaling_factor: float,
    eps: float,
) -> Gradients:
    """The bias only chooses the experts, so its gradient is zero."""
    is_sigmoid, experts = norm_type == 1, results[1].long()
    chances = x.float().sigmoid() if is_sigmoid else x.float().softmax(1)
    of_chosen = gradients[0].float() * routed_scaling_factor
    if is_sigmoid or renorm:
        chosen = chances.gather(1, experts)
        total = chosen.sum(1, True) + eps
        of_chosen = (of_chosen - (of_chosen * chosen).sum(1, True) / total) / total
    of_all = gradients[1] if out_flag else torch.zeros_like(chances)
    weighted = of_all.scatter_add(1, experts, of_chosen) * chances
    return {
        "x": weighted - chances * (weighted if is_sigmoid else weighted.sum(1, True)),
        "bias": None,
    }


@operator
@with_gradient(_gating_gradients)
def npu_moe_gating_top_k(
    x: Tensor,
    k: int,
    *,
    bias: Tensor | None = None,
    input_ids: Tensor | None = None,
    tid2eid: Tensor | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the weights, the experts, and with `out_flag` every expert's probability."""
    if input_ids is not None or tid2eid is not None:
        raise lacking("choosing experts by input_ids and tid2eid")
    if renorm not in (0, 1):
        raise refusal(f"renorm is {renorm}; it must be 0, or 1 to divide the weights by their sum")
    backend = backend_for(x) if out_flag else zeroing_backend_for(x)
    logits = backend.view("x", x)
    results = *_chosen(backend, logits, k), backend.empty(logits.shape, Type.float32)
    options = k_group, group_count, group_select_mode, 0, norm_type, out_flag
    arguments = logits, backend.view("bias", bias), k, *options, routed_scaling_factor, eps
    backend.call("aclnnMoeGatingTopK", *arguments, *results)
    weights, experts, probabilities = map(tensor_of, results)
    if renorm and norm_type == 0:  # The C entry takes no renorm, and always divides a sigmoid's.
        chosen = x.float().softmax(1).gather(1, experts.long())
        weights = (chosen / (chosen.sum(1, True) + eps) * routed_scaling_factor).to(x.dtype)
    return weights, experts, probabilities


@operator
def npu_moe_gating_top_k_softmax(
    x: Tensor, finished: Tensor | None = None, k: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the k largest probabilities, their experts, and each choice's column number."""
    backend = backend_for(x)
    logits = backend.view("x", x)
    weights, experts = _chosen(backend, logits, k)
    rows = backend.empty(experts.shape, Type.int32)
    arguments = logits, backend.view("finished", finished), k, weights, experts, rows
    backend.call("aclnnMoeGatingTopKSoftmax", *arguments)
    return tensor_of(weights), tensor_of(experts), tensor_of(rows)


@operator
def npu_moe_init_routing_v2(
    x: Tensor,
    expert_idx: Tensor,
    *,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    active_num: int = -1,
    expert_capacity: int = -1,
    expert_num: int = -1,
    drop_pad_mode: int = 0,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    quant_mode: int = -1,
    active_expert_range: list[int] | None = None,
    row_idx_type: int = 0,
    x_dtype: DType | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the sorted rows, the index, the experts' counts and the rows' scales."""
    if quant_mode in range(4, 18) and quant_mode not in _MX_TYPES:
        raise lacking(f"quant_mode is {quant_mode}; that")
    backend = zeroing_backend_for(x)
    tokens, choices = values_view(backend, "x", x, x_dtype), expert_idx.numel()
    count, width = max(expert_num, 0), tokens.size(-1)
    if drop_pad_mode == 1:
        leading: Shape = count, max(expert_capacity, 0)
        total = leading[0] * leading[1]
    else:
        total = min(active_num, choices) if active_num > 0 else choices
        leading = (total,)
    type = tokens.type if quant_mode == -1 else _MX_TYPES.get(quant_mode, Type.int8)
    rows = backend.empty((*leading, width), type)

    has_exponents = scale is not None and scale.element_size() == 1
    pairs = ceil_div(width, 64)
    if has_exponents or quant_mode in _MX_TYPES:
        shape: Shape = (total, 2 * pairs) if quant_mode in (2, 3) else (total, pairs, 2)
        row_scales = backend.empty(shape, Type.float8_e8m0fnu)
    else:
        row_scales = backend.empty((total,), Type.float32)
    given_scale = None
    if scale is not None:
        given_scale = values_view(
            backend, "scale", scale, torch.float8_e8m0fnu if has_exponents else None
        )

    active = active_expert_range or [0, count]
    counted: Shape = (
        (count, 2) if expert_tokens_num_type == 2 else (max(active[-1] - active[0], 0),)
    )
    index, counts = backend.empty((choices,), Type.int32), backend.empty(counted, Type.int64)
    backend.call(
        "aclnnMoeInitRoutingV3",
        tokens,
        backend.view("expert_idx", expert_idx),
        given_scale,
        backend.view("offset", offset),
        *(active_num, expert_capacity, expert_num, drop_pad_mode, expert_tokens_num_type),
        *(expert_tokens_num_flag, quant_mode, active_expert_range, row_idx_type),
        *(rows, index, counts, row_scales),
    )
    scales = tensor_of(row_scales)
    if len(row_scales.shape) == 3:
        scales = scales.view(torch.uint8)
    return tensor_of(rows), tensor_of(index), tensor_of(counts), scales


@operator
def npu_moe_init_routing(
    x: Tensor, row_idx: Tensor, expert_idx: Tensor, active_num: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the first `active_num` tokens' sorted rows, the index and the sorted experts."""
    backend = zeroing_backend_for(x)
    tokens, experts = backend.view("x", x), backend.view("expert_idx", expert_idx)
    kept = max(min(active_num, tokens.size(0)), 0) * experts.size(-1)
    rows = backend.empty((kept, tokens.size(-1)), tokens.type)
    index, ordered = (backend.empty((expert_idx.numel(),), Type.int32) for _ in range(2))
    arguments = tokens, backend.view("row_idx", row_idx), experts, active_num
    backend.call("aclnnMoeInitRouting", *arguments, rows, index, ordered)
    return tensor_of(rows), tensor_of(index), tensor_of(ordered)


@operator
def npu_moe_compute_expert_tokens(sorted_expert_for_source_row: Tensor, num_expert: int) -> Tensor:
    """The running totals of each expert's rows."""
    backend = backend_for(sorted_expert_for_source_row)
    experts = backend.view("sorted_expert_for_source_row", sorted_expert_for_source_row)
    totals = backend.empty((max(num_expert, 0),), Type.int32)
    backend.call("aclnnMoeComputeExpertTokens", experts, num_expert, totals)
    return tensor_of(totals)


def _permute_gradients(
    gradients: list[Tensor], results: list[Tensor], indices: Tensor
) -> Gradients:
    rows, index = gradients[0].float(), results[1]
    copies = pad(rows, (0, 0, 0, index.shape[0] - rows.shape[0]))[index.long()]
    return {"tokens": copies if indices.dim() == 1 else copies.unflatten(0, indices.shape).sum(1)}


@operator
@with_gradient(_permute_gradients)
def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """Returns the sorted rows, and each choice's position among them."""
    backend, choices, kept = backend_for(tokens), indices.numel(), num_out_tokens or 0
    x = backend.view("tokens", tokens)
    count = min(kept, choices) if kept > 0 else max(choices + kept, 0)
    rows, index = backend.empty((count, x.size(-1)), x.type), backend.empty((choices,), Type.int32)
    arguments = x, backend.view("indices", indices), kept, padded_mode
    backend.call("aclnnMoeTokenPermute", *arguments, rows, index)
    return tensor_of(rows), tensor_of(index)


def _unpermute_gradients(
    gradients: list[Tensor], permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None
) -> Gradients:
    # An index of -1 reads and writes one more row, of zeros.
    rows, of_out = pad(permuted_tokens.float(), (0, 0, 0, 1)), gradients[0].float()[:, None]
    weights = of_out.new_ones(of_out.shape[0], 1) if probs is None else probs
    index = sorted_indices.long().reshape(weights.shape)
    of_rows = torch.zeros_like(rows).index_put([index], of_out * weights[..., None], True)
    return {"permuted_tokens": of_rows[:-1], "probs": (rows[index] * of_out).sum(2)}


@operator
@with_gradient(_unpermute_gradients)
def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: list[int] | None = None,
) -> Tensor:
    """Each token's sum of its rows, weighted by `probs`."""
    backend = backend_for(permuted_tokens)
    rows = backend.view("permuted_tokens", permuted_tokens)
    index, weights = backend.view("sorted_indices", sorted_indices), backend.view("probs", probs)
    out = backend.empty(((weights or index).size(0), rows.size(-1)), rows.type)
    backend.call("aclnnMoeTokenUnpermute", rows, index, weights, padded_mode, restore_shape, out)
    return tensor_of(out)


@operator
def npu_moe_finalize_routing(
    expanded_permuted_rows: Tensor,
    skip1: Tensor | None,
    skip2: Tensor | None,
    bias: Tensor | None,
    scales: Tensor | None,
    expanded_src_to_dst_row: Tensor,
    export_for_source_row: Tensor | None,
    drop_pad_mode: int | None = 0,
    k: int | None = 1,
) -> Tensor:
    """The same with residuals and a bias. Without `scales`, a token has `k` rows of weight 1."""
    backend, count = backend_for(expanded_permuted_rows), expanded_src_to_dst_row.numel()
    if scales is None and export_for_source_row is None and k not in (None, 1):
        if k is None or k < 1 or count % k != 0:
            raise refusal(f"k is {k}; it must divide the index's {count} entries")
        scales = expanded_permuted_rows.new_ones(count // k, k)
    for name, each in ("scales", scales), ("export_for_source_row", export_for_source_row):
        if each is not None and k not in (None, 1, *each.shape[-1:]):
            raise refusal(f"k is {k}; it must agree with {name}, of shape {list(each.shape)}")
    rows = backend.view("expanded_permuted_rows", expanded_permuted_rows)
    index = backend.view("expanded_src_to_dst_row", expanded_src_to_dst_row)
    weights = backend.view("scales", scales)
    experts = backend.view("export_for_source_row", export_for_source_row)
    out = backend.empty(((weights or experts or index).size(0), rows.size(-1)), rows.type)
    terms = backend.view("skip1", skip1), backend.view("skip2", skip2), backend.view("bias", bias)
    arguments = rows, index, *terms, weights, experts, drop_pad_mode or 0
    backend.call("aclnnMoeFinalizeRoutingV2", *arguments, out)
    return tensor_of(out)


def _chosen(backend: Torch, logits: View, k: int) -> tuple[View, View]:
    shape = replaced(logits.shape, -1, max(min(k, logits.size(-1)), 0))
    return backend.empty(shape, logits.type), backend.empty(shape, Type.int32)
