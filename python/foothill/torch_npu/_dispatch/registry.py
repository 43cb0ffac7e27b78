"""Turns an annotated function into an operator of torch.ops.foothill, and of torch.ops.npu."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

from foothill._error import refusal
from foothill.torch_npu import _device
from foothill.torch_npu._compat import (
    arguments_of,
    call_below_autograd,
    has_tangents,
    is_watched,
    native_function_of,
    without_modes,
)
from foothill.torch_npu._device import plans
from foothill.torch_npu._dispatch.gradients import Formula, attach, mark_changed, tensors_in
from foothill.torch_npu._dispatch.signature import Signature

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class Entry:
    space: str | None
    """The vendor's namespace, unless it is a step of another operator."""
    name: str
    overload: str
    schema: str
    kernel: Callable[..., Any]
    signature: Signature | None
    """None for a function of other operators, which autograd and compilers look into."""
    op: Any = None
    """What a call goes to."""
    native: Any = None
    """The same without a frame of Python, which Dynamo cannot trace."""

    @property
    def formula(self) -> Formula | None:
        return getattr(self.kernel, "formula", None)

    def define_in(self, space: str) -> None:
        library = _library(space)
        name = f"{self.name}.{self.overload}".removesuffix(".default")
        library.define(name + self.schema, tags=[torch.Tag.pt2_compliant_tag])
        self.op = getattr(getattr(getattr(torch.ops, space), self.name), self.overload)
        self.native = native_function_of(self.op)
        plans.implement(library, name, self.kernel)
        if self.signature is None:
            library.impl(name, self.kernel, "CompositeImplicitAutograd")
            return
        # With a device, the kernel refuses a host tensor by name.
        library.impl(name, self.kernel, "CPU")
        library.impl(name, self.kernel, "CompositeExplicitAutograd")  # Where every tensor is None.
        torch.library.register_fake(self.op, self.kernel, lib=library)
        recording = functools.partial(self._record, self.op, self.signature)
        library.impl(name, recording, "Autograd", with_keyset=True)

    def _record(
        self, op: Any, signature: Signature, keys: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Every call that needs a gradient comes through here, so none can lose one in silence."""
        sources = []
        if torch.is_grad_enabled() or has_tangents():
            tensors = (each for value in (*args, *kwargs.values()) for each in tensors_in(value))
            sources = [each for each in tensors if each.requires_grad or has_tangents()]
        if not sources:
            return call_below_autograd(op, self.kernel, keys, args, kwargs)
        arguments = signature.defaults | signature.named(args, kwargs)
        for name in signature.in_place:
            mark_changed(self.name, arguments[name], sources)
        result = call_below_autograd(op, self.kernel, keys, args, kwargs)
        return attach(self.name, self.formula, arguments, result)


OPERATORS: list[Entry] = []


@functools.cache
def _library(space: str) -> torch.library.Library:
    return torch.library.Library(space, "FRAGMENT")


def known_as(name: str, schema: str | None = None) -> Callable[[Function], Function]:
    """Goes below the other decorators, for a namespace, overload or schema of the vendor's."""

    def label(function: Function) -> Function:
        vars(function)["vendor_form"] = name, schema
        return function

    return label


def with_gradient(formula: Formula) -> Callable[[Function], Function]:
    """Goes below `@operator`. Without it, backward through the operator raises."""

    def label(function: Function) -> Function:
        vars(function)["formula"] = formula
        return function

    return label


def _refusing_none(kernel: Callable[..., Any], name: str, schema: str) -> Callable[..., Any]:
    """The dispatcher refuses every other wrong type, but lets None pass for any tensor."""
    arguments = arguments_of(name + schema)
    names = [each.name for each in arguments]
    required = {each.name for each in arguments if str(each.type) == "Tensor"}

    @functools.wraps(kernel)
    def checked(*args: Any, **kwargs: Any) -> Any:
        for argument, value in (*zip(names, args, strict=False), *kwargs.items()):
            if value is None and argument in required:
                raise refusal(f"{name}: {argument} is None; it must be a tensor")
        return kernel(*args, **kwargs)

    return checked


def _define(
    function: Callable[Parameters, Result], signature: Signature | None
) -> Callable[Parameters, Result]:
    vendor_form = getattr(function, "vendor_form", None)
    full_name, schema = vendor_form or (f"npu::{function.__name__.lstrip('_')}", None)
    space, _, name = full_name.partition("::")
    name, _, overload = name.partition(".")
    schema = schema or Signature(function).schema
    kernel = _refusing_none(function, name, schema)
    entry = Entry(space, name, overload or "default", schema, kernel, signature)
    entry.define_in("foothill")
    OPERATORS.append(entry)

    @functools.wraps(function)
    def dispatch(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        return entry.op(*args, **kwargs)

    return dispatch


def operator(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """The function serves real and fake tensors alike."""
    signature = Signature(function)
    kernel = _counting_versions(function, signature) if signature.in_place else function
    dispatch = _define(kernel, signature)
    entry = OPERATORS[-1]

    @functools.wraps(function)
    def shortcut(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if _device.is_installed and not is_dynamo_compiling():
            return entry.native(*args, **kwargs)  # type: ignore[no-any-return]
        # Without plans, the dispatcher costs more than a small operator and would add nothing.
        if not is_watched():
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
    passing_on = with_gradient(lambda gradients: {"self": gradients[0]})(function)
    return _define(passing_on, Signature(function))


def composite_operator(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For a function of other operators."""
    return _define(function, None)


def name_overloads(functions: dict[str, Any]) -> None:
    """The vendor's functions are operators, so code reads `.default` from them."""
    for entry in OPERATORS:
        if entry.space is not None and entry.name in functions:
            setattr(functions[entry.name], entry.overload, entry.op)
