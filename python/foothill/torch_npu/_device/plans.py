"""Planning an operator's call once for a set of shapes: see native/plans.h."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from foothill import _core
from foothill._calls.backend import run, views_in
from foothill._error import error_for
from foothill.torch_npu import _device
from foothill.torch_npu._device import capture

_waiting: list[tuple[str, str, bool]] = []


def implement(
    library: torch.library.Library,
    name: str,
    function: Callable[..., Any],
    has_autograd: bool = True,
) -> None:
    """Makes the function the operator's kernel on the device, whenever that is installed."""
    library.impl(name, function, "PrivateUse2")
    _waiting.append((library.ns, name, has_autograd))
    register()


def register() -> None:
    while _waiting and _device.is_installed:
        _device.native().plan_calls(*_waiting.pop())


def submit(operator: str, arguments: tuple[object, ...]) -> None:
    """A library call on the device's memory. A capture records it, and a plan may repeat it."""
    is_recorded = capture.state.tasks is not None
    if _core.get_check():  # It has to be told of the memory for each run.
        abandon()
        if is_recorded:
            return capture.record_python(lambda: run(operator, *arguments))
        return run(operator, *arguments)
    views = views_in(arguments) if is_recorded else ()
    owners = [each.owner for each in views if isinstance(each.owner, Tensor)]
    status, message = _device.native().submit(_core.new_runnable(operator, arguments), owners)
    if status != 0:
        raise error_for(status, message)


def abandon() -> None:
    """For what the device cannot see an operator's function do. It will then run in every call."""
    if _device.is_installed and not torch.compiler.is_compiling():
        _device.native().abandon_trace()


def warn(message: str) -> None:
    """In the name of the operator's caller."""
    abandon()
    warnings.warn(message, stacklevel=3)
