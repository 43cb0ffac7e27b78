"""Graphs. A capture records work and runs none; a replay runs it on the same memory."""

import itertools
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from foothill._error import lacking
from foothill.settings import get_check
from foothill.torch_npu import _device
from foothill.torch_npu._device import capture
from foothill.torch_npu._device.capture import Native, Tasks
from foothill.torch_npu.npu import streams

__all__ = [
    "ExternalEvent",
    "NPUGraph",
    "graph",
    "graph_pool_handle",
    "graph_task_group_begin",
    "graph_task_group_end",
    "graph_task_update_begin",
    "graph_task_update_end",
    "is_current_stream_capturing",
    "make_graphed_callables",
]

_DONE, _WAITING = -1, -2


@dataclass(slots=True)
class _Replay:
    graph: list[Tasks]
    stream: int
    tasks: int
    step: int = 0
    """With the address in `tasks`, where it goes on."""


class _Capturing(threading.local):
    graph: "NPUGraph | None" = None


_capturing = _Capturing()
_replays: deque[_Replay] = deque()
_replaying = threading.RLock()
_pool_numbers = itertools.count(1)


class _Pool(tuple[int, int]):
    """A pair of numbers, as torch's handles are. Its memory lives while it or a graph does."""

    native: Native


def graph_pool_handle() -> _Pool:
    pool = _Pool((0, next(_pool_numbers)))
    pool.native = Native("Pool")
    return pool


class NPUGraph:
    _tasks: list[Tasks] | None = None
    _pool: Any = None

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        """Every mode is like "thread_local": only this thread's work is recorded or refused."""
        if capture_error_mode not in ("global", "thread_local", "relaxed"):
            raise ValueError(
                f"capture_error_mode is {capture_error_mode!r}; "
                "it must be 'global', 'thread_local' or 'relaxed'"
            )
        _require(capture.state.tasks is None, "a capture or an update is already under way")
        _require(self._tasks is None, "this graph has been captured; call reset() first")
        self._pool, self._tasks = graph_pool_handle() if pool is None else pool, []
        _capturing.graph = self
        self._start_tasks()

    def _start_tasks(self) -> Tasks:
        assert self._tasks is not None
        self._tasks.append(Tasks())
        capture.record_into(self._tasks[-1], self._pool.native)
        return self._tasks[-1]

    def capture_end(self) -> None:
        _require(_capturing.graph is self, "this graph is not being captured")
        _capturing.graph = None
        capture.record_into(None)

    def replay(self) -> None:
        """It pauses at an ExternalEvent that is not set, and goes on when that is recorded."""
        _require(capture.state.tasks is None, "a graph cannot be replayed during a capture")
        _require(self._tasks is not None, "this graph has not been captured")
        assert self._tasks
        stream = _device.native().current_stream()
        _replays.append(_Replay(self._tasks, stream, self._tasks[0].address))
        _run_replays()

    def reset(self) -> None:
        self._tasks = self._pool = None

    def pool(self) -> Any:
        return self._pool


def _run_replays() -> None:
    """In their order, as far as the events allow. One that fails is dropped."""
    advance = _device.native().advance
    with _replaying:
        while _replays:
            replay = _replays.popleft()
            # It may go on in the call that records an event on another stream.
            with streams.stream(streams.numbered(replay.stream)) if get_check() else nullcontext():
                stop, replay.tasks, replay.step = advance(replay.tasks, replay.step, replay.stream)
                if stop >= 0:
                    with torch.inference_mode(), torch.autocast("npu", enabled=False):
                        capture.python_steps[stop]()
            if stop != _DONE:
                _replays.appendleft(replay)
            if stop == _WAITING:
                return


@contextmanager
def graph(
    npu_graph: NPUGraph,
    pool: Any = None,
    stream: torch.Stream | None = None,
    auto_dispatch_capture: bool = False,
    capture_error_mode: str = "global",
) -> Iterator[None]:
    if auto_dispatch_capture:
        raise lacking("auto_dispatch_capture is True; that")
    torch.accelerator.synchronize()
    with streams.stream(stream):
        npu_graph.capture_begin(pool, capture_error_mode=capture_error_mode)
        try:
            yield
        except BaseException:
            NPUGraph.capture_end(npu_graph)
            NPUGraph.reset(npu_graph)  # Half a graph must not replay.
            raise
        npu_graph.capture_end()


class ExternalEvent:
    """What a replay waits for, and work outside the graph records."""

    def __init__(self) -> None:
        self._native = Native("ExternalEvent")

    def wait(self, stream: torch.Stream | None = None) -> None:
        _device.native().wait_for_event(self._native.address, stream and stream.stream_id)

    def reset(self, stream: torch.Stream | None = None) -> None:
        _device.native().set_event(self._native.address, False, None)

    def record(self, stream: torch.Stream | None = None) -> None:
        _device.native().set_event(self._native.address, True, stream and stream.stream_id)
        if capture.state.tasks is None:
            _run_replays()


def _current_graph() -> NPUGraph:
    _require(_capturing.graph is not None, "a task group needs a capture to be under way")
    assert _capturing.graph is not None
    return _capturing.graph


def graph_task_group_begin(stream: torch.Stream) -> None:
    _current_graph()._start_tasks()


def graph_task_group_end(stream: torch.Stream) -> Tasks:
    """Returns the handle of the work since graph_task_group_begin."""
    graph, group = _current_graph(), capture.state.tasks
    graph._start_tasks()
    assert group is not None
    return group


def graph_task_update_begin(stream: torch.Stream, handle: Tasks) -> None:
    """The work up to graph_task_update_end replaces that group's, and is not run."""
    _require(capture.state.tasks is None, "a capture or an update is already under way")
    capture.record_into(handle)


def graph_task_update_end(stream: torch.Stream) -> None:
    is_updating = capture.state.tasks is not None and _capturing.graph is None
    _require(is_updating, "no update is under way")
    capture.record_into(None)


def is_current_stream_capturing() -> bool:
    return _capturing.graph is not None


def make_graphed_callables(*args: object, **kwargs: object) -> None:
    raise lacking("make_graphed_callables, which also captures backward,")


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise RuntimeError(otherwise)
