"""The attention for training, which has a gradient."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from foothill.torch_npu._compat import is_fake
from foothill.torch_npu._device.capture import reads_values
from foothill.torch_npu._dispatch.gradients import Gradients
from foothill.torch_npu._dispatch.operands import (
    FLOATS,
    has_values,
    require,
    require_choice,
    require_none,
    require_tensors,
)
from foothill.torch_npu._dispatch.registry import composite_operator, inner_operator, with_gradient
from foothill.torch_npu._dispatch.signature import Lengths
from foothill.torch_npu.ops.attention import _sequences
from foothill.torch_npu.ops.attention._arithmetic import (
    Attended,
    Dropout,
    Sight,
    attend,
    attend_backward,
)
from foothill.torch_npu.ops.attention._chip_rules import enforce
from foothill.torch_npu.ops.attention._sequences import (
    UNLIMITED,
    Sparsity,
    by_head,
    in_layout,
    sequences_of,
)

__all__ = ["npu_fusion_attention"]


@composite_operator
def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = UNLIMITED,
    next_tockens: int = UNLIMITED,
    inner_precise: int = 0,
    prefix: Lengths | None = None,
    actual_seq_qlen: Lengths | None = None,
    actual_seq_kvlen: Lengths | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    """Returns the result, each row's largest score and its sum, and four values that are unused."""
    require_none(pse=pse, padding_mask=padding_mask, prefix=prefix, sink=sink)
    require_none(dropout_mask=dropout_mask)
    require(0 < keep_prob <= 1, "keep_prob", keep_prob, "be above 0 and at most 1")
    if keep_prob < 1:
        require_none(seed=seed or None, offset=offset or None)
    layout = input_layout
    require_choice("input_layout", layout, ("TND", "BSH", "BSND", "BNSD", "SBH"))
    require_choice("softmax_layout", softmax_layout, ("", "TND") if layout == "TND" else ("",))
    require(head_num > 0, "head_num", head_num, "be above 0")
    require_tensors(query, FLOATS, (len(layout),), query=query)
    require_tensors(query, (query.dtype,), (len(layout),), key=key, value=value)
    q = by_head("query", query, layout, head_num)
    heads = key.shape[layout.index("N")] if "N" in layout else max(key.shape[2] // q.shape[-1], 1)
    k, v = by_head("key", key, layout, heads), by_head("value", value, layout, heads)
    _sequences.require_matching(q, k, v)
    require_choice("inner_precise", inner_precise, range(4))
    enforce(
        "npu_fusion_attention",
        head_size=q.shape[-1],
        head_num=head_num,
        value_head_size=v.shape[-1],
        atten_mask=atten_mask,
    )

    drawn_seed = torch.randint(1 << 62, (), device=q.device) if keep_prob < 1 else None
    by_token = layout != "TND" or softmax_layout == "TND"
    out, *statistics = _attend_by_head(
        *(q, k, v, actual_seq_qlen, actual_seq_kvlen),
        *(atten_mask, sparse_mode, pre_tockens, next_tockens),
        *(scale, keep_prob, drawn_seed, by_token),
    )
    peak, total = (
        in_layout(each.expand(*each.shape[:-1], 8), "TND" if layout == "TND" else "BNSD")
        for each in statistics
    )
    return in_layout(out, layout), peak, total, query.new_empty(0), 0, 0, 0


def _attention_gradients(gradients: list[Tensor], **arguments: Any) -> Gradients:
    return dict(zip("qkv", _attend_by_head_backward(gradients, **arguments), strict=True))


@inner_operator
@with_gradient(_attention_gradients)
@reads_values
def _attend_by_head(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    totals: Lengths | None,
    key_totals: Lengths | None,
    mask: Tensor | None,
    mode: int,
    before: int,
    after: int,
    scale: float,
    keep: float,
    seed: Tensor | None,
    by_token: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """An operator of its own, so that neither autograd nor a compiler keeps any scores."""
    peak = q.new_full((*q.shape[:-1], 1), -torch.inf, dtype=torch.float32)
    results = q.new_zeros((*q.shape[:-1], v.shape[-1])), peak, torch.zeros_like(peak)
    sparsity = Sparsity(mode, mask, before, after)
    for sight, dropout, rows, keys in _sequences_in(
        [q, *results], [k, v], totals, key_totals, sparsity, keep, seed
    ):
        into = Attended(rows[1], *(_in_order(each, by_token) for each in rows[2:]))
        attend(rows[0], keys[0], keys[1], scale, sight, into, dropout)
    return results


@inner_operator
def _attend_by_head_backward(
    gradients: list[Tensor],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    totals: Lengths | None,
    key_totals: Lengths | None,
    mask: Tensor | None,
    mode: int,
    before: int,
    after: int,
    scale: float,
    keep: float,
    seed: Tensor | None,
    by_token: bool,
) -> list[Tensor]:
    results, sparsity = (
        [x.new_zeros(x.shape) for x in (q, k, v)],
        Sparsity(mode, mask, before, after),
    )
    of_rows = [q, results[0], gradients[0], *(each.contiguous() for each in gradients[1:])]
    for sight, dropout, rows, keys in _sequences_in(
        of_rows, [k, v, *results[1:]], totals, key_totals, sparsity, keep, seed
    ):
        given = rows[2], _in_order(rows[3], by_token), _in_order(rows[4], by_token)
        parts = attend_backward(rows[0], keys[0], keys[1], scale, sight, given, dropout)
        for target, part in zip((rows[1], *keys[2:]), parts, strict=True):
            target.copy_(part)
    return results


def _sequences_in(
    like_query: list[Tensor],
    like_key: list[Tensor],
    totals: list[int] | None,
    key_totals: list[int] | None,
    sparsity: Sparsity,
    keep: float,
    seed: Tensor | None,
) -> Iterator[tuple[Sight, Dropout | None, list[Tensor], list[Tensor]]]:
    """Checks the lengths and the mask, and yields each sequence's part of the tensors."""
    q, k = like_query[0], like_key[0]
    if is_fake(q):
        return
    lengths, key_lengths = (
        _lengths("actual_seq_qlen", totals, q),
        _lengths("actual_seq_kvlen", key_totals, k),
    )
    _sequences.require_as_many(len(lengths), key_lengths)
    sparsity.check_choice(q)
    is_packed = q.dim() == 3
    queries = max(lengths, default=0) if is_packed else q.shape[1]
    key_count = max(key_lengths, default=0) if is_packed else k.shape[1]
    sparsity.check_mask(len(lengths), q.shape[-2], queries, key_count, not is_packed)
    if not has_values(q):
        return
    dropout = None if seed is None else Dropout(keep, int(seed))
    rows = [sequences_of(x, lengths) for x in like_query]
    keys = [sequences_of(x, key_lengths) for x in like_key]
    for i, counts in enumerate(zip(lengths, key_lengths, strict=True)):
        yield sparsity.sight(i, *counts), dropout, [x[i] for x in rows], [x[i] for x in keys]


def _lengths(name: str, totals: list[int] | None, x: Tensor) -> list[int]:
    """Trailing zeros end the list."""
    require(x.dim() == 3 or not totals, name, totals, "be None outside TND")
    kept = list(totals or ())
    while len(kept) > 1 and kept[-1] == 0:
        kept.pop()
    return _sequences.lengths_of(name, kept or None, x)


def _in_order(statistic: Tensor, by_token: bool) -> Tensor:
    """TND stores a sequence's statistics head by head, unless softmax_layout says otherwise."""
    tokens, heads, _ = statistic.shape
    return statistic if by_token else statistic.view(heads, tokens, 1).transpose(0, 1)
