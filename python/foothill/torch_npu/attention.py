"""The two general attention operators: one for inference, and one that has a gradient."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from foothill._error import lacking
from foothill.torch_npu import _sequences, cache
from foothill.torch_npu._operands import (
    FLOATS,
    HALVES,
    has_values,
    require,
    require_choice,
    require_none,
    require_on_atlas,
    require_tensors,
)
from foothill.torch_npu._registry import Result, composite_operator, known_as, operator
from foothill.torch_npu._sequences import Sparsity, by_head, in_layout, joined, sequences_of
from foothill.torch_npu._signature import Signature
from foothill.torch_npu._softmax import attend

__all__ = [
    "_npu_fused_infer_attention_score_get_max_workspace",
    "npu_fused_infer_attention_score",
    "npu_fusion_attention",
]

_LAYOUTS = ("TND", "BSH", "BSND", "BNSD")
_UNLIMITED = 2147483647


def _taking_tensors_as_lengths(function: Callable[..., Result]) -> Callable[..., Result]:
    @functools.wraps(function)
    def converting(*args: Any, **options: Any) -> Result:
        for name in "actual_seq_lengths", "actual_seq_lengths_kv":
            if isinstance(options.get(name), Tensor):
                options[name] = options[name].tolist()
        return function(*args, **options)

    return converting


@_taking_tensors_as_lengths
@operator
def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: list[int] | None = None,
    actual_seq_lengths_kv: list[int] | None = None,
    dequant_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    dequant_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    key_antiquant_scale: Tensor | None = None,
    key_antiquant_offset: Tensor | None = None,
    value_antiquant_scale: Tensor | None = None,
    value_antiquant_offset: Tensor | None = None,
    block_table: Tensor | None = None,
    query_padding_size: Tensor | None = None,
    kv_padding_size: Tensor | None = None,
    key_shared_prefix: Tensor | None = None,
    value_shared_prefix: Tensor | None = None,
    actual_shared_prefix_len: list[int] | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    key_rope_antiquant_scale: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = _UNLIMITED,
    next_tokens: int = _UNLIMITED,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    antiquant_mode: int = 0,
    key_antiquant_mode: int = 0,
    value_antiquant_mode: int = 0,
    softmax_lse_flag: bool = False,
) -> tuple[Tensor, Tensor]:
    """Returns the result, and with the flag each row's log(sum(exp(scores)))."""
    given = dict(locals())
    left_out = ("quant", "pse", "padding", "prefix", "rope")
    require_none(
        **{
            name: value or None if isinstance(value, int) else value
            for name, value in given.items()
            if any(word in name for word in left_out)
        }
    )
    layout, heads, key_heads = input_layout, num_heads, num_key_value_heads or num_heads
    if "_" in layout or layout in ("NTD", "NSD", "SH"):
        raise lacking(f"input_layout is {layout!r}; that")
    require_choice("input_layout", layout, _LAYOUTS)
    require(heads > 0, "num_heads", heads, "be above 0")
    require(key_heads > 0, "num_key_value_heads", key_heads, "not be negative")
    require_choice("inner_precise", inner_precise, range(4))
    require_tensors(query, HALVES, (len(layout),), query=query)
    q = by_head("query", query, layout, heads)
    lengths = _lengths("actual_seq_lengths", actual_seq_lengths, q)
    if block_table is None:
        require_tensors(query, (query.dtype,), (len(layout),), key=key, value=value)
        k, v = by_head("key", key, layout, key_heads), by_head("value", value, layout, key_heads)
        key_lengths = _lengths("actual_seq_lengths_kv", actual_seq_lengths_kv, k)
    else:
        require_tensors(query, (torch.int32,), (2,), block_table=block_table)
        k, v = (_paged(name, given[name], q, key_heads, block_size) for name in ("key", "value"))
        key_lengths = _paged_lengths(actual_seq_lengths_kv, block_table, len(lengths), k)
    _sequences.require_matching(q, k, v)
    _require_as_many(lengths, key_lengths)
    require_on_atlas(heads <= 256, "num_heads", heads, "be at most 256")
    require_on_atlas(heads <= 64 * key_heads, "num_heads", heads, "be at most 64 to a key head")
    require_on_atlas(q.shape[-1] <= 512, "the head size", q.shape[-1], "be at most 512")

    sparsity = _inference_sparsity(Sparsity(sparse_mode, atten_mask, pre_tokens, next_tokens), q)
    is_exact = q.dim() == 4 and block_table is None and q.shape[1] > 1
    longest = (q.shape[1], k.shape[1]) if is_exact else (max(lengths), max(key_lengths))
    sparsity.check_mask(len(lengths), heads, *longest, is_exact)

    out = q.new_zeros((*q.shape[:-1], v.shape[-1]))
    sums = q.new_full((*q.shape[:-1], 1), -torch.inf, dtype=torch.float32)
    if has_values(query):
        pairs = _keys_and_values(k, v, key_lengths, block_table)
        parts = (sequences_of(each, lengths) for each in (q.detach(), out, sums))
        for i, (rows, results, logs, pair) in enumerate(zip(*parts, pairs, strict=True)):
            sight = sparsity.sight(i, len(rows), len(pair[0]))
            result, peak, total = attend(rows, pair[0], pair[1], scale, sight, softmax_lse_flag)
            results.copy_(result)
            if peak is not None and total is not None:
                logs[..., 0] = peak + total.log()
    sums = in_layout(sums, "TND" if layout == "TND" else "BNSD")
    return in_layout(out, layout), sums if softmax_lse_flag else sums.new_empty(0)


def _lengths(name: str, given: list[int] | None, x: Tensor) -> list[int]:
    if x.dim() == 3:
        return _sequences.lengths_from_totals(name, given, x.shape[0])
    require(x.shape[0] > 0, "the batch size", 0, "be above 0")
    return _sequences.plain_lengths(name, given, x.shape[0], x.shape[1])


def _require_as_many(lengths: list[int], key_lengths: list[int]) -> None:
    rule = f"be the query's, {len(lengths)}"
    require(
        len(key_lengths) == len(lengths), "the key's number of sequences", len(key_lengths), rule
    )


def _paged(name: str, pages: Tensor, q: Tensor, heads: int, size: int) -> Tensor:
    """[blocks, block size, heads, width]."""
    if pages.dim() == 5:
        raise lacking(f"{name} has shape {list(pages.shape)}; attention on a tiled cache")
    require_tensors(q, (q.dtype,), (3, 4), **{name: pages})
    rule = (
        f"be [blocks, block_size, {heads} * head size] or [blocks, {heads}, block_size, head size]"
    )
    fits = size > 0 and pages.shape[-2] == size and (pages.dim() == 3 or pages.shape[1] == heads)
    require(fits, name, pages.shape, f"{rule}, and block_size is {size}")
    most, step = (1024, 16) if q.dim() == 3 else (512, 128 if q.shape[1] > 1 else 16)
    rule = f"be a multiple of {step}, and at most {most},"
    require_on_atlas(size % step == 0 and size <= most, "block_size", size, rule)
    return by_head(name, pages, "BSH" if pages.dim() == 3 else "BNSD", heads)


def _paged_lengths(given: list[int] | None, table: Tensor, count: int, keys: Tensor) -> list[int]:
    name = "actual_seq_lengths_kv"
    require(given, name, given, "hold each sequence's length when block_table is given")
    require(table.shape[0] >= count, "block_table", table.shape, f"have {count} rows")
    return _sequences.plain_lengths(name, given, count, table.shape[1] * keys.shape[1])


def _inference_sparsity(sparsity: Sparsity, q: Tensor) -> Sparsity:
    sparsity.check_choice(q)
    mask = sparsity.mask
    if q.dim() == 3 or q.shape[1] > 1:
        rule = f"be given in sparse_mode {sparsity.mode}"
        require(mask is not None or sparsity.mode == 0, "atten_mask", None, rule)
        return sparsity
    # A lone query has no mode, but a full-size mask still applies.
    if mask is None or (sparsity.mode >= 2 and sparsity.has_template()):
        return Sparsity(0, None, 0, 0)
    return Sparsity(1, mask[:, None] if mask.dim() == 2 else mask, 0, 0)


def _keys_and_values(
    k: Tensor, v: Tensor, lengths: list[int], table: Tensor | None
) -> Iterator[tuple[Tensor, Tensor]]:
    """A pair for each sequence, gathered only when it is needed."""
    k, v = k.detach(), v.detach()
    if table is None:
        yield from zip(sequences_of(k, lengths), sequences_of(v, lengths), strict=True)
        return
    for i, (row, length) in enumerate(zip(table.tolist(), lengths, strict=False)):
        blocks = cache.blocks_of(row, length, k, i)
        keys, values = (cache.cached_rows(each, blocks, length, k.shape[2]) for each in (k, v))
        yield keys, values


_ARGUMENTS = Signature(npu_fused_infer_attention_score).schema.partition(") -> ")[0]


@composite_operator
@known_as(
    "npu::npu_fused_infer_attention_score.out",
    f"{_ARGUMENTS}, Tensor? workspace=None, Tensor(a!)[] out) -> (Tensor, Tensor)",
)
def _score_into(
    *args: Any, out: list[Tensor], workspace: Tensor | None = None, **options: Any
) -> tuple[Tensor, Tensor]:
    require(len(out) == 2, "the length of out", len(out), "be 2")
    results = npu_fused_infer_attention_score(*args, **options)
    # Callers pass any tensor for the sums that they did not ask for.
    written = list(zip(out, results, strict=True))[: 1 + bool(options.get("softmax_lse_flag"))]
    for i, (target, result) in enumerate(written):
        require_tensors(result, (result.dtype,), (result.dim(),), **{f"out[{i}]": target})
        require(target.shape == result.shape, f"out[{i}]", target.shape, f"be {[*result.shape]}")
    for target, result in written:
        target.copy_(result)
    return out[0], out[1]


@_taking_tensors_as_lengths
@composite_operator
@known_as("npu::_npu_fused_infer_attention_score_get_max_workspace", f"{_ARGUMENTS}) -> Tensor")
def _npu_fused_infer_attention_score_get_max_workspace(
    query: Tensor, key: Tensor, value: Tensor, **options: Any
) -> Tensor:
    """Foothill needs none."""
    return query.new_empty(0, dtype=torch.uint8)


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
    pre_tockens: int = _UNLIMITED,
    next_tockens: int = _UNLIMITED,
    inner_precise: int = 0,
    prefix: list[int] | None = None,
    actual_seq_qlen: list[int] | None = None,
    actual_seq_kvlen: list[int] | None = None,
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
        raise lacking(f"keep_prob is {keep_prob}; dropout")
    layout = input_layout
    require_choice("input_layout", layout, (*_LAYOUTS, "SBH"))
    require_choice("softmax_layout", softmax_layout, ("", "TND") if layout == "TND" else ("",))
    require(head_num > 0, "head_num", head_num, "be above 0")
    require_tensors(query, FLOATS, (len(layout),), query=query)
    require_tensors(query, (query.dtype,), (len(layout),), key=key, value=value)
    q = by_head("query", query, layout, head_num)
    heads = key.shape[layout.index("N")] if "N" in layout else max(key.shape[2] // q.shape[-1], 1)
    k, v = by_head("key", key, layout, heads), by_head("value", value, layout, heads)
    _sequences.require_matching(q, k, v)
    require_on_atlas(q.shape[-1] <= 768, "the head size", q.shape[-1], "be at most 768")

    lengths, key_lengths = (
        _lengths(name, _without_padding(name, totals, layout), x)
        for name, totals, x in (
            ("actual_seq_qlen", actual_seq_qlen, q),
            ("actual_seq_kvlen", actual_seq_kvlen, k),
        )
    )
    _require_as_many(lengths, key_lengths)
    sparsity = Sparsity(sparse_mode, atten_mask, pre_tockens, next_tockens)
    sparsity.check_choice(query)
    sparsity.check_mask(len(lengths), head_num, max(lengths), max(key_lengths), layout != "TND")

    parts = sequences_of(q, lengths), sequences_of(k, key_lengths), sequences_of(v, key_lengths)
    results = [
        attend(*each, scale, sparsity.sight(i, lengths[i], key_lengths[i]), measures=True)
        for i, each in enumerate(zip(*parts, strict=True))
    ]
    outs, peaks, totals = zip(*results, strict=True)
    by_token = layout != "TND" or softmax_layout == "TND"
    peak, total = (_statistic(each, q, by_token) for each in (peaks, totals))
    return in_layout(joined(list(outs), q), layout), peak, total, query.new_empty(0), 0, 0, 0


def _without_padding(name: str, totals: list[int] | None, layout: str) -> list[int] | None:
    """Trailing zeros end the list."""
    require(layout == "TND" or not totals, name, totals, "be None outside TND")
    kept = list(totals or ())
    while len(kept) > 1 and kept[-1] == 0:
        kept.pop()
    return kept or None


def _statistic(parts: tuple[Tensor, ...], q: Tensor, by_token: bool) -> Tensor:
    """Eight times over. TND orders its memory by sequence and then by head, unless asked."""
    rows = [part if by_token else part.T.reshape(part.shape) for part in parts]
    whole = joined([part[..., None] for part in rows], q)
    return in_layout(whole.expand(*whole.shape[:-1], 8), "TND" if q.dim() == 3 else "BNSD")
