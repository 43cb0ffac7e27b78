"""The quantized modules' arithmetic, as operators of torch.ops.foothill that tracers can see."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from foothill import _calls
from foothill._calls.backend import Backend
from foothill._calls.view import Type, View
from foothill._error import refusal
from foothill.schemes import scheme_named
from foothill.schemes.scheme import EXTRAS, FusingScheme, GroupingScheme, Scheme, Sizes, Views
from foothill.settings import _chip_rules
from foothill.torch_npu._backends import TYPES, Torch, tensor_of
from foothill.torch_npu._compat import call_below_autograd, has_tangents
from foothill.torch_npu._device import plans
from foothill.torch_npu._dispatch.gradients import attach

Operands = Sequence[Tensor | None]
"""For each layer its scheme's packed tensors, then the operator's extras."""

_LIBRARY = torch.library.Library("foothill", "FRAGMENT")
_SCHEMA = (
    "(Tensor x, Tensor?[] operands, str scheme, int out_features, int group_size, ScalarType half)"
    " -> Tensor"
)


class Options(NamedTuple):
    scheme: str
    out_features: int
    group_size: int
    half: torch.dtype
    """What inputs of other float types are rounded to; the result has the input's type."""


Arithmetic = Callable[[Scheme, Backend, View, list[Views], Sizes], View]


class Operator:
    def __init__(self, name: str, arithmetic: Arithmetic, extras: tuple[str, ...] = EXTRAS) -> None:
        self._arithmetic, self._extras = arithmetic, extras
        _LIBRARY.define(name + _SCHEMA, tags=[torch.Tag.pt2_compliant_tag])
        _LIBRARY.impl(name, self._kernel, "CPU")
        plans.implement(_LIBRARY, name, self._kernel)
        torch.library.register_fake(f"foothill::{name}", _empty_result, lib=_LIBRARY)
        _LIBRARY.impl(name, self._record, "Autograd", with_keyset=True)
        self.registered = getattr(torch.ops.foothill, name).default

    def _record(self, keys: Any, x: Tensor, operands: Operands, *options: Any) -> Any:
        """With a history whose backward raises, rather than drop this path's gradient."""
        y = call_below_autograd(self.registered, self._kernel, keys, (x, operands, *options), {})
        if not (needs_gradient(x, operands) or has_tangents()):
            return y
        return attach("a quantized layer", None, {"x": x, "operands": operands}, y)

    def _kernel(self, x: Tensor, operands: Operands, *options: Any) -> Tensor:
        return self.run(Torch(x.device), x, operands, Options(*options))

    @_chip_rules(False)
    def run(self, backend: Torch, x: Tensor, operands: Operands, options: Options) -> Tensor:
        if x.numel() == 0:
            return _empty_result(x, operands, *options)
        scheme, k = scheme_named(options.scheme), x.shape[-1]
        names = (*scheme.packed, *self._extras)
        layers = [
            {
                name: backend.view(name, tensor)
                for name, tensor in zip(names, operands[first : first + len(names)], strict=True)
                if tensor is not None
            }
            for first in range(0, len(operands), len(names))
        ]
        for layer in layers:
            _require_parts(scheme, layer)
        rows = backend.view("x", x.contiguous())._replace(shape=(x.numel() // k, k), strides=(k, 1))
        is_half = rows.type in (Type.bfloat16, Type.float16)
        source = rows if is_half else _calls.cast(backend, rows, TYPES[options.half])
        sizes = Sizes(options.out_features, k, options.group_size)
        y = _calls.as_type(
            backend, self._arithmetic(scheme, backend, source, layers, sizes), rows.type
        )
        if y.size(-1) != sizes.n:
            raise refusal(f"the weight has {y.size(-1)} outputs; the layer has {sizes.n}")
        return tensor_of(y).view(*x.shape[:-1], sizes.n)


def needs_gradient(x: Tensor, operands: Operands) -> bool:
    if torch.is_grad_enabled():
        for each in x, *operands:
            if each is not None and each.requires_grad:
                return True
    return False


def _require_parts(scheme: Scheme, layer: Views) -> None:
    for name in scheme.packed:
        if name not in layer and name != "offset":
            raise refusal(f"{name} is None; a {scheme.name} layer needs it")
    for name in layer.keys() & set(EXTRAS).difference(scheme.applies):
        raise refusal(f"{name} is given; it must be None, as {scheme.name} leaves it to the caller")


def _empty_result(
    x: Tensor, operands: Operands, scheme: str, out_features: int, *_: object
) -> Tensor:
    return x.new_empty((*x.shape[:-1], out_features))


def _linear(scheme: Scheme, backend: Backend, x: View, layers: list[Views], sizes: Sizes) -> View:
    (layer,) = layers
    return scheme.multiply(backend, x, layer, sizes)


def _feed_forward(
    scheme: Scheme, backend: Backend, x: View, layers: list[Views], sizes: Sizes
) -> View:
    if not isinstance(scheme, FusingScheme) or any("mul_scale" in layer for layer in layers):
        raise refusal(f"these {scheme.name} layers cannot be fused")
    return scheme.feed_forward(backend, x, *layers)


def _grouped(scheme: Scheme, backend: Backend, x: View, layers: list[Views], sizes: Sizes) -> View:
    (stack,) = layers
    if not isinstance(scheme, GroupingScheme) or "counts" not in stack:
        raise refusal(f"these {scheme.name} experts cannot be grouped")
    return scheme.multiply_experts(backend, x, stack, stack["counts"], sizes)


GROUPED = Operator("quantized_grouped_linear", _grouped, ("counts",))
LINEAR = Operator("quantized_linear", _linear)
FEED_FORWARD = Operator("quantized_feed_forward", _feed_forward)
