"""Signals as KeyboardInterrupt, so that a command that is stopped removes what it began."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_ENDING = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


@contextmanager
def interruptible() -> Iterator[None]:
    """Only the first signal raises, so that a second cannot stop the cleaning up."""
    caught: list[int] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        caught.append(number)
        if len(caught) == 1:
            raise KeyboardInterrupt

    # What is ignored, as under nohup, stays so.
    with _handling(interrupt, lambda old: old in (signal.SIG_DFL, signal.default_int_handler)):
        yield


@contextmanager
def postponed() -> Iterator[None]:
    """For steps that must not stop halfway."""
    caught: list[int] = []
    try:
        with _handling(lambda number, frame: caught.append(number), callable):
            yield
    finally:
        for number in caught[:1]:
            signal.raise_signal(number)


@contextmanager
def _handling(
    handler: Callable[[int, FrameType | None], None], replaces: Callable[[object], bool]
) -> Iterator[None]:
    numbers = _ENDING if threading.current_thread() is threading.main_thread() else ()
    previous = {number: old for number in numbers if replaces(old := signal.getsignal(number))}
    try:
        for number in previous:
            signal.signal(number, handler)
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)
