"""Turns an annotated function into an operator of torch.ops.foothill."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from foothill.torch_npu.dtypes import SCALAR_TYPES, DType

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

LIBRARY = torch.library.Library("foothill", "DEF")
NAMES: list[str] = []

_STRIDED = torch.strided
_PLAIN_TYPES = {Tensor, torch.nn.Parameter, torch.dtype, bool, int, float, str, list, type(None)}
_SCHEMA_TYPES: dict[object, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    tuple[Tensor, Tensor]: "(Tensor, Tensor)",
    tuple[Tensor, Tensor, Tensor]: "(Tensor, Tensor, Tensor)",
    bool: "bool",
    int: "int",
    int | None: "int?",
    list[int] | None: "int[]?",
    DType: "int",
    DType | None: "int?",
    float: "float",
    str: "str",
}


def _schema_of(function: Callable[..., object]) -> str:
    # torch.library.infer_schema refuses keyword-only tensors, which the vendor's signatures have.
    signature = inspect.signature(function)
    words: list[str] = []
    for name, parameter in signature.parameters.items():
        if parameter.kind == parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        words.append(f"{_SCHEMA_TYPES[parameter.annotation]} {name}")
        if parameter.default is not parameter.empty:
            words[-1] += f"={SCALAR_TYPES.get(parameter.default, parameter.default)!r}"
    return f"({', '.join(words)}) -> {_SCHEMA_TYPES[signature.return_annotation]}"


def _define(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    name = function.__name__.lstrip("_")
    LIBRARY.define(name + _schema_of(function), tags=[torch.Tag.pt2_compliant_tag])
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
    dispatch = _register(function)
    LIBRARY.impl(NAMES[-1], torch.library.fallthrough_kernel, "Autograd")

    # The dispatcher costs more than a small operator, so skip it where it would add nothing.
    @functools.wraps(function)
    def shortcut(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if _is_plain_call((*args, *kwargs.values())):
            try:
                return function(*args, **kwargs)
            except (AttributeError, TypeError):
                pass  # The dispatcher names the argument whose type is wrong.
        return dispatch(*args, **kwargs)

    return shortcut


def _is_plain_call(arguments: tuple[object, ...]) -> bool:
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd._profiler_enabled()
    ):
        return False
    for argument in arguments:
        if type(argument) not in _PLAIN_TYPES:
            return False
        if isinstance(argument, Tensor) and (argument.is_neg() or argument.layout is not _STRIDED):
            return False
    return True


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
