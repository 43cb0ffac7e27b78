"""Memory statistics. They count the bytes of live storages; nothing is rounded."""

from foothill._error import lacking
from foothill.torch_npu import _device
from foothill.torch_npu.npu.devices import Device, index_of

__all__ = [
    "NPUPluggableAllocator",
    "empty_cache",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
]

_KINDS = ("current", "peak", "allocated", "freed")


def memory_stats(device: Device = None) -> dict[str, int]:
    counts = _device.native().statistics(index_of(device))
    sizes = dict.fromkeys(("allocated", "reserved", "active", "requested"), counts[:4])
    rows = {f"{name}_bytes": row for name, row in sizes.items()}
    rows |= dict.fromkeys(("allocation", "segment", "active"), counts[4:])
    return {
        f"{name}.all.{kind}": count
        for name, row in rows.items()
        for kind, count in zip(_KINDS, row, strict=True)
    }


def memory_allocated(device: Device = None) -> int:
    return memory_stats(device)["allocated_bytes.all.current"]


def max_memory_allocated(device: Device = None) -> int:
    return memory_stats(device)["allocated_bytes.all.peak"]


def reset_peak_memory_stats(device: Device = None) -> None:
    _device.native().reset_statistics(index_of(device), True)


def reset_accumulated_memory_stats(device: Device = None) -> None:
    _device.native().reset_statistics(index_of(device), False)


memory_reserved, max_memory_reserved = memory_allocated, max_memory_allocated
reset_max_memory_allocated = reset_peak_memory_stats


def mem_get_info(device: Device = None) -> tuple[int, int]:
    free, total = _device.native().memory_info(index_of(device))
    return free, total


class NPUPluggableAllocator:
    def __init__(self, *args: object) -> None:
        raise lacking("an allocator of one's own, which vLLM's sleep mode needs,")


def empty_cache() -> None:
    """Gives the host back the pages of freed tensors."""
    if _device.is_installed:
        _device.native().empty_cache()
