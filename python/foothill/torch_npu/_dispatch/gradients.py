"""Autograd for every operator: a gradient comes from the operator's formula, or backward raises."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from foothill._error import lacking
from foothill.torch_npu._compat import SingleLevelFunction

Gradients = Mapping[str, Tensor | None]
Formula = Callable[..., Gradients]
"""Returns gradients by the name of the argument, with None for one that is zero.

Its first parameter gets a gradient for each floating result. The others name the arguments of the
operator that it needs, or its `results`; only those are kept for backward. A formula may have
an attribute `tangent`, for forward mode. That gets the tangents by name first, and returns one.
"""


def _refuse(gradient: Tensor, name: str) -> Tensor:
    raise lacking(f"the gradient of {name}")


# An operator, since a compiler traces backward even for a call that is never differentiated.
_LIBRARY = torch.library.Library("foothill", "FRAGMENT")
_LIBRARY.define("missing_gradient(Tensor gradient, str name) -> Tensor")
_LIBRARY.impl("missing_gradient", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake(
    "foothill::missing_gradient",
    lambda gradient, name: gradient.new_empty((), dtype=torch.float32),
    lib=_LIBRARY,
)


def tensors_in(value: object) -> list[Tensor]:
    members = value if isinstance(value, list | tuple) else [value]
    return [each for each in members if isinstance(each, Tensor)]


def mark_changed(name: str, target: Tensor, sources: Sequence[Tensor]) -> Tensor:
    """Backward raises from now on where it reaches `target`, which the operator writes."""
    if _is_continuous(target):
        _Changed.connect(name, target, *sources)
    return target


def attach(name: str, formula: Formula | None, arguments: dict[str, Any], result: Any) -> Any:
    """`result`, which was computed without autograd, with a history that leads to the arguments."""
    results = [each.detach() for each in tensors_in(result)]
    if not any(_is_continuous(each) for each in results):
        return result
    sources = [(key, each) for key, value in arguments.items() for each in tensors_in(value)]
    available = arguments | {"results": results}
    needed = _needs_of(formula) if formula else []
    kept = arguments if needed is None else {key: available[key] for key in needed}
    call = name, formula, dict(kept), sources, results
    connected = _Computed.connect(call, *(each for _, each in sources))
    return connected[0] if isinstance(result, Tensor) else type(result)(connected)


@functools.cache
def _needs_of(formula: Formula) -> list[str] | None:
    """None for one with `**arguments`, which gets them all."""
    specification = inspect.getfullargspec(formula)
    return None if specification.varkw else specification.args[1:]


def _is_continuous(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _missing(name: str, gradient: Tensor, shape: torch.Size) -> Tensor:
    refusal: Tensor = torch.ops.foothill.missing_gradient(gradient.detach(), name)
    return refusal.expand(shape)


class _Changed(SingleLevelFunction):
    @staticmethod
    def forward(context: Any, name: str, target: Tensor, *sources: Tensor) -> Tensor:
        context.operator, context.shapes = name, [each.shape for each in (target, *sources)]
        context.mark_dirty(target)
        return target

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        needs = zip(context.shapes, context.needs_input_grad[1:], strict=True)
        return None, *(
            _missing(context.operator, gradient, shape) if is_needed else None
            for shape, is_needed in needs
        )


class _Computed(SingleLevelFunction):
    @staticmethod
    def forward(context: Any, call: tuple[Any, ...], *_: Tensor) -> tuple[Tensor, ...]:
        context.operator, context.formula, needed, sources, results = call
        context.sources = [(key, each.shape) for key, each in sources]
        context.floating = [_is_continuous(each) for each in results]
        kept = needed.pop("results", [])
        saved = {key: value for key, value in needed.items() if isinstance(value, Tensor)}
        context.saved_names = list(saved)
        context.options = {key: value for key, value in needed.items() if key not in saved}
        context.save_for_backward(*saved.values(), *kept)
        context.save_for_forward(*saved.values())
        return tuple(results)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Tensor) -> tuple[Tensor]:
        if not hasattr(context.formula, "tangent"):
            raise lacking(f"the jvp of {context.operator}")
        needed = dict(zip(context.saved_names, context.saved_tensors, strict=True))
        named = {key: each for (key, _), each in zip(context.sources, tangents, strict=True)}
        return (context.formula.tangent(named, **needed, **context.options),)

    @staticmethod
    def backward(context: Any, *of_results: Tensor) -> tuple[Tensor | None, ...]:
        given = [each for each, kept in zip(of_results, context.floating, strict=True) if kept]
        saved, count = context.saved_tensors, len(context.saved_names)
        needed = dict(zip(context.saved_names, saved, strict=False), **context.options)
        needed |= {"results": saved[count:]} if saved[count:] else {}
        known = context.formula(given, **needed) if context.formula else {}

        def gradient_of(key: str, shape: torch.Size) -> Tensor | None:
            return known[key] if key in known else _missing(context.operator, given[0], shape)

        needs = zip(context.sources, context.needs_input_grad[1:], strict=True)
        return None, *(gradient_of(*source) if is_needed else None for source, is_needed in needs)
