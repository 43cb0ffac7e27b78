"""Turns, and the jobs that live in C++."""

import ctypes
import os
import statistics
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass

ROUNDS = 15
TURN_SECONDS = 0.01

Turn = Callable[[], float]
"""Runs a job for a while, and returns the seconds that one call took."""


class NoKernelError(Exception):
    """The peer is not installed, or has no tuned kernel for this case on this CPU."""


def turn_of(job: Callable[[], object]) -> Turn:
    def turn() -> float:
        job()
        start, jobs = time.perf_counter(), 0
        while jobs == 0 or time.perf_counter() - start < TURN_SECONDS:
            job()
            jobs += 1
        return (time.perf_counter() - start) / jobs

    return turn


class Bridge:
    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path)
        self._library.time_job.restype = ctypes.c_double
        self._library.job_error.restype = ctypes.c_char_p
        self._library.open_reading.restype = ctypes.c_void_p
        threads = ctypes.c_int()
        if self._library.foothillGetNumThreads(ctypes.byref(threads)) != 0:
            raise ValueError(f"FOOTHILL_NUM_THREADS is {os.environ.get('FOOTHILL_NUM_THREADS')!r}")
        self.threads = threads.value

    def open(self, kind: str, name: str, rows: int = 0) -> Turn:
        job = ctypes.c_void_p()
        status = self._library.open_job(
            kind.encode(), name.encode(), ctypes.c_int64(rows), ctypes.byref(job)
        )
        if status != 0:
            message = self._library.job_error().decode()
            raise NoKernelError(message) if status == 1 else RuntimeError(message)
        return self._turn_of(job)

    def reading(self, address: int, size: int) -> Turn:
        """Of memory that the caller keeps, in the fastest of several ways."""
        opened = self._library.open_reading(ctypes.c_void_p(address), ctypes.c_size_t(size))
        return self._turn_of(ctypes.c_void_p(opened))

    def _turn_of(self, job: ctypes.c_void_p) -> Turn:
        def turn() -> float:
            return float(self._library.time_job(job))

        weakref.finalize(turn, self._library.close_job, job)
        return turn


@dataclass(frozen=True)
class Comparison:
    seconds: float
    other_seconds: float
    low: float
    ratio: float
    """The median of the other's time over ours, between its quartiles."""
    high: float

    @classmethod
    def of(cls, ours: list[float], theirs: list[float]) -> "Comparison":
        low, ratio, high = statistics.quantiles(b / a for a, b in zip(ours, theirs, strict=True))
        return cls(statistics.median(ours), statistics.median(theirs), low, ratio, high)


def take_turns(*turns: Turn) -> list[list[float]]:
    """Each one's seconds in each round, after a round that warms them up.

    Turns need no pause: all share one OpenMP pool, or stop spinning when they return.
    """
    rounds = [[turn() for turn in turns] for _ in range(ROUNDS + 1)]
    return [list(seconds) for seconds in zip(*rounds[1:], strict=True)]


def compare(own: Turn, other: Turn) -> Comparison:
    return Comparison.of(*take_turns(own, other))
