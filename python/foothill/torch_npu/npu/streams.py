"""Streams and events: torch's own with a device, and else ones that keep what they are told."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch

from foothill.torch_npu import _mode
from foothill.torch_npu.npu.devices import Device, current_device, index_of, set_device

__all__ = ["Event", "Stream", "current_stream", "default_stream", "set_stream", "stream"]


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


class _AnyEvent(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Event)


class DeviceEvent(metaclass=_AnyEvent):
    """Makes torch's own, since its streams take no subclass."""

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> Any:
        options = {"enable_timing": enable_timing, "blocking": blocking}
        return torch.Event("npu", interprocess=interprocess, **options)


class DeviceStream(torch.Stream):
    priority = 0

    def __new__(cls, device: Device = None, priority: int = 0, **identity: int) -> Self:
        place: dict[str, Any] = identity or {"device": torch.device("npu", index_of(device))}
        stream = super().__new__(cls, **place)
        stream.priority = priority
        return stream


def _device_stream(device: Device, number: int | None) -> Any:
    now = torch.accelerator.current_stream(index_of(device))
    place = {"device_index": now.device_index, "device_type": now.device_type}
    return DeviceStream(stream_id=now.stream_id if number is None else number, **place)


class _Current(threading.local):
    stream = Stream()


_current = _Current()


def default_stream(device: Device = None) -> Any:
    return _device_stream(device, 0) if _mode.on_device else _Current.stream


def current_stream(device: Device = None) -> Any:
    return _device_stream(device, None) if _mode.on_device else _current.stream


def set_stream(stream: Any) -> None:
    if stream is None:
        return
    if _mode.on_device:
        torch.accelerator.set_stream(stream)
    else:
        _current.stream = stream


@contextmanager
def stream(stream: Any) -> Iterator[None]:
    device, previous = current_device(), current_stream(getattr(stream, "device", None))
    set_stream(stream)
    try:
        yield
    finally:
        set_stream(previous)
        if _mode.on_device:
            set_device(device)
