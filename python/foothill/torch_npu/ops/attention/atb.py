"""The attention of the vendor's ATB library, which fills an output that the caller gives."""

from typing import Any

import torch
from torch import Tensor

from foothill._error import refusal
from foothill.torch_npu._backends import backend_for
from foothill.torch_npu._dispatch.operands import (
    FLOATS,
    has_values,
    require,
    require_tensors,
)
from foothill.torch_npu._dispatch.registry import composite_operator, known_as, operator
from foothill.torch_npu._dispatch.signature import InPlace, Signature
from foothill.torch_npu.ops.attention import cache

__all__ = [
    "_npu_flash_attention",
    "_npu_flash_attention_unpad",
    "_npu_matmul_add_fp32",
    "_npu_paged_attention",
    "_npu_paged_attention_get_workspace",
]


@operator
@known_as("atb::_npu_paged_attention")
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
    backend = backend_for(query)
    backend.call(
        "foothillPagedAttention",
        backend.view("query", query),
        backend.view("key_cache", key_cache),
        backend.view("value_cache", value_cache),
        *(num_kv_heads, num_heads, scale_value),
        backend.view("block_table", block_table),
        _lengths_in("context_lens", context_lens),
        backend.view("out", out),
    )


@composite_operator
@known_as(
    "atb::_npu_paged_attention_get_workspace",
    Signature(_npu_paged_attention).schema.partition(", *")[0].replace("(out!)", "")
    + ") -> Tensor",
)
def _npu_paged_attention_get_workspace(query: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Foothill keeps its own."""
    return query.new_empty(0, dtype=torch.uint8)


@operator
@known_as("atb::_npu_flash_attention")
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
    _prefill(query, key, value, mask, seq_len, scale_value, num_heads, num_kv_heads, out)


@operator
@known_as("atb::_npu_flash_attention_unpad")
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
    _prefill(query, key, value, None, seq_len, scale_value, num_heads, num_kv_heads, out)


def _lengths_in(name: str, lengths: Tensor) -> list[int]:
    if lengths.dtype != torch.int32 or lengths.dim() != 1 or lengths.device.type == "npu":
        described = f"{lengths.dtype} {list(lengths.shape)} on {lengths.device}"
        raise refusal(f"{name} is {described}; it must be an int32 vector on the CPU")
    return lengths.tolist() if has_values(lengths) else [0] * len(lengths)


def _prefill(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    seq_len: Tensor,
    scale: float,
    heads: int,
    key_heads: int,
    out: Tensor,
) -> None:
    backend = backend_for(query)
    operands = backend.view("query", query), backend.view("key", key), backend.view("value", value)
    backend.call(
        "foothillFlashAttention",
        *operands,
        backend.view("mask", mask),
        *(_lengths_in("seq_len", seq_len), scale, heads, key_heads),
        backend.view("out", out),
    )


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
