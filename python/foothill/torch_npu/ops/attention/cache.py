"""The paged cache of keys and values."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from foothill._error import lacking
from foothill.torch_npu._device.capture import reads_values
from foothill.torch_npu._dispatch.operands import (
    FLOATS,
    INDICES,
    has_values,
    require,
    require_choice,
    require_none,
    require_tensors,
)
from foothill.torch_npu._dispatch.registry import known_as, operator
from foothill.torch_npu._dispatch.signature import InPlace

__all__ = ["_npu_reshape_and_cache", "npu_gather_pa_kv_cache", "npu_scatter_pa_kv_cache"]

_DTYPES = (*FLOATS, torch.int8, torch.float8_e4m3fn, torch.float8_e5m2)
_MORE_DTYPES = (torch.uint8, torch.int16, torch.int32, torch.uint16, torch.uint32)
# torch cannot index the unsigned types.
_MOVED_AS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


def tile_width(cache: Tensor) -> int:
    return 32 if cache.element_size() == 1 else 16


def by_token(name: str, cache: Tensor, heads: int, width: int, is_tiled: bool | None) -> Tensor:
    """A view whose first axes are block and row. Unless told, a cache that looks plain is."""
    if is_tiled is None:
        is_tiled = cache.shape[2:] != (heads, width)
    if not is_tiled:
        require(cache.shape[2:] == (heads, width), name, cache.shape, f"end in {[heads, width]}")
        return cache
    tile = tile_width(cache)
    if cache.dim() == 5:
        shape = [heads, width // tile, cache.shape[3], tile]
        rule = f"be [blocks, {heads}, {width} / {tile}, block size, {tile}] if it has five axes"
        require(width % tile == 0 and list(cache.shape[1:]) == shape, name, cache.shape, rule)
        return cache.movedim(3, 1)
    fits = cache.shape[3] == tile and cache.shape[1] * tile == heads * width
    rule = (
        f"be [blocks, {heads * width} / {tile}, block size, {tile}] if it is tiled, and "
        f"[blocks, block size, {heads}, {width}] if it is plain (cache_mode 'Norm')"
    )
    require(fits, name, cache.shape, rule)
    return cache.transpose(1, 2)


def blocks_of(table: list[int], length: int, cache: Tensor, sequence: int) -> Tensor:
    """The blocks that a sequence fills. Later entries of its table may hold anything."""
    count, size = cache.shape[:2]
    rule = f"be from 0 to {len(table) * size}, which block_table has room for"
    require(0 <= length <= len(table) * size, f"the length of sequence {sequence}", length, rule)
    used = table[: -(-length // size)]
    for place, block in enumerate(used):
        if not 0 <= block < count:
            require(False, f"block_table[{sequence}, {place}]", block, f"be from 0 to {count - 1}")
    return torch.tensor(used, dtype=torch.int64, device=cache.device)


def cached_rows(cache: Tensor, blocks: Tensor, length: int, heads: int) -> Tensor:
    """[length, heads, width], from a view by token."""
    rows = cache.index_select(0, blocks).flatten(0, 1)[:length]
    return rows.reshape(length, heads, rows.shape[1:].numel() // heads)


@operator
@reads_values
def npu_scatter_pa_kv_cache(
    key: Tensor,
    value: Tensor,
    key_cache: InPlace,
    value_cache: InPlace,
    slot_mapping: Tensor,
    *,
    compress_lens: Tensor | None = None,
    compress_seq_offsets: Tensor | None = None,
    seq_lens: Tensor | None = None,
    cache_mode: str | None = "PA_NZ",
) -> None:
    """Copies each token to its slot. A negative slot is skipped; of repeated ones the last wins."""
    require_none(
        compress_lens=compress_lens, compress_seq_offsets=compress_seq_offsets, seq_lens=seq_lens
    )
    if key.dim() == 4:
        raise lacking(f"key has shape {list(key.shape)}; the form with four axes")
    require_choice("cache_mode", cache_mode, ("PA_NZ", "Norm", None))
    require_tensors(key, (*_DTYPES, *_MORE_DTYPES), (3,), key=key, value=value)
    write_rows(
        key, value, key_cache, value_cache, "slot_mapping", slot_mapping, cache_mode == "PA_NZ"
    )


@operator
@known_as("atb::_npu_reshape_and_cache")
@reads_values
def _npu_reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: InPlace, value_cache: InPlace, slot_indices: Tensor
) -> None:
    """The same, with the layout taken from the caches' shape."""
    require_tensors(key, _DTYPES, (3,), key=key, value=value)
    write_rows(key, value, key_cache, value_cache, "slot_indices", slot_indices, None)


def _both_by_token(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, is_tiled: bool | None
) -> tuple[Tensor, Tensor]:
    ranks = (4, 5) if is_tiled else (4,)
    require_tensors(key, (key.dtype,), ranks, key_cache=key_cache)
    require_tensors(key, (value.dtype,), ranks, value_cache=value_cache)
    require(value.shape[:2] == key.shape[:2], "value", value.shape, "have key's tokens and heads")
    keys = by_token("key_cache", key_cache, key.shape[1], key.shape[2], is_tiled)
    values = by_token("value_cache", value_cache, value.shape[1], value.shape[2], is_tiled)
    rule = "have key_cache's blocks and block size"
    require(values.shape[:2] == keys.shape[:2], "value_cache", value_cache.shape, rule)
    return keys, values


def write_rows(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    name: str,
    slots: Tensor,
    is_tiled: bool | None,
) -> None:
    keys, values = _both_by_token(key, value, key_cache, value_cache, is_tiled)
    require_tensors(key, INDICES, (1,), **{name: slots})
    require(slots.shape[0] == key.shape[0], name, slots.shape, f"be [{key.shape[0]}], as key is")
    if not has_values(slots):
        return
    tokens = {slot: token for token, slot in enumerate(slots.tolist()) if slot >= 0}
    last, size = max(tokens, default=-1), keys.shape[1]
    rule = f"be below {len(keys) * size}, the slots of the cache"
    require(last < len(keys) * size, f"{name}[{tokens.get(last)}]", last, rule)
    places, chosen = torch.tensor([[*tokens], [*tokens.values()]], dtype=torch.int64)
    for cache, rows in (keys, key), (values, value):
        bits = _MOVED_AS[rows.element_size()]
        moved = rows.view(bits)[chosen].reshape(len(chosen), *cache.shape[2:])
        cache.view(bits)[places // size, places % size] = moved


@operator
@reads_values
def npu_gather_pa_kv_cache(
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    key: InPlace,
    value: InPlace,
    *,
    seq_offset: Tensor | None = None,
    is_seq_lens_cumsum: bool = False,
) -> None:
    """Packs each sequence's cached tokens, from the start of the block that holds its offset."""
    places = {"block_tables": block_tables, "seq_lens": seq_lens, "seq_offset": seq_offset}
    read_rows(key, value, key_cache, value_cache, places, is_seq_lens_cumsum)


def read_rows(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    places: dict[str, Any],
    are_totals: bool,
) -> None:
    """`places` has the block table, the lengths and the offsets, under the caller's names."""
    (table_name, table), (name, lengths), (offsets_name, offsets) = places.items()
    require_tensors(key, (*_DTYPES, *_MORE_DTYPES), (3,), key=key, value=value)
    keys, values = _both_by_token(key, value, key_cache, value_cache, None)
    require_tensors(key, INDICES, (2,), **{table_name: table})
    require_tensors(key, INDICES, (1,), **{name: lengths, offsets_name: offsets})
    count = lengths.shape[0] - are_totals
    for label, each in (table_name, table), (offsets_name, offsets):
        if each is not None:
            require(each.shape[0] >= count, label, each.shape, f"cover {count} sequences")
    if not has_values(key):
        return
    given, size = lengths.tolist(), keys.shape[1]
    require(not are_totals or given[:1] == [0], name, given, "start with 0, as running totals")
    counts = [end - start for start, end in pairwise(given)] if are_totals else given
    fits = min(counts, default=0) >= 0 and sum(counts) <= len(key)
    require(fits, name, given, f"give lengths that sum to at most key's {len(key)} tokens")
    starts = [0] * count if offsets is None else offsets[:count].tolist()
    slots = [table.new_empty(0, dtype=torch.int64)]
    for i, (start, length) in enumerate(zip(starts, counts, strict=True)):
        first, room = start - start % size, table.shape[1] * size
        rule = f"lie within the {room} tokens that {table_name} has room for"
        fits = length == 0 or 0 <= first <= room - length
        require(fits, f"the span of sequence {i}", [first, first + length], rule)
        positions = torch.arange(first, first + length, device=table.device)
        slots.append(table[i, positions // size].long() * size + positions % size)
    chosen = torch.cat(slots)
    is_valid = (chosen >= 0) & (chosen < len(keys) * size)
    chosen = chosen[is_valid]
    for cache, rows in (keys, key), (values, value):
        bits = _MOVED_AS[rows.element_size()]
        moved = cache.view(bits)[chosen // size, chosen % size]
        target = rows.detach().view(bits)[: len(is_valid)]
        target.zero_()[is_valid] = moved.reshape(len(chosen), *rows.shape[1:])
