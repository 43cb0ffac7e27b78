"""Sparse attention: an indexer chooses each query's keys, and attention sees only those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from foothill._error import lacking
from foothill.torch_npu._device.capture import reads_values
from foothill.torch_npu._dispatch.operands import (
    HALVES,
    has_values,
    require,
    require_choice,
    require_like,
    require_tensors,
)
from foothill.torch_npu._dispatch.registry import operator
from foothill.torch_npu.ops.attention import _sequences
from foothill.torch_npu.ops.attention._arithmetic import Attended, Sight, attend, in_float32, pieces
from foothill.torch_npu.ops.attention._sequences import LATENT_WIDTH, ROTARY_WIDTH, sequences_of

__all__ = ["npu_lightning_indexer", "npu_sparse_flash_attention"]

_NO_WINDOW = 9223372036854775807
_INDEX_WIDTH = 128


@dataclass
class _Batch:
    """What the two operators share. The names of the key's options end in `suffix`."""

    query: Tensor
    key: Tensor
    table: Tensor | None
    lengths: Tensor | None
    key_lengths: Tensor | None
    suffix: str
    sparse_mode: int

    def check(self, layout: str, key_layout: str, width: int, **window: int) -> None:
        query, key, name = self.query, self.key, f"layout_{self.suffix}"
        require_choice("layout_query", layout, ("BSND", "TND"))
        require_choice(name, key_layout, (layout, "PA_BSND"))
        require_choice("sparse_mode", self.sparse_mode, (0, 3))
        for label, given in window.items():
            require(given == _NO_WINDOW, label, given, "be left at its default")
        is_paged = key_layout == "PA_BSND"
        rule = f"be given if {name} is 'PA_BSND', and only then"
        shown = None if self.table is None else "given"
        require((self.table is not None) == is_paged, "block_table", shown, rule)
        require_tensors(query, HALVES, (len(layout),), query=query)
        require_tensors(query, (query.dtype,), (4 if is_paged else len(layout),), key=key)
        require(query.shape[-1] == width, "query", query.shape, f"end in {width}")
        require(key.shape[-2:] == (1, width), "key", key.shape, f"end in {[1, width]}")
        require_tensors(query, (torch.int32,), (2,), block_table=self.table)
        require_tensors(query, (torch.int32,), (1,), **self._named_lengths())

    def _named_lengths(self) -> dict[str, Tensor | None]:
        return {
            "actual_seq_lengths_query": self.lengths,
            f"actual_seq_lengths_{self.suffix}": self.key_lengths,
        }

    def in_pieces(
        self, by_query: Sequence[Tensor], by_key: Sequence[Tensor]
    ) -> Iterator[tuple[list[Tensor], list[Tensor], Tensor]]:
        """The rows of a few queries, those of their keys, and which keys each query cannot see."""
        if not has_values(self.query):
            return
        (name, given), (key_name, key_given) = (
            (name, None if x is None else x.tolist()) for name, x in self._named_lengths().items()
        )
        lengths = _sequences.lengths_of(name, given, self.query)
        counts = _sequences.key_lengths_of(key_name, key_given, self.key, self.table, len(lengths))
        split = [sequences_of(x, lengths) for x in by_query]
        for i, (_, cached) in enumerate(_sequences.keys_and_values([*by_key], counts, self.table)):
            after = counts[i] - (lengths[i] if self.sparse_mode == 3 else 0)
            for rows, keys in pieces(split[0][i], cached[0], Sight(after=after)):
                shape = rows.stop - rows.start, keys.stop
                hidden = self.query.new_ones(shape, dtype=torch.bool).triu_(rows.start + after + 1)
                yield [x[i][rows] for x in split], [x[keys] for x in cached], hidden


@operator
@reads_values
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
    lengths = actual_seq_lengths_query, actual_seq_lengths_key
    batch = _Batch(query, key, block_table, *lengths, "key", sparse_mode)
    batch.check(
        layout_query, layout_key, _INDEX_WIDTH, pre_tokens=pre_tokens, next_tokens=next_tokens
    )
    dtype = torch.float32 if weights.dtype == torch.float32 else query.dtype
    require_like(query, dtype, query.shape[:-1], weights=weights)
    require(sparse_count > 0, "sparse_count", sparse_count, "be above 0")
    indices = query.new_full((*query.shape[:-2], 1, sparse_count), -1, dtype=torch.int32)
    values = query.new_full(indices.shape if return_value else (0,), -torch.inf)
    by_query = query, weights[..., None], indices, *([values] if return_value else [])
    for (q, w, *results), (k,), hidden in batch.in_pieces(by_query, [key]):
        with in_float32(query):
            scores = (w.float().mT @ (q.float() @ k[:, 0].float().T).relu_())[:, 0]
        best, order = scores.masked_fill_(hidden, -torch.inf).sort(descending=True, stable=True)
        order.masked_fill_(hidden.gather(1, order), -1)
        for target, part in zip(results, (order, best), strict=False):
            target[:, 0, : len(k)] = part[:, :sparse_count]
    return indices, values


@operator
@reads_values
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
    lengths = actual_seq_lengths_query, actual_seq_lengths_kv
    batch = _Batch(query, key, block_table, *lengths, "kv", sparse_mode)
    batch.check(
        layout_query, layout_kv, LATENT_WIDTH, pre_tokens=pre_tokens, next_tokens=next_tokens
    )
    require_like(query, query.dtype, key.shape, value=value)
    shape = *query.shape[:-2], 1, *sparse_indices.shape[-1:]
    require_like(query, torch.int32, shape, sparse_indices=sparse_indices)
    fits = (query_rope is None) == (key_rope is None)
    require(fits, "one of query_rope and key_rope", None, "be given with the other")
    require_like(query, query.dtype, (*query.shape[:-1], ROTARY_WIDTH), query_rope=query_rope)
    require_like(query, query.dtype, (*key.shape[:-1], ROTARY_WIDTH), key_rope=key_rope)
    out = query.new_zeros(query.shape)
    peak = query.new_full((*query.shape[:-1], 1), -torch.inf, dtype=torch.float32)
    total = torch.zeros_like(peak)
    whole = query if query_rope is None else torch.cat([query, query_rope], -1)
    by_query = whole, sparse_indices, out, peak, total
    by_key = value, key, *([] if key_rope is None else [key_rope])
    for (q, chosen, *into), (v, *parts), hidden in batch.in_pieces(by_query, by_key):
        # A last column takes the indices that name no key.
        places = chosen[:, 0].long()
        places = places.masked_fill((places < 0) | (places > len(v)), len(v))
        unchosen = hidden.new_ones(len(q), len(v) + 1).scatter_(1, places, False)[:, :-1]
        hidden |= unchosen
        used = (~hidden).any(0).nonzero()[:, 0]
        k = torch.cat([each[used] for each in parts], -1)
        attend(q, k, v[used], scale_value, Sight(mask=hidden[None, :, used]), Attended(*into))
    if not return_softmax_lse:
        return out, peak.new_empty(0), peak.new_empty(0)
    return out, peak[..., 0].unsqueeze(-3), total[..., 0].unsqueeze(-3)
