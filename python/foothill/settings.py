"""Process-wide settings. Each overrides its FOOTHILL_* environment variable."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from foothill import _core

ATLAS, EVERY_CHIP = "A2, A3", "A2, A3, 950"

_threads_are_chosen = False
_threads_of_host = 0
_revision = ctypes.c_int64()  # The npu device reads it from C++.


def get_prefix() -> Path:
    """The bundled C library: include/, lib64/, set_env.sh and a CMake package."""
    return Path(_core.__file__).parent / "prefix"


def get_soc() -> str | None:
    """The full name of the chip whose rules are enforced."""
    return _core.get_soc()


def soc_family() -> str | None:
    """That chip's family: "A2", "A3" or "950"."""
    return _core.describe_soc()[0]


def soc_memory() -> int:
    """The bytes that each of that chip's devices offers."""
    return _core.describe_soc()[2]


def set_soc(name: str | None) -> None:
    """Enforces the rules of "a2", "a3", "950" or a full name. None allows what any does."""
    _core.set_soc(name)
    _revise()


def get_isa() -> str:
    """The instruction set in use."""
    return _core.get_isa()


def set_isa(name: str | None) -> None:
    """Names the best instruction set that may be used. None lifts the limit."""
    _core.set_isa(name)
    _revise()


def get_num_threads() -> int:
    return _core.get_num_threads()


def set_num_threads(count: int | None) -> None:
    """None or 0 restores the default, under which calls from torch use torch's count."""
    global _threads_are_chosen, _threads_of_host
    _core.set_num_threads(count or 0)
    _revise()
    _threads_are_chosen, _threads_of_host = bool(count), 0


def get_check() -> bool:
    return _core.get_check()


def set_check(enabled: bool) -> None:
    """Reports what a chip would punish silently, such as INT4 values out of range."""
    _core.set_check(enabled)
    _revise()


def get_log() -> bool:
    return _core.get_log()


def set_log(enabled: bool) -> None:
    """Prints each call, with its shapes, kernel and time, to standard error."""
    _core.set_log(enabled)
    _revise()


@contextmanager
def without_chip_rules() -> Iterator[None]:
    """For code that is not meant for a chip, such as a reference. It holds for this thread."""
    _revise()
    try:
        with _chip_rules(False):
            yield
    finally:
        _revise()


@contextmanager
def _chip_rules(apply: bool) -> Iterator[None]:
    """The model tools judge accuracy and hold weights as a CPU reads them fastest, so obey none."""
    before = _core.exempt_thread(not apply)
    try:
        yield
    finally:
        _core.exempt_thread(before)


def rule_applies(chips: str) -> bool:
    """For a rule of the named families. Without a profile, it must be one of every chip."""
    family = soc_family()
    return _obeys_chip_rules() and (family in chips if family else chips == EVERY_CHIP)


def _obeys_chip_rules() -> bool:
    is_exempt = _core.exempt_thread(False)
    _core.exempt_thread(is_exempt)
    return not is_exempt


def _follow_threads(count: int) -> None:
    """The OpenMP pool that we share with torch restarts its threads whenever the count changes."""
    global _threads_of_host
    if count != _threads_of_host:
        _threads_of_host = count
        if not _threads_are_chosen and not os.environ.get("FOOTHILL_NUM_THREADS", "").strip():
            _core.set_num_threads(count)
            _revise()


def _revise() -> None:
    """Outdates the calls that were planned under the old settings."""
    _revision.value += 1


# A plan that another thread was running stays taken in the child.
os.register_at_fork(after_in_child=_revise)
