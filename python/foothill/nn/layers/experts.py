"""What stands in for transformers' stacked experts: all of them packed, or one at a time."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from foothill.nn.layers._arrays import to_tensor
from foothill.nn.layers.expert_layout import FloatLayer, Layout
from foothill.nn.layers.linear import QuantizedLinear
from foothill.nn.layers.routing import sort_by_expert, sum_of_experts
from foothill.nn.layers.stack import stack_of

Members = Callable[[int], Sequence[torch.nn.Module]]
"""Makes an expert's gate, up and down layers."""


def sharing_copy(module: Any) -> Any:
    """Its modules are new, and its tensors and configs are the same."""
    configs = (vars(each).get("config") for each in module.modules())
    shared = {
        id(each): each
        for each in (*module.parameters(), *module.buffers(), *configs)
        if each is not None
    }
    return copy.deepcopy(module, shared)


def float_linear(layer: FloatLayer, dtype: torch.dtype) -> torch.nn.Linear:
    weight, bias = (
        each if each is None else to_tensor(each).to(dtype, copy=True) for each in layer
    )
    assert weight is not None
    linear = torch.nn.Linear(weight.shape[1], len(weight), bias is not None, device="meta")
    linear.weight = torch.nn.Parameter(weight)
    if bias is not None:
        linear.bias = torch.nn.Parameter(bias)
    return linear


class Routing(NamedTuple):
    x: Tensor
    experts: Tensor
    weights: Tensor
    """Both [tokens, choices]."""
    places: Tensor | None = None
    """For unrouted experts: which of the given rows are not zero, and so in x."""

    def restored(self, y: Tensor) -> Tensor:
        if self.places is None:
            return y
        return y.new_zeros(len(self.places), y.shape[1]).masked_scatter_(self.places[:, None], y)


class _Routed(torch.nn.Module):
    def __init__(self, original: Any) -> None:
        super().__init__()
        self.layout, self.num_experts = Layout.of(original), len(original.down_proj)
        self.activation = sharing_copy(original)  # Each model has its own.
        for part in self.layout.parts:
            delattr(self.activation, part)

    def activated(self, gate: Tensor, up: Tensor) -> Tensor:
        if not self.layout.is_routed:
            product: Tensor = self.activation.act_fn(gate) * up
            return product
        both = torch.stack([gate, up], 2 if self.layout.is_interleaved else 1).flatten(1)
        hidden: Tensor = self.activation._apply_gate(both)
        return hidden

    def routing(self, *args: Tensor, **kwargs: Tensor) -> Routing:
        """Takes the arguments of the original's forward."""
        if kwargs:
            args = inspect.signature(self.activation.forward).bind(*args, **kwargs).args
        x, *choices = args
        x = x.reshape(-1, self.layout.hidden)
        if self.layout.is_routed:
            experts, weights = (each.reshape(len(x), choices[0].shape[-1]) for each in choices)
            return Routing(x, experts, weights)
        places = x.any(1)
        experts = places.nonzero() // (len(x) // self.layout.count)
        return Routing(x[places], experts, x.new_ones(experts.shape), places)


class QuantizedExperts(_Routed):
    """Three grouped matmuls, on the tokens sorted by expert."""

    def __init__(self, original: torch.nn.Module, members: Members) -> None:
        super().__init__(original)
        layers = zip(*map(members, range(self.layout.count)), strict=True)
        self.gate_proj, self.up_proj, self.down_proj = map(stack_of, layers)

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Tensor:
        routing = self.routing(*args, **kwargs)
        rows, index, counts = sort_by_expert(routing.x, routing.experts.int(), self.layout.count)
        hidden = self.activated(self.gate_proj(rows, counts), self.up_proj(rows, counts))
        return routing.restored(
            sum_of_experts(self.down_proj(hidden, counts), index, routing.weights)
        )


class Expert(torch.nn.Module):
    def __init__(
        self, layers: Sequence[torch.nn.Module], activated: Callable[[Tensor, Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = layers
        self._activated = activated

    def forward(self, x: Tensor) -> Tensor:
        def product(layer: torch.nn.Module, rows: Tensor) -> Any:
            if isinstance(layer, QuantizedLinear):  # With the roundings of QuantizedExperts.
                return stack_of([layer])(rows, torch.tensor([len(rows)]))
            return layer(rows)

        y: Tensor = product(
            self.down_proj, self._activated(product(self.gate_proj, x), product(self.up_proj, x))
        )
        return y


class StreamedExperts(_Routed):
    """Holds no weights. It loads each expert in turn, for the tokens of many calls at once.

    Sorting would hold a copy of every token for each of its choices, so it picks one expert's out.
    """

    def __init__(self, original: torch.nn.Module, members: Members) -> None:
        super().__init__(original)
        self.members = members
        self.stand_in: Callable[[Routing], Tensor] | None = None
        """Answers a call in its place."""
        self.observer: Callable[[int, Expert, Tensor], None] | None = None
        """Gets each expert, with its rows, when it is no longer needed."""

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Tensor:
        routing = self.routing(*args, **kwargs)
        return routing.restored(self.stand_in(routing) if self.stand_in else self.run([routing])[0])

    def run(self, routings: list[Routing]) -> list[Tensor]:
        totals = [torch.zeros_like(each.x, dtype=torch.float32) for each in routings]
        for number in range(self.layout.count):
            chosen = [(each.experts == number).nonzero(as_tuple=True) for each in routings]
            rows = torch.cat([each.x[own[0]] for each, own in zip(routings, chosen, strict=True)])
            if len(rows) == 0 and not self.observer:
                continue
            expert = Expert(self.members(number), self.activated)
            results = expert(rows).float().split([len(own[0]) for own in chosen])
            for each, own, total, y in zip(routings, chosen, totals, results, strict=True):
                total.index_add_(0, own[0], y * each.weights[own][:, None].float())
            if self.observer:
                self.observer(number, expert, rows)
        return [total.to(routings[0].x.dtype) for total in totals]
