"""The attention of the vendor's ATB library, which fills an output that the caller gives."""

from typing import Any

import torch
from torch import Tensor

from foothill._error import refusal
from foothill.torch_npu._device.capture import reads_values
from foothill.torch_npu._dispatch.operands import (
    FLOATS,
    HALVES,
    has_values,
    require,
    require_tensors,
)
from foothill.torch_npu._dispatch.registry import composite_operator, known_as, operator
from foothill.torch_npu._dispatch.signature import InPlace, Signature
from foothill.torch_npu.ops.attention import cache
from foothill.torch_npu.ops.attention._arithmetic import Attended, Sight, attend
from foothill.torch_npu.ops.attention._sequences import by_head, require_matching, sequences_of

__all__ = [
    "_npu_flash_attention",
    "_npu_flash_attention_unpad",
    "_npu_matmul_add_fp32",
    "_npu_paged_attention",
    "_npu_paged_attention_get_workspace",
]


@operator
@known_as("atb::_npu_paged_attention")
@reads_values
def _npu_paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    out: InPlace,
    *,
    workspace: Tensor | None = None,
) -> None:
    """One query for each sequence, on its first `context_lens` cached positions."""
    _check_query(query, num_heads, num_kv_heads, out)
    require_tensors(query, (query.dtype,), (4,), key_cache=key_cache, value_cache=value_cache)
    require_tensors(query, (torch.int32,), (2,), block_table=block_table)
    keys = cache.by_token("key_cache", key_cache, num_kv_heads, query.shape[2], None)
    values = cache.by_token("value_cache", value_cache, num_kv_heads, out.shape[2], None)
    rule = "have key_cache's blocks and block size"
    require(values.shape[:2] == keys.shape[:2], "value_cache", value_cache.shape, rule)
    _check_lengths("context_lens", context_lens)
    for name, table in ("block_table", block_table), ("context_lens", context_lens):
        rule = f"have an entry for each of the {query.shape[0]} queries"
        require(table.shape[0] == query.shape[0], name, table.shape, rule)
    if not has_values(query):
        return
    results = torch.zeros_like(out)
    for i, (row, length) in enumerate(
        zip(block_table.tolist(), context_lens.tolist(), strict=True)
    ):
        blocks = cache.blocks_of(row, length, keys, i)
        k, v = (cache.cached_rows(x, blocks, length, num_kv_heads) for x in (keys, values))
        attend(query[i, None], k, v, scale_value, Sight(), Attended(results[i, None]))
    out.detach().copy_(results)


@composite_operator
@known_as(
    "atb::_npu_paged_attention_get_workspace",
    Signature(_npu_paged_attention).schema.partition(", *")[0].replace("(out!)", "")
    + ") -> Tensor",
)
def _npu_paged_attention_get_workspace(query: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Foothill needs none."""
    return query.new_empty(0, dtype=torch.uint8)


@operator
@known_as("atb::_npu_flash_attention")
@reads_values
def _npu_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: InPlace,
) -> None:
    """Each sequence takes the mask's top-left corner. A float16 mask is added; others hide."""
    require_tensors(query, (*FLOATS, torch.bool, torch.int8, torch.uint8), (2, 4), mask=mask)
    if mask.dim() == 4:
        fits = mask.shape[0] == 1 and mask.shape[3] == 16
        require(fits, "mask", mask.shape, "be [1, columns / 16, rows, 16] if it is tiled")
        mask = mask[0].transpose(0, 1).flatten(1)
    sight = Sight(mask=mask[None], adds_mask=mask.dtype == torch.float16)
    _prefill(query, key, value, seq_len, scale_value, num_heads, num_kv_heads, out, sight)


@operator
@known_as("atb::_npu_flash_attention_unpad")
@reads_values
def _npu_flash_attention_unpad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: InPlace,
) -> None:
    """The same with no mask."""
    _prefill(query, key, value, seq_len, scale_value, num_heads, num_kv_heads, out, Sight())


def _check_query(query: Tensor, heads: int, key_heads: int, out: Tensor) -> None:
    require_tensors(query, HALVES, (3,), query=query)
    require_tensors(query, (query.dtype,), (3,), out=out)
    by_head("query", query, "TND", heads)
    fits = key_heads > 0 and heads % key_heads == 0
    require(fits, "num_kv_heads", key_heads, f"divide num_heads, which is {heads}")
    require(out.shape[:2] == query.shape[:2], "out", out.shape, "have query's tokens and heads")


def _check_lengths(name: str, lengths: Tensor) -> None:
    if lengths.dtype != torch.int32 or lengths.dim() != 1 or lengths.device.type == "npu":
        described = f"{lengths.dtype} {list(lengths.shape)} on {lengths.device}"
        raise refusal(f"{name} is {described}; it must be an int32 vector on the CPU")


def _prefill(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_len: Tensor,
    scale: float,
    heads: int,
    key_heads: int,
    out: Tensor,
    sight: Sight,
) -> None:
    _check_query(query, heads, key_heads, out)
    require_tensors(query, (query.dtype,), (3,), key=key, value=value)
    require_matching(query, by_head("key", key, "TND", key_heads), value)
    require(out.shape[2] == value.shape[2], "out", out.shape, "end in value's head size")
    _check_lengths("seq_len", seq_len)
    if not has_values(query):
        return
    lengths, tokens = seq_len.tolist(), min(len(query), len(key))
    fits = min(lengths, default=0) >= 0 and sum(lengths) <= tokens
    require(fits, "seq_len", lengths, f"hold plain lengths that sum to at most {tokens}")
    if sight.mask is not None:
        longest, shape = max(lengths, default=0), sight.mask.shape[1:]
        require(min(shape) >= longest, "mask", shape, f"be at least {[longest, longest]}")
    results = torch.zeros_like(out)
    parts = (sequences_of(x, lengths) for x in (query, key, value, results))
    for q, k, v, result in zip(*parts, strict=True):
        attend(q, k, v, scale, sight, Attended(result))
    out.detach().copy_(results)


@operator
@known_as("atb::npu_paged_cache_load")
def npu_paged_cache_load(
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    *,
    key: InPlace,
    value: InPlace,
    seq_starts: Tensor | None = None,
    cumsum: bool = False,
) -> None:
    """npu_gather_pa_kv_cache under other names. The vendor has it in `torch_npu.atb` only."""
    places = {"block_table": block_table, "context_lens": context_lens, "seq_starts": seq_starts}
    cache.read_rows(key, value, key_cache, value_cache, places, cumsum)


@operator
@known_as("atb::_npu_matmul_add_fp32")
def _npu_matmul_add_fp32(x: Tensor, weight: Tensor, C: InPlace) -> None:  # noqa: N803
    """Adds x.T @ weight to C."""
    require_tensors(x, FLOATS, (2,), x=x)
    require_tensors(x, (x.dtype,), (2,), weight=weight)
    require_tensors(x, (torch.float32,), (2,), C=C)
    require(len(weight) == len(x), "weight", weight.shape, f"have x's {len(x)} rows")
    shape = [x.shape[1], weight.shape[1]]
    require(list(C.shape) == shape, "C", C.shape, f"be {shape}")
    C.detach().addmm_(x.T.float(), weight.float())
