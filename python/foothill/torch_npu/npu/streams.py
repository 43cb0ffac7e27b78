"""Streams and events, which are torch's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from foothill.torch_npu.npu.devices import Device, current_device, index_of, set_device

__all__ = ["Event", "Stream", "current_stream", "default_stream", "set_stream", "stream"]

# Kept from now, since vllm-ascend assigns torch.npu.Event to that name.
_TorchEvent = torch.Event


class _AnyEvent(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _TorchEvent)


class Event(metaclass=_AnyEvent):
    """Makes torch's own, since its streams take no subclass."""

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> Any:
        options = {"enable_timing": enable_timing, "blocking": blocking}
        return _TorchEvent(f"npu:{current_device()}", interprocess=interprocess, **options)


class Stream(torch.Stream):
    priority = 0

    def __new__(cls, device: Device = None, priority: int = 0, **identity: int) -> "Stream":
        place: dict[str, Any] = identity or {"device": f"npu:{index_of(device)}"}
        stream = super().__new__(cls, **place)
        stream.priority = priority
        return stream


def numbered(number: int | None, device: Device = None) -> Stream:
    now = torch.accelerator.current_stream(index_of(device))
    place = {"device_index": now.device_index, "device_type": now.device_type}
    return Stream(stream_id=now.stream_id if number is None else number, **place)


def default_stream(device: Device = None) -> Stream:
    return numbered(0, device)


def current_stream(device: Device = None) -> Stream:
    return numbered(None, device)


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        torch.accelerator.set_stream(stream)


@contextmanager
def stream(stream: torch.Stream | None) -> Iterator[None]:
    device, previous = current_device(), current_stream(getattr(stream, "device", None))
    set_stream(stream)
    try:
        yield
    finally:
        set_stream(previous)
        set_device(device)
