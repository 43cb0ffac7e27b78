"""Turns an annotated function into an operator of torch.ops.foothill, and of torch.ops.npu."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from foothill.torch_npu import _device
from foothill.torch_npu._compat import is_watched, without_modes
from foothill.torch_npu._signature import Signature

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


class Gradient(Enum):
    NONE = auto()
    PASSED_ON = auto()
    OF_ITS_PARTS = auto()


@dataclass
class Entry:
    space: str | None
    """The vendor's namespace, unless it is a step of another operator."""
    name: str
    overload: str
    schema: str
    kernel: Callable[..., Any]
    gradient: Gradient
    op: Any = None
    """What a call goes to."""

    def define_in(self, space: str) -> None:
        library = _library(space)
        name = f"{self.name}.{self.overload}".removesuffix(".default")
        library.define(name + self.schema, tags=[torch.Tag.pt2_compliant_tag])
        self.op = getattr(getattr(getattr(torch.ops, space), self.name), self.overload)
        if self.gradient is Gradient.OF_ITS_PARTS:
            library.impl(name, self.kernel, "CompositeImplicitAutograd")
            return
        # With a device, the kernel refuses a host tensor by name.
        for key in "CPU", "PrivateUse1":
            library.impl(name, self.kernel, key)
        torch.library.register_fake(self.op, self.kernel, lib=library)
        if self.gradient is Gradient.PASSED_ON:
            torch.library.register_autograd(self.op, _pass_on, lib=library)
            return
        library.impl(name, torch.library.fallthrough_kernel, "Autograd")
        if space == "npu":
            _device.native().forbid_backward(name)


OPERATORS: list[Entry] = []


@functools.cache
def _library(space: str) -> torch.library.Library:
    return torch.library.Library(space, "FRAGMENT")


def _pass_on(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return gradient, *[None] * (len(context.needs_input_grad) - 1)


def known_as(name: str, schema: str | None = None) -> Callable[[Function], Function]:
    """Goes below the other decorators, for a namespace, overload or schema of the vendor's."""

    def label(function: Function) -> Function:
        vars(function)["vendor_form"] = name, schema
        return function

    return label


def _define(
    function: Callable[Parameters, Result], gradient: Gradient
) -> Callable[Parameters, Result]:
    vendor_form = getattr(function, "vendor_form", None)
    full_name, schema = vendor_form or (f"npu::{function.__name__.lstrip('_')}", None)
    space, _, name = full_name.partition("::")
    name, _, overload = name.partition(".")
    schema = schema or Signature(function).schema
    entry = Entry(space, name, overload or "default", schema, function, gradient)
    entry.define_in("foothill")
    OPERATORS.append(entry)

    @functools.wraps(function)
    def dispatch(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        return entry.op(*args, **kwargs)

    return dispatch


def operator(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """The function serves real and fake tensors alike. Its results have no gradient."""
    signature = Signature(function)
    kernel = _counting_versions(function, signature) if signature.in_place else function
    dispatch = _define(kernel, Gradient.NONE)

    # The dispatcher costs more than a small operator, so skip it where it would add nothing.
    @functools.wraps(function)
    def shortcut(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if not (is_watched() or (_device.is_installed and torch.is_grad_enabled())):
            with without_modes():
                if signature.takes_as_is(args, kwargs):
                    return kernel(*args, **kwargs)
        return dispatch(*args, **kwargs)

    return shortcut


def inner_operator(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A step of another operator, which the vendor does not have."""
    registered = operator(function)
    OPERATORS[-1].space = None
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
    return _define(function, Gradient.PASSED_ON)


def composite_operator(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For a function of other operators."""
    return _define(function, Gradient.OF_ITS_PARTS)


def name_overloads(functions: dict[str, Any]) -> None:
    """The vendor's functions are operators, so code reads `.default` from them."""
    for entry in OPERATORS:
        if entry.space is not None and entry.name in functions:
            setattr(functions[entry.name], entry.overload, entry.op)
