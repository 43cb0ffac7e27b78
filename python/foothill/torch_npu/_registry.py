"""Turns an annotated function into an operator of torch.ops.foothill."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from foothill.torch_npu._compat import is_watched, without_modes
from foothill.torch_npu._signature import Signature

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

LIBRARY = torch.library.Library("foothill", "DEF")
NAMES: list[str] = []


def _define(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    name = function.__name__.lstrip("_")
    LIBRARY.define(name + Signature(function).schema, tags=[torch.Tag.pt2_compliant_tag])
    NAMES.append(name)
    overload = getattr(torch.ops.foothill, name).default

    @functools.wraps(function)
    def dispatch(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        return overload(*args, **kwargs)

    return dispatch


def _register(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    dispatch = _define(function)
    LIBRARY.impl(NAMES[-1], function, "CPU")
    torch.library.register_fake(f"foothill::{NAMES[-1]}", function, lib=LIBRARY)
    return dispatch


def operator(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """The function serves real and fake tensors alike. Its results have no gradient."""
    signature = Signature(function)
    kernel = _counting_versions(function, signature) if signature.in_place else function
    dispatch = _register(kernel)
    LIBRARY.impl(NAMES[-1], torch.library.fallthrough_kernel, "Autograd")

    # The dispatcher costs more than a small operator, so skip it where it would add nothing.
    @functools.wraps(function)
    def shortcut(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if not is_watched():
            with without_modes():
                if signature.takes_as_is(args, kwargs):
                    return kernel(*args, **kwargs)
        return dispatch(*args, **kwargs)

    return shortcut


def inner_operator(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A step of another operator, which the vendor does not have."""
    registered = operator(function)
    NAMES.pop()
    return registered


def _counting_versions(
    function: Callable[Parameters, Result], signature: Signature
) -> Callable[Parameters, Result]:
    """So that autograd refuses to use a tensor that it saved before the change."""

    @functools.wraps(function)
    def kernel(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        result = function(*args, **kwargs)
        given: dict[str, Any] = signature.named(args, kwargs)
        torch.autograd.graph.increment_version([given[name] for name in signature.in_place])
        return result

    return kernel


def cast_operator(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """The same, but the gradient passes through to the first argument."""
    dispatch = _register(function)

    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, *[None] * (len(context.needs_input_grad) - 1)

    torch.library.register_autograd(f"foothill::{NAMES[-1]}", backward, lib=LIBRARY)
    return dispatch


def composite_operator(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For a function of torch's own operators."""
    dispatch = _define(function)
    LIBRARY.impl(NAMES[-1], function, "CompositeImplicitAutograd")
    return dispatch
