"""Moves the size of some inputs into the weights that read them, and out of the layer before."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor

from foothill.nn.calibrate.inputs import Inputs
from foothill.nn.layers._arrays import to_array
from foothill.nn.models.selection import is_transposed, outputs_and_inputs

# An input's factor is its size to the first power, over its weights' size to the second.
_POWERS = (
    (0, 0),
    (0.3, 0),
    (0.3, 0.3),
    (0.5, 0.25),
    (0.5, 0.5),
    (0.7, 0.3),
    (0.75, 0.75),
    (1, 0.25),
)
_SAMPLE_OUTPUTS = 192
_WIDEST = 1 << 10

# What the search and GPTQ leave of the weights' squared error. The inputs' error stays whole.
_WEIGHTS_SHARE = 0.35

Trial = Callable[[Tensor, tuple[float, float]], tuple[torch.nn.Module, Tensor]]
"""For a weight and its inputs' range: a quantized layer, and the weight as that has it."""


class Fold(NamedTuple):
    source: str
    """The norm or linear layer that makes the inputs."""
    channels: Tensor
    """Its output for each input."""
    offset: int = 0
    """What a norm adds to its weight."""


def weight_of(layer: Any) -> Tensor:
    weight: Tensor = layer.weight.detach()
    return weight.T if is_transposed(layer) else weight


class FoldFinder:
    """Models wire their layers in many ways, so each fold is tried on the block itself."""

    def __init__(self) -> None:
        self._known: dict[object, Fold | None] = {}

    def find(
        self,
        block: torch.nn.Module,
        readers: list[str],
        sources: list[str],
        probe: Callable[[], Tensor],
    ) -> Fold | None:
        """`sources` are the linear layers that may change."""
        key = *readers, *sources, *((name, each.shape) for name, each in block.named_parameters())
        known = self._known.get(key)
        if known is None and key in self._known:
            return None
        expected = probe()
        for fold in [known] if known else _candidates(block, readers, sources):
            if _holds(block, readers, fold, probe, expected):
                return self._known.setdefault(key, fold)
        self._known.setdefault(key, None)
        return None


def _candidates(block: Any, readers: list[str], sources: list[str]) -> Iterator[Fold]:
    k = outputs_and_inputs(block.get_submodule(readers[0]))[1]
    for name, module in block.named_modules():
        weight = getattr(module, "weight", None)
        if isinstance(weight, torch.nn.Parameter) and weight.shape == (k,):
            yield from (
                Fold(name, torch.arange(k), offset)
                for offset in (0, 1)
                if _is_scaled_by(module, offset)
            )
    for name in sources:
        n = outputs_and_inputs(block.get_submodule(name))[0]
        head = getattr(block.get_submodule(name.rpartition(".")[0]), "head_dim", None) or n
        if name not in readers and k % n == 0 and n % head == 0:
            # Several query heads may share each head of values.
            yield Fold(name, torch.arange(n).view(-1, head).repeat_interleave(k // n, 0).flatten())


def _is_scaled_by(norm: Any, offset: int) -> bool:
    x = torch.linspace(-1, 2, len(norm.weight))[None, None]
    doubled = {"weight": 2 * (norm.weight + offset) - offset}
    if isinstance(getattr(norm, "bias", None), Tensor):
        doubled["bias"] = 2 * norm.bias
    try:
        return torch.allclose(torch.func.functional_call(norm, doubled, x), 2 * norm(x), 1e-4, 1e-6)
    except (TypeError, ValueError, RuntimeError):
        return False


def _holds(
    block: Any, readers: list[str], fold: Fold, probe: Callable[[], Tensor], expected: Tensor
) -> bool:
    """Powers of two round nothing, so a true fold changes no bit. The sign passes no activation."""
    factors = torch.tensor([4, -0.5, 1, 0.25, -2, 8, 0.5]).repeat(len(fold.channels))[
        : int(fold.channels.max()) + 1
    ]
    calls = []

    def divide(module: object, args: object, y: Tensor) -> Tensor:
        calls.append(y.shape[-1] == len(factors))
        return y / factors if calls[-1] else y

    with ExitStack() as hooks:
        hooks.enter_context(block.get_submodule(fold.source).register_forward_hook(divide))
        for name in readers:
            hooks.enter_context(
                block.get_submodule(name).register_forward_pre_hook(
                    lambda _, args: args[0] * factors[fold.channels]
                )
            )
        return torch.equal(probe(), expected) and calls == [True]


def best_factors(
    layers: list[Any], inputs: Inputs, fold: Fold, trial: Trial, by_peaks: bool
) -> Tensor:
    """For each of the source's outputs: those that give the least error on a sample."""
    weights = [weight_of(layer) for layer in layers]
    stride = max(sum(map(len, weights)) // _SAMPLE_OUTPUTS, 1)
    weight = torch.cat([each[::stride] for each in weights])
    weight = torch.cat([weight, weight.new_zeros(-len(weight) % 8, weight.shape[1])])
    exact = inputs.sample @ weight.T

    def pooled(squares: Tensor) -> Tensor:
        sizes = (
            torch.zeros(int(fold.channels.max()) + 1).index_add_(0, fold.channels, squares).sqrt()
        )
        typical = sizes.median().clamp(min=1e-30)
        return (sizes / typical).clamp(1 / 16, _WIDEST * 16)

    of_weights = pooled(sum((each.square().sum(0) for each in weights), torch.zeros(())))
    sizes = [inputs.products.diagonal(), *[inputs.most.maximum(-inputs.least).square()] * by_peaks]
    tried = [
        (pooled(each) ** a / of_weights**b).clamp(1 / _WIDEST, _WIDEST)
        for each in sizes
        for a, b in _POWERS
    ]

    def error_of(factors: Tensor) -> float:
        spread = factors[fold.channels]
        (layer, rounded), x = trial(weight * spread, inputs.range(spread)), inputs.sample / spread
        middle = x @ rounded.T
        error = (layer(x) - middle).square().sum() + _WEIGHTS_SHARE * (
            middle - exact
        ).square().sum()
        return float(error.nan_to_num(torch.inf))

    return min(tried, key=error_of)


def apply_fold(block: Any, inputs: Inputs, fold: Fold, factors: Tensor, dtype: torch.dtype) -> None:
    """Linear layers change in place. A norm gets new values, which `dtype` holds exactly."""
    source = block.get_submodule(fold.source)
    if source.weight.dim() == 1:
        gain = source.weight + fold.offset
        weight = (gain / factors - fold.offset).to(dtype).float()
        exact = gain / (weight + fold.offset)
        is_kept = (exact / factors - 1).abs() < 0.5
        factors = torch.where(is_kept, exact, 1)
        source.weight = torch.nn.Parameter(torch.where(is_kept, weight, source.weight))
    else:
        weight_of(source).div_(factors[:, None])
    if isinstance(getattr(source, "bias", None), Tensor):
        source.bias = torch.nn.Parameter((source.bias / factors).to(dtype).float())
    for name in inputs.layers:
        weight_of(block.get_submodule(name)).mul_(factors[fold.channels])
    inputs.divide(factors[fold.channels])


def floats_of(module: torch.nn.Module, dtype: torch.dtype) -> dict[str, Any]:
    return {name: to_array(each.to(dtype)) for name, each in module.named_parameters(recurse=False)}
