"""The attention for inference."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from foothill._error import FoothillError, lacking, refusal
from foothill.torch_npu._compat import is_fake
from foothill.torch_npu._device.capture import reads_values
from foothill.torch_npu._dispatch.operands import (
    FLOATS,
    HALVES,
    has_values,
    require,
    require_choice,
    require_like,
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
    LATENT_WIDTH,
    ROTARY_WIDTH,
    UNLIMITED,
    Sparsity,
    by_head,
    in_layout,
    sequences_of,
)

__all__ = [
    "_npu_fused_infer_attention_score_get_max_workspace",
    "_npu_fused_infer_attention_score_v2_get_max_workspace",
    "npu_attention_update",
    "npu_fused_infer_attention_score",
    "npu_fused_infer_attention_score_v2",
]

# A name with two parts gives the operands' layout, and then the result's.
_LAYOUTS = (
    *("BSH", "BSND", "BNSD", "TND", "NTD", "TND_NTD", "NTD_TND", "BNSD_BSND"),
    *("BSH_BNSD", "BSND_BNSD", "BSH_NBSD", "BSND_NBSD", "BNSD_NBSD"),
)
_TARGETS = ["attention_out", "softmax_lse"]
_LENGTHS = "actual_seq_lengths", "actual_seq_lengths_kv", "actual_seq_qlen", "actual_seq_kvlen"


def _taking_tensors_as_lengths(function: Callable[..., Result]) -> Callable[..., Result]:
    @functools.wraps(function)
    def converting(*args: Any, **options: Any) -> Result:
        for name in _LENGTHS:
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
        has_rope=query_rope is not None,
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
        key_lengths = _sequences.key_lengths_of(
            "actual_seq_lengths_kv", actual_seq_lengths_kv, k, block_table, len(lengths)
        )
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
            cached = _sequences.keys_and_values([v, *key_parts], key_lengths, block_table)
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
        shape = [*x.shape[:-1], ROTARY_WIDTH]
        require(list(rope.shape) == shape, f"{name}, by head,", rope.shape, f"be {shape}")
    fits = q.shape[-1] == 128 or (q.shape[-1] == LATENT_WIDTH and k.shape[-2] == 1)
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


# The second version's names for the first's arguments.
_RENAMED = {
    "actual_seq_qlen": "actual_seq_lengths",
    "actual_seq_kvlen": "actual_seq_lengths_kv",
    "dequant_scale_key": "key_antiquant_scale",
    "dequant_offset_key": "key_antiquant_offset",
    "dequant_scale_value": "value_antiquant_scale",
    "dequant_offset_value": "value_antiquant_offset",
    "dequant_scale_key_rope": "key_rope_antiquant_scale",
    "quant_scale_out": "quant_scale2",
    "quant_offset_out": "quant_offset2",
    "num_query_heads": "num_heads",
    "softmax_scale": "scale",
    "key_quant_mode": "key_antiquant_mode",
    "value_quant_mode": "value_antiquant_mode",
    "return_softmax_lse": "softmax_lse_flag",
}


@_taking_tensors_as_lengths
@operator
@reads_values
def npu_fused_infer_attention_score_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_qlen: Lengths | None = None,
    actual_seq_kvlen: Lengths | None = None,
    block_table: Tensor | None = None,
    dequant_scale_query: Tensor | None = None,
    dequant_scale_key: Tensor | None = None,
    dequant_offset_key: Tensor | None = None,
    dequant_scale_value: Tensor | None = None,
    dequant_offset_value: Tensor | None = None,
    dequant_scale_key_rope: Tensor | None = None,
    quant_scale_out: Tensor | None = None,
    quant_offset_out: Tensor | None = None,
    learnable_sink: Tensor | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_scale: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    block_size: int = 0,
    query_quant_mode: int = 0,
    key_quant_mode: int = 0,
    value_quant_mode: int = 0,
    inner_precise: int = 0,
    return_softmax_lse: bool = False,
) -> tuple[Tensor, Tensor]:
    """The same under other names, which its refusals use too."""
    options = {_RENAMED.get(name, name): given for name, given in locals().items()}
    require_none(**{name: options.pop(name) for name in ("dequant_scale_query", "learnable_sink")})
    rule = "be 0 without dequant_scale_query"
    require(options.pop("query_quant_mode") == 0, "query_quant_mode", query_quant_mode, rule)
    try:
        return npu_fused_infer_attention_score(**options)
    except FoothillError as error:
        names = {old: new for new, old in _RENAMED.items() if "_" in old}
        message = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(error))
        raise type(error)(error.status, message) from None


def _forms_for_graphs(score: Callable[..., tuple[Tensor, Tensor]], flag: str) -> Callable[..., Any]:
    """Registers the overload `.out`, and returns the query of its workspace."""
    arguments = Signature(score).schema.partition(") -> ")[0]

    def into(
        *args: Any, out: list[Tensor] | None = None, workspace: Tensor | None = None, **options: Any
    ) -> tuple[Tensor, Tensor]:
        """The two targets come as `out`, or under the names of the vendor's schema."""
        targets = {f"out[{i}]": each for i, each in enumerate(out or ())}
        targets |= {name: options.pop(name) for name in _TARGETS if name in options}
        rule = "be a list `out` of two, or attention_out and softmax_lse"
        fits = list(targets) in (["out[0]", "out[1]"], _TARGETS)
        require(fits, "the set of outputs", list(targets), rule)
        results = score(*args, **options)
        # Callers pass any tensor for the sums that they did not ask for.
        written = list(zip(targets, results, strict=True))[: 1 + bool(options.get(flag))]
        for name, result in written:
            require_tensors(result, (result.dtype,), (result.dim(),), **{name: targets[name]})
            shape = targets[name].shape
            require(shape == result.shape, name, shape, f"be {[*result.shape]}")
        for name, result in written:
            targets[name].copy_(result)
        first, second = targets.values()
        return first, second

    def get_max_workspace(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        """Foothill needs none."""
        return query.new_empty(0, dtype=torch.uint8)

    schema = (
        f"{arguments}, Tensor? workspace=None, Tensor(a!)[]? out=None, "
        "Tensor(b!)? attention_out=None, Tensor(c!)? softmax_lse=None) -> (Tensor, Tensor)"
    )
    composite_operator(known_as(f"npu::{score.__name__}.out", schema)(into))
    named = known_as(f"npu::_{score.__name__}_get_max_workspace", f"{arguments}) -> Tensor")
    return _taking_tensors_as_lengths(composite_operator(named(get_max_workspace)))


_npu_fused_infer_attention_score_get_max_workspace = _forms_for_graphs(
    npu_fused_infer_attention_score, "softmax_lse_flag"
)
_npu_fused_infer_attention_score_v2_get_max_workspace = _forms_for_graphs(
    npu_fused_infer_attention_score_v2, "return_softmax_lse"
)


@operator
def npu_attention_update(
    lse: list[Tensor], local_out: list[Tensor], update_type: int
) -> tuple[Tensor, Tensor]:
    """Merges the results of attention over parts of the keys. Type 1 also merges their sums."""
    require_choice("update_type", update_type, (0, 1))
    require(1 <= len(lse) <= 16, "the length of lse", len(lse), "be from 1 to 16")
    rule = f"be that of lse, {len(lse)}"
    require(len(local_out) == len(lse), "the length of local_out", len(local_out), rule)
    first = local_out[0]
    require_tensors(first, FLOATS, (2,), local_out=first)
    for i, (sums, part) in enumerate(zip(lse, local_out, strict=True)):
        require_like(first, torch.float32, first.shape[:1], **{f"lse[{i}]": sums})
        require_like(first, first.dtype, first.shape, **{f"local_out[{i}]": part})
    total = torch.stack(lse).logsumexp(0)
    weights = torch.stack(lse).softmax(0).masked_fill(total == -torch.inf, 0)
    out = first.new_zeros(first.shape, dtype=torch.float32)
    for weight, part in zip(weights.unbind(), local_out, strict=True):
        out.addcmul_(weight[:, None], part)
    return out.to(first.dtype), total if update_type else total.new_empty(0)
