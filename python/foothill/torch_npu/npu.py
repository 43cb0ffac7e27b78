"""The everyday calls of torch.npu, for one device that is the CPU.

Work is done when a call returns, so there is never anything to wait for.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import TYPE_CHECKING

import torch

from foothill import _core
from foothill.torch_npu._missing import missing

Device = torch.device | str | int | None

config = SimpleNamespace(allow_internal_format=True)
"""npu_format_cast always tiles, and warns if this forbids it."""


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def is_bf16_supported() -> bool:
    return True


def init() -> None:
    _core.get_isa()


def device_count() -> int:
    return 1


def current_device() -> int:
    return _current.device


def set_device(device: Device) -> None:
    """Takes any index, so that each rank of a distributed test can name its own."""
    if isinstance(device, str):
        kind, _, index = device.partition(":")
        if kind != "npu" or not (index or "0").isdecimal():
            raise ValueError(f"device is {device!r}; it must be 'npu' or 'npu:<index>'")
        device = int(index or 0)
    if isinstance(device, int) and device >= 0:
        _current.device = device


@contextmanager
def device(device: Device) -> Iterator[None]:
    previous = _current.device
    set_device(device)
    try:
        yield
    finally:
        _current.device = previous


def get_device_name(device: Device = None) -> str:
    return _core.soc_name()


def get_device_properties(device: Device = None) -> SimpleNamespace:
    return SimpleNamespace(name=get_device_name(), total_memory=mem_get_info()[1])


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The host's free and total bytes."""
    return _core.memory_info()


def memory_allocated(device: Device = None) -> int:
    """0: tensors live in the host's memory."""
    return 0


max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated


def reset_peak_memory_stats(device: Device = None) -> None:
    """There are none."""


def empty_cache() -> None:
    """There is none."""


def synchronize(device: Device = None) -> None:
    """Nothing is pending."""


def set_compile_mode(jit_compile: bool = False) -> None:
    """The chip's two modes give the same results, and so does this one."""


def manual_seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: Device = None) -> torch.Tensor:
    return torch.get_rng_state()


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    torch.set_rng_state(new_state)


class Event:
    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self._timed = enable_timing
        self._recorded: float | None = None

    def record(self, stream: "Stream | None" = None) -> None:
        self._recorded = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        """In milliseconds, on the CPU."""
        if not (self._timed and end_event._timed and self._recorded and end_event._recorded):
            raise RuntimeError("both events must have enable_timing=True, and have been recorded")
        return (end_event._recorded - self._recorded) * 1e3

    def query(self) -> bool:
        return True

    def wait(self, stream: "Stream | None" = None) -> None: ...
    def synchronize(self) -> None: ...


class Stream:
    def __init__(self, device: Device = None, priority: int = 0) -> None:
        self.priority = priority

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def wait_event(self, event: Event) -> None: ...
    def wait_stream(self, stream: "Stream") -> None: ...
    def synchronize(self) -> None: ...


class _Current(threading.local):
    device = 0
    stream = Stream()


_current = _Current()


def default_stream(device: Device = None) -> Stream:
    return _Current.stream


def current_stream(device: Device = None) -> Stream:
    return _current.stream


def set_stream(stream: Stream | None) -> None:
    _current.stream = stream or _current.stream


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    previous = _current.stream
    set_stream(stream)
    try:
        yield
    finally:
        _current.stream = previous


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise missing("torch.npu", name)
