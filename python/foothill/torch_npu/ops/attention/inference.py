"""The attention for inference."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from foothill._error import lacking, refusal
from foothill.torch_npu._compat import is_fake
from foothill.torch_npu._device.capture import reads_values
from foothill.torch_npu._dispatch.operands import (
    HALVES,
    has_values,
    require,
    require_choice,
    require_none,
    require_tensors,
)
from foothill.torch_npu._dispatch.registry import Result, composite_operator, known_as, operator
from foothill.torch_npu._dispatch.signature import Lengths, Signature
from foothill.torch_npu.ops.attention import _sequences, cache
from foothill.torch_npu.ops.attention._arithmetic import Attended, attend
from foothill.torch_npu.ops.attention._chip_rules import enforce
from foothill.torch_npu.ops.attention._int8_cache import dequantizers
from foothill.torch_npu.ops.attention._sequences import (
    UNLIMITED,
    Sparsity,
    by_head,
    in_layout,
    sequences_of,
)

__all__ = [
    "_npu_fused_infer_attention_score_get_max_workspace",
    "npu_fused_infer_attention_score",
]

# A name with two parts gives the operands' layout, and then the result's.
_LAYOUTS = (
    *("BSH", "BSND", "BNSD", "TND", "NTD", "TND_NTD", "NTD_TND", "BNSD_BSND"),
    *("BSH_BNSD", "BSND_BNSD", "BSH_NBSD", "BSND_NBSD", "BNSD_NBSD"),
)
_ROTARY_WIDTH = 64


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
@reads_values
def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Lengths | None = None,
    actual_seq_lengths_kv: Lengths | None = None,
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
    actual_shared_prefix_len: Lengths | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    key_rope_antiquant_scale: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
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
    require_none(
        pse_shift=pse_shift,
        dequant_scale1=dequant_scale1,
        quant_scale1=quant_scale1,
        dequant_scale2=dequant_scale2,
        quant_scale2=quant_scale2,
        quant_offset2=quant_offset2,
        query_padding_size=query_padding_size,
        kv_padding_size=kv_padding_size,
        key_shared_prefix=key_shared_prefix,
        value_shared_prefix=value_shared_prefix,
        actual_shared_prefix_len=actual_shared_prefix_len,
        key_rope_antiquant_scale=key_rope_antiquant_scale,
    )
    if input_layout in ("NSD", "SH"):
        raise lacking(f"input_layout is {input_layout!r}; that")
    require_choice("input_layout", input_layout, _LAYOUTS)
    layout, out_layout = input_layout.split("_")[0], input_layout.split("_")[-1]
    heads, key_heads = num_heads, num_key_value_heads or num_heads
    require(heads > 0, "num_heads", heads, "be above 0")
    require(key_heads > 0, "num_key_value_heads", key_heads, "not be negative")
    require_choice("inner_precise", inner_precise, range(4))
    _require_implemented_types(query, key, has_rope=query_rope is not None)
    require_tensors(query, HALVES, (len(layout),), query=query)
    require_tensors(query, (torch.int32,), (2,), block_table=block_table)
    q = by_head("query", query, layout, heads)

    def keys_by_head(name: str, x: Tensor, dtypes: tuple[torch.dtype, ...]) -> Tensor:
        require_tensors(
            query, dtypes, (len(layout),) if block_table is None else (3, 4, 5), **{name: x}
        )
        if block_table is None:
            return by_head(name, x, layout, key_heads)
        return _paged(name, x, key_heads, block_size)

    k = keys_by_head("key", key, (query.dtype, torch.int8))
    v = keys_by_head("value", value, (key.dtype,))
    _sequences.require_matching(q, _untiled(k), _untiled(v))
    enforce(
        "npu_fused_infer_attention_score",
        num_heads=heads,
        heads_per_key_head=heads // key_heads,
        head_size=q.shape[-1],
        block_size=0 if block_table is None else block_size,
        queries=q.shape[1] if q.dim() == 4 else 0,
        key_antiquant_mode=key_antiquant_mode,
    )
    key_parts = [k]
    if query_rope is not None or key_rope is not None:
        if query_rope is None or key_rope is None:
            raise refusal(
                "only one of query_rope and key_rope is given; it must be both or neither"
            )
        require_tensors(query, (query.dtype,), (len(layout),), query_rope=query_rope)
        rope = by_head("query_rope", query_rope, layout, heads)
        key_parts.append(keys_by_head("key_rope", key_rope, (query.dtype,)))
        _require_rotary_parts(q, _untiled(k), rope, _untiled(key_parts[1]))
        q = torch.cat([q, rope], -1)

    out = q.new_zeros((*q.shape[:-1], _untiled(v).shape[-1]))
    peak = q.new_full((*q.shape[:-1], 1), -torch.inf, dtype=torch.float32)
    statistics = [peak, torch.zeros_like(peak)] if softmax_lse_flag else []
    # A tracer's lengths are symbols, so they are checked when the graph runs.
    if not is_fake(query):
        is_lone = q.dim() == 4 and q.shape[1] == 1
        lengths = _sequences.lengths_of(
            "actual_seq_lengths", None if is_lone else actual_seq_lengths, q
        )
        key_lengths = _key_lengths(actual_seq_lengths_kv, k, block_table, len(lengths))
        sparsity = Sparsity(sparse_mode, atten_mask, pre_tokens, next_tokens)
        sparsity = _inference_sparsity(sparsity, q, has_mode=not is_lone or query_rope is not None)
        is_exact = q.dim() == 4 and block_table is None and not is_lone
        longest = max(lengths, default=0), max(key_lengths, default=0)
        longest = (q.shape[1], k.shape[1]) if is_exact else longest
        sparsity.check_mask(len(lengths), heads, *longest, is_exact)
        for_keys, for_values = dequantizers(
            query,
            *(_untiled(k), _untiled(v), key_lengths, block_table is not None, key.dim() == 5),
            key=(key_antiquant_scale, key_antiquant_offset, key_antiquant_mode),
            value=(value_antiquant_scale, value_antiquant_offset, value_antiquant_mode),
            both=(antiquant_scale, antiquant_offset, antiquant_mode),
        )
        if has_values(query):
            rows = [sequences_of(x, lengths) for x in (q, out, *statistics)]
            cached = _keys_and_values([v, *key_parts], key_lengths, block_table)
            for i, (blocks, (values, *parts)) in enumerate(cached):
                keys = torch.cat(parts, -1) if parts[1:] else for_keys(parts[0], i, blocks)
                sight = sparsity.sight(i, lengths[i], key_lengths[i])
                into = Attended(*(x[i] for x in rows[1:]))
                attend(rows[0][i], keys, for_values(values, i, blocks), scale, sight, into)
    if not statistics:
        return in_layout(out, out_layout), peak.new_zeros(1)
    sums = in_layout(peak + statistics[1].log(), "TND" if q.dim() == 3 else "BNSD")
    return in_layout(out, out_layout), sums


def _require_implemented_types(query: Tensor, key: Tensor, has_rope: bool) -> None:
    if query.element_size() == 1:
        raise lacking(f"query has dtype {query.dtype}; a quantized query")
    if key.dtype == torch.int8:
        rule = "be the query's with rotary parts"
        require(not has_rope, "the dtype of key", key.dtype, rule)
    elif key.element_size() == 1 or key.dtype == torch.int32:
        raise lacking(f"key has dtype {key.dtype}; a cache of FP8, HiFloat8 or 4-bit values")


def _require_rotary_parts(q: Tensor, k: Tensor, q_rope: Tensor, k_rope: Tensor) -> None:
    for name, rope, x in ("query_rope", q_rope, q), ("key_rope", k_rope, k):
        shape = [*x.shape[:-1], _ROTARY_WIDTH]
        require(list(rope.shape) == shape, f"{name}, by head,", rope.shape, f"be {shape}")
    fits = q.shape[-1] == 128 or (q.shape[-1] == 512 and k.shape[-2] == 1)
    rule = "be 128 with rotary parts, or 512 with one key head"
    require(fits, "the head size", q.shape[-1], rule)


def _paged(name: str, pages: Tensor, heads: int, size: int) -> Tensor:
    """A view of [blocks, block size, heads, width]. If it is tiled, the width is two axes."""
    rule = (
        f"be [blocks, block_size, {heads} * head size] or [blocks, {heads}, block_size, head size]"
    )
    fits = size > 0 and pages.shape[-2] == size and (pages.dim() == 3 or pages.shape[1] == heads)
    if pages.dim() == 5:
        tile = cache.tile_width(pages)
        rule = f"be [blocks, {heads}, head size / {tile}, block_size, {tile}] if it is tiled"
        fits = fits and pages.shape[-1] == tile
    require(fits, name, pages.shape, f"{rule}, and block_size is {size}")
    return by_head(name, pages, "BSH", heads) if pages.dim() == 3 else pages.movedim(-2, 1)


def _untiled(x: Tensor) -> Tensor:
    """For its shape alone, since flattening the tiles would copy the whole cache."""
    return x if x.dim() < 5 else x.new_empty((*x.shape[:3], x.shape[3] * x.shape[4]), device="meta")


def _key_lengths(given: list[int] | None, k: Tensor, table: Tensor | None, count: int) -> list[int]:
    name = "actual_seq_lengths_kv"
    if table is None:
        lengths = _sequences.lengths_of(name, given, k)
        _sequences.require_as_many(count, lengths)
        return lengths
    require(
        given or not count, name, given, "hold each sequence's length when block_table is given"
    )
    require(table.shape[0] >= count, "block_table", table.shape, f"have {count} rows")
    return _sequences.plain_lengths(name, given, count, table.shape[1] * k.shape[1])


def _inference_sparsity(sparsity: Sparsity, q: Tensor, has_mode: bool) -> Sparsity:
    sparsity.check_choice(q)
    mask = sparsity.mask
    if has_mode:
        rule = f"be given in sparse_mode {sparsity.mode}"
        require(mask is not None or sparsity.mode == 0, "atten_mask", None, rule)
        return sparsity
    # A lone query has no mode, but a full-size mask still applies.
    if mask is None or (sparsity.mode >= 2 and sparsity.has_template()):
        return Sparsity(0, None, 0, 0)
    return Sparsity(1, mask[:, None] if mask.dim() == 2 else mask, 0, 0)


def _keys_and_values(
    tensors: list[Tensor], lengths: list[int], table: Tensor | None
) -> Iterator[tuple[Tensor | None, Sequence[Tensor]]]:
    """Each sequence's blocks and its rows of each tensor, gathered only when they are needed."""
    if table is None:
        for rows in zip(*(sequences_of(x, lengths) for x in tensors), strict=True):
            yield None, rows
        return
    for i, (row, length) in enumerate(zip(table.tolist(), lengths, strict=False)):
        blocks = cache.blocks_of(row, length, tensors[0], i)
        yield blocks, [cache.cached_rows(x, blocks, length, x.shape[2]) for x in tensors]


_ARGUMENTS = Signature(npu_fused_infer_attention_score).schema.partition(") -> ")[0]


@composite_operator
@known_as(
    "npu::npu_fused_infer_attention_score.out",
    f"{_ARGUMENTS}, Tensor? workspace=None, Tensor(a!)[]? out=None, "
    "Tensor(b!)? attention_out=None, Tensor(c!)? softmax_lse=None) -> (Tensor, Tensor)",
)
def _score_into(
    *args: Any, out: list[Tensor] | None = None, workspace: Tensor | None = None, **options: Any
) -> tuple[Tensor, Tensor]:
    """The two targets come as `out`, or under the names of the vendor's schema."""
    targets = {f"out[{i}]": each for i, each in enumerate(out or ())}
    targets |= {
        name: options.pop(name) for name in ("attention_out", "softmax_lse") if name in options
    }
    rule = "be a list `out` of two, or attention_out and softmax_lse"
    fits = list(targets) in (["out[0]", "out[1]"], ["attention_out", "softmax_lse"])
    require(fits, "the set of outputs", list(targets), rule)
    results = npu_fused_infer_attention_score(*args, **options)
    # Callers pass any tensor for the sums that they did not ask for.
    written = list(zip(targets, results, strict=True))[: 1 + bool(options.get("softmax_lse_flag"))]
    for name, result in written:
        require_tensors(result, (result.dtype,), (result.dim(),), **{name: targets[name]})
        require(
            targets[name].shape == result.shape, name, targets[name].shape, f"be {[*result.shape]}"
        )
    for name, result in written:
        targets[name].copy_(result)
    first, second = targets.values()
    return first, second


@_taking_tensors_as_lengths
@composite_operator
@known_as("npu::_npu_fused_infer_attention_score_get_max_workspace", f"{_ARGUMENTS}) -> Tensor")
def _npu_fused_infer_attention_score_get_max_workspace(
    query: Tensor, key: Tensor, value: Tensor, **options: Any
) -> Tensor:
    """Foothill needs none."""
    return query.new_empty(0, dtype=torch.uint8)
