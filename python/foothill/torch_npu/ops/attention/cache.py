"""The paged cache of keys and values."""

from collections.abc import Mapping

import torch
from torch import Tensor

from foothill.torch_npu._backends import backend_for
from foothill.torch_npu._dispatch.operands import (
    FLOATS,
    require_none,
    require_tensors,
    write_back,
)
from foothill.torch_npu._dispatch.registry import known_as, operator
from foothill.torch_npu._dispatch.signature import InPlace
from foothill.torch_npu.ops.attention._chip_rules import enforce

__all__ = ["_npu_reshape_and_cache", "npu_gather_pa_kv_cache", "npu_scatter_pa_kv_cache"]

_ATB_DTYPES = (*FLOATS, torch.int8, torch.float8_e4m3fn, torch.float8_e5m2)


def _mode_by_shape(cache: Tensor, rows: Tensor) -> str:
    """A cache that looks plain is."""
    return "Norm" if cache.shape[2:] == rows.shape[1:] else "PA_NZ"


@operator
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
    _write_rows(key, value, key_cache, value_cache, "slot_mapping", slot_mapping, cache_mode)


@operator
@known_as("atb::_npu_reshape_and_cache")
def _npu_reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: InPlace, value_cache: InPlace, slot_indices: Tensor
) -> None:
    """The same, with the layout taken from the caches' shape."""
    require_tensors(key, _ATB_DTYPES, (3,), key=key, value=value)
    enforce("_npu_reshape_and_cache", slot_indices=slot_indices)
    mode = _mode_by_shape(key_cache, key)
    _write_rows(key, value, key_cache, value_cache, "slot_indices", slot_indices, mode)


def _write_rows(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    name: str,
    slots: Tensor,
    mode: str | None,
) -> None:
    backend = backend_for(key)
    k, v = backend.view("key", key), backend.view("value", value)
    keys, values = backend.view("key_cache", key_cache), backend.view("value_cache", value_cache)
    operands = k, keys, backend.view(name, slots), v, values, None, None, None
    backend.call("aclnnScatterPaKvCache", *operands, mode, None, None, None)
    write_back((keys, values), (key_cache, value_cache))


@operator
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
    places: Mapping[str, Tensor | None],
    are_totals: bool,
) -> None:
    """`places` has the block table, the lengths and the offsets, under the caller's names."""
    backend = backend_for(key)
    rows = backend.view("key", key), backend.view("value", value)
    caches = backend.view("key_cache", key_cache), backend.view("value_cache", value_cache)
    table, lengths, offsets = (backend.view(name, each) for name, each in places.items())
    options = _mode_by_shape(key_cache, key), are_totals
    backend.call("aclnnGatherPaKvCache", *caches, table, lengths, *rows, offsets, *options)
    write_back(rows, (key, value))
