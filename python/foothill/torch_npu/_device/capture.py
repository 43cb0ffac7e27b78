"""How work that is not one of torch's kernels gets into a graph: see native/graph.h for those."""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from foothill.torch_npu import _compat, _device

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Native:
    """An object of native/replay.h, whose functions take its address."""

    def __init__(self, kind: str) -> None:
        _device.native()
        self._owner = getattr(torch.classes.foothill_device, kind)()
        self.address: int = self._owner.address()


class Tasks(Native):
    """A stretch of a graph, and its steps in Python."""

    def __init__(self) -> None:
        super().__init__("Tasks")
        self.held: list[object] = []


class _State(threading.local):
    tasks: Tasks | None = None


state = _State()
python_steps: weakref.WeakValueDictionary[int, Callable[[], object]] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def record_into(tasks: Tasks | None, pool: Native | None = None) -> None:
    """In place of what the tasks held. None ends the recording, and an update has no pool."""
    _device.native().record_into(tasks.address if tasks else 0, pool.address if pool else 0)
    if tasks is not None:
        tasks.held.clear()
    state.tasks = tasks


def record_python(function: Callable[..., object], *args: Any, **kwargs: Any) -> None:
    """A replay calls it with these tensors' memory, and with the host's values as they are now."""
    assert state.tasks is not None
    with _compat.without_modes():
        args, kwargs = _compat.tree_map_only(Tensor, _device.native().as_recorded, (args, kwargs))
    number = next(_numbers)
    python_steps[number] = step = functools.partial(function, *args, **kwargs)
    state.tasks.held.append(step)
    _device.native().record_python_step(number)


def reads_values(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For an operator in Python that looks at its tensors' values. A graph records it as one step.

    On meta tensors, it must give its refusals and its results' shapes.
    """

    def into(targets: list[Tensor], args: Any, kwargs: Any) -> None:
        results = _tensors_in(function(*args, **kwargs))
        for target, result in zip(targets, results, strict=True):
            target.copy_(result)

    @functools.wraps(function)
    def kernel(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if state.tasks is None:
            return function(*args, **kwargs)
        first, *_ = _tensors_in((args, kwargs))
        if first.device.type != "npu" or _compat.is_fake(first):
            return function(*args, **kwargs)
        shapes, options = _compat.tree_map_only(Tensor, _without_values, (args, kwargs))
        results: Result = _compat.tree_map_only(
            Tensor,
            lambda each: torch.empty_like(each, device=first.device),
            function(*shapes, **options),
        )
        record_python(into, _tensors_in(results), args, kwargs)
        return results

    return kernel


def _tensors_in(values: object) -> list[Tensor]:
    return [each for each in _compat.tree_leaves(values) if isinstance(each, Tensor)]


def _without_values(tensor: Tensor) -> Tensor:
    if tensor.is_cpu:
        return tensor
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
