"""Shortcuts for the Triton kernels that give each token of a step its slot in the cache.

The interpreter takes them one sequence at a time. These read values, so they decline in a graph,
and they leave context parallelism and positions outside the block table to the kernels.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from foothill.torch_npu._device import capture


def _memory(address: int, count: int, dtype: str) -> NDArray[Any]:
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype)


def _pointer(tensor: Tensor) -> NDArray[Any]:
    """All that a kernel can reach from the tensor's first element."""
    count = room_from(tensor)
    return _memory(tensor.data_ptr(), count, str(tensor.dtype).removeprefix("torch."))


def room_from(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.itemsize - int(tensor.storage_offset())


def _slots(
    table: NDArray[Any], rows: NDArray[Any], positions: NDArray[Any], block_size: int
) -> NDArray[Any] | None:
    """Each token has a row of the table, and a position in that row's sequence."""
    columns, offsets = np.divmod(positions, block_size)
    if len(columns) and not 0 <= columns.min() <= columns.max() < table.shape[1]:
        return None
    slots: NDArray[Any] = table[rows, columns].astype(np.int64) * block_size + offsets
    return slots


def _is_plain_step(given: dict[str, Any], ranks: int, starts: Tensor, count: int) -> bool:
    """The interpreter also refuses a tensor of the host."""
    if capture.state.tasks is not None or ranks != 1:
        return False
    if any(isinstance(each, Tensor) and each.is_cpu for each in given.values()):
        return False
    return bool((np.diff(_pointer(starts)[: count + 1], prepend=0) >= 0).all())


def map_slots(given: dict[str, Any]) -> bool:
    count, width = given["grid"][0] - 1, given["block_table_stride"]
    if not _is_plain_step(given, given["TOTAL_CP_WORLD_SIZE"], given["query_start_loc_ptr"], count):
        return False
    starts = _pointer(given["query_start_loc_ptr"])[: count + 1]
    tokens, lengths = slice(starts[0], starts[-1]), np.diff(starts)
    table = _pointer(given["block_table_ptr"])[: count * width].reshape(count, width)
    positions = _pointer(given["positions_ptr"])[tokens]
    slots = _slots(table, np.arange(count).repeat(lengths), positions, given["block_size"])
    if slots is None:
        return False
    out = _pointer(given["slot_mapping_ptr"])
    out[tokens] = slots
    out[given["num_tokens"] : given["max_num_tokens"]] = given["PAD_ID"]
    return True


def map_slots_of_groups(given: dict[str, Any]) -> bool:
    """Each group of layers has its own table. A sequence whose row is negative is padding."""
    groups, count = given["grid"][0], given["grid"][1] - 1
    if not _is_plain_step(given, given["CP_SIZE"], given["query_start_loc"], count):
        return False
    starts = _pointer(given["query_start_loc"])[: count + 1]
    tokens, lengths = slice(starts[0], starts[-1]), np.diff(starts)
    rows = _pointer(given["idx_mapping"])[:count].repeat(lengths)
    is_real = rows >= 0
    rows, positions = rows[is_real], _pointer(given["pos"])[tokens][is_real]
    addresses, widths, sizes = (
        _pointer(given[name])[:groups].tolist()
        for name in ("block_table_ptrs", "block_table_strides", "block_sizes")
    )
    height, all_slots = int(rows.max(initial=0)) + 1, _pointer(given["slot_mappings_ptr"])
    for group in range(groups):
        out = all_slots[group * given["slot_mappings_stride"] :]
        out[starts[0] : max(starts[-1], given["max_num_tokens"])] = given["PAD_ID"]
        if (
            given.get("HAS_SLOT_MAPPING_ENABLED")
            and not _pointer(given["slot_mapping_enabled"])[group]
        ):
            continue
        table = _memory(addresses[group], height * widths[group], "int32").reshape(height, -1)
        if (slots := _slots(table, rows, positions, sizes[group])) is None:
            return False
        out[tokens][is_real] = slots
    return True
