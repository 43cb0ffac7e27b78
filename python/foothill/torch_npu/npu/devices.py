"""Which devices there are, and which is the current one."""

import multiprocessing
import os
from contextlib import ContextDecorator
from types import SimpleNamespace

import torch

from foothill import _core
from foothill.torch_npu import _device

__all__ = [
    "Device",
    "current_device",
    "device",
    "device_count",
    "get_amp_supported_dtype",
    "get_device_name",
    "get_device_properties",
    "get_soc_version",
    "init",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "set_compile_mode",
    "set_device",
    "set_op_timeout_ms",
    "synchronize",
]

Device = torch.device | str | int | None


def expected_count() -> int:
    """A server's adapter replaces this, to tell how many ranks its engine will have."""
    return 1


def _fixed_count() -> int | None:
    text = os.environ.get("FOOTHILL_DEVICE_COUNT", "").strip()
    if text and not (text.isdecimal() and 1 <= int(text) <= 64):
        raise ValueError(f"FOOTHILL_DEVICE_COUNT is {text!r}; it must be from 1 to 64")
    return int(text) if text else None


def starting_count() -> int:
    """One for each rank that torchrun started here."""
    return _fixed_count() or int(os.environ.get("LOCAL_WORLD_SIZE") or 1)


def provide(count: int) -> None:
    """At least this many, unless the user has chosen."""
    if _fixed_count() is None:
        _device.native().raise_device_count(count)


def index_of(device: Device) -> int:
    """Of the current device, if it names no other."""
    if isinstance(device, torch.device):
        device = str(device)
    if isinstance(device, str):
        kind, _, index = device.partition(":")
        if kind != "npu" or not (index or "0").isdecimal():
            raise ValueError(f"device is {device!r}; it must be 'npu' or 'npu:<index>'")
        device = int(index) if index else None
    return device if isinstance(device, int) and device >= 0 else current_device()


def is_available() -> bool:
    return _device.is_installed


def is_initialized() -> bool:
    return _device.is_installed


def is_bf16_supported(including_emulation: bool = False) -> bool:
    return True


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16, torch.float32]


def init() -> None:
    _core.get_isa()


def device_count() -> int:
    if not _device.is_installed:
        return 0
    provide(expected_count())
    return int(_device.native().raise_device_count(1))


def current_device() -> int:
    return int(_device.native().current_index())


def set_device(device: Device) -> None:
    index = index_of(device)
    provide(expected_count())
    # A spawned rank names its device before anything has said how many ranks there are.
    if multiprocessing.parent_process() is not None:
        provide(index + 1)
    _device.native().set_index(index)


class device(ContextDecorator):  # noqa: N801
    def __init__(self, device: Device) -> None:
        self._chosen = device
        self._previous: list[int] = []

    def __enter__(self) -> "device":
        previous = current_device()
        set_device(self._chosen)
        self._previous.append(previous)
        return self

    def __exit__(self, *error: object) -> None:
        set_device(self._previous.pop())


def get_device_name(device: Device = None) -> str:
    return _core.soc_name()


def get_soc_version() -> int:
    """From 220 for A2, from 250 for A3, and 260 for the 950, which is also the default."""
    return _core.describe_soc()[1]


def get_device_properties(device: Device = None) -> SimpleNamespace:
    _, total = _device.native().memory_info(index_of(device))
    return SimpleNamespace(name=get_device_name(), total_memory=total)


def synchronize(device: Device = None) -> None:
    torch.accelerator.synchronize(index_of(device))


def set_op_timeout_ms(timeout: int) -> None:
    """No operator here is ever cut short."""


def set_compile_mode(jit_compile: bool = False) -> None:
    """The chip's two modes give the same results, and so does this one."""
