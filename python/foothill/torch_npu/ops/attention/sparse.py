"""Sparse attention: an indexer chooses each query's keys, and attention sees only those."""

from torch import Tensor

from foothill._calls.view import Type, View
from foothill._error import lacking
from foothill.torch_npu._backends import Torch, backend_for, tensor_of
from foothill.torch_npu._dispatch.operands import require
from foothill.torch_npu._dispatch.registry import operator

__all__ = ["npu_lightning_indexer", "npu_sparse_flash_attention"]

_NO_WINDOW = 9223372036854775807


def _require_no_window(**window: int) -> None:
    for name, given in window.items():
        require(given == _NO_WINDOW, name, given, "be left at its default")


def _views(backend: Torch, **tensors: Tensor | None) -> list[View | None]:
    return [backend.view(name, each) for name, each in tensors.items()]


@operator
def npu_lightning_indexer(
    query: Tensor,
    key: Tensor,
    weights: Tensor,
    *,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_key: Tensor | None = None,
    block_table: Tensor | None = None,
    layout_query: str = "BSND",
    layout_key: str = "BSND",
    sparse_count: int = 2048,
    sparse_mode: int = 3,
    pre_tokens: int = _NO_WINDOW,
    next_tokens: int = _NO_WINDOW,
    return_value: bool = False,
) -> tuple[Tensor, Tensor]:
    """The positions of each query's best keys, best first and then -1, and on request their scores.

    A key's score is the sum over the heads of weight * relu(query . key).
    """
    _require_no_window(pre_tokens=pre_tokens, next_tokens=next_tokens)
    require(sparse_count > 0, "sparse_count", sparse_count, "be above 0")
    backend = backend_for(query)
    q = backend.view("query", query)
    indices = backend.empty((*q.shape[:-2], 1, sparse_count), Type.int32)
    values = backend.empty(indices.shape if return_value else (0,), q.type)
    backend.call(
        "foothillLightningIndexer",
        q,
        *_views(backend, key=key, block_table=block_table),
        *_views(backend, actual_seq_lengths_query=actual_seq_lengths_query),
        *_views(backend, actual_seq_lengths_key=actual_seq_lengths_key),
        *(layout_query, layout_key, sparse_mode),
        backend.view("weights", weights),
        *(indices, values if return_value else None),
    )
    return tensor_of(indices), tensor_of(values)


@operator
def npu_sparse_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_indices: Tensor,
    scale_value: float,
    *,
    block_table: Tensor | None = None,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_kv: Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    sparse_block_size: int = 1,
    layout_query: str = "BSND",
    layout_kv: str = "BSND",
    sparse_mode: int = 3,
    pre_tokens: int = _NO_WINDOW,
    next_tokens: int = _NO_WINDOW,
    attention_mode: int = 0,
    return_softmax_lse: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Latent attention over the chosen keys. On request also each row's peak and sum."""
    if sparse_block_size > 1:
        raise lacking(f"sparse_block_size is {sparse_block_size}; choosing keys in blocks")
    require(sparse_block_size == 1, "sparse_block_size", sparse_block_size, "be above 0")
    require(attention_mode == 2, "attention_mode", attention_mode, "be 2, for latent attention")
    _require_no_window(pre_tokens=pre_tokens, next_tokens=next_tokens)
    backend = backend_for(query)
    q = backend.view("query", query)
    out = backend.empty(q.shape, q.type)
    shape = (*q.shape[:-3], 1, q.size(-3), q.size(-2)) if return_softmax_lse else (0,)
    peak, total = (backend.empty(shape, Type.float32) for _ in range(2))
    backend.call(
        "foothillSparseFlashAttention",
        q,
        *_views(backend, key=key, block_table=block_table),
        *_views(backend, actual_seq_lengths_query=actual_seq_lengths_query),
        *_views(backend, actual_seq_lengths_kv=actual_seq_lengths_kv),
        *(layout_query, layout_kv, sparse_mode),
        *_views(backend, value=value, sparse_indices=sparse_indices),
        *_views(backend, query_rope=query_rope, key_rope=key_rope),
        *(scale_value, out),
        *((peak, total) if return_softmax_lse else (None, None)),
    )
    return tensor_of(out), tensor_of(peak), tensor_of(total)
