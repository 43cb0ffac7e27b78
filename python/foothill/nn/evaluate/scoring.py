"""What quantizing costs a language model's predictions, one decoder layer at a time."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from foothill.nn.layers.experts import QuantizedExperts, StreamedExperts
from foothill.nn.layers.linear import QuantizedLinear
from foothill.nn.layers.rounding import Fp8Inputs
from foothill.nn.models.layerwise import Layered, Run, Stepper, hidden_of
from foothill.nn.models.progress import Progress, silently

# So that memory does not grow with the text.
_WINDOWS_AT_ONCE = 32
_ROWS_AT_ONCE = 32
WHOLE_LAYER = "whole"
# Rounding never costs this much, and values in unrelated bases differ by 141%.
_ERROR_OF_ANOTHER_BASIS = 0.7


@dataclass
class Accuracy:
    """Sums over predicted tokens."""

    tokens: int = 0
    loss: float = 0
    divergence: float = 0
    agreements: int = 0
    layer_errors: dict[str, float] = field(default_factory=dict)
    is_rotated: bool = False
    """Whether the hidden states are in another basis than the reference's, so none compare."""

    @property
    def perplexity(self) -> float:
        mean = self.loss / self.tokens
        return math.inf if mean > 700 else math.exp(mean)

    def add(
        self, window: Tensor, logits: Tensor, reference: Tensor, is_scored: Tensor | None = None
    ) -> None:
        places = torch.arange(len(window) - 1)
        for rows in (places if is_scored is None else places[is_scored[1:]]).split(_ROWS_AT_ONCE):
            targets, pair = window[rows + 1, None], (logits[rows], reference[rows])
            own, exact = (each.float().log_softmax(-1) for each in pair)
            odds = exact.exp()
            # A token that both models rule out adds nothing.
            terms = torch.where(odds > 0, odds * (exact - own), 0)
            self.tokens += len(targets)
            self.loss -= own.gather(1, targets).double().sum().item()
            self.divergence += terms.sum(-1).double().sum().item()
            self.agreements += int((own.argmax(-1) == exact.argmax(-1)).sum())


@torch.no_grad()
def measure_accuracy(
    models: Mapping[str, Layered],
    windows: list[Tensor],
    is_smoothed: Callable[[str], bool],
    progress: Progress = silently,
) -> list[Accuracy]:
    """Each window is read from an empty context. The first model is the reference."""
    versions = [_Version(name, source, is_smoothed(name)) for name, source in models.items()]
    reference, depth = versions[0], len(versions[0].source.blocks)
    if any(len(each.source.blocks) != depth for each in versions):
        raise ValueError("the float model has another number of layers")
    batches = range(0, len(windows), _WINDOWS_AT_ONCE)
    steps = [(first, number) for first in batches for number in range(depth + 1)]
    for first, number in progress(steps, "predicting", "layers"):
        for each in versions if number == 0 else ():
            each.start(windows[first : first + _WINDOWS_AT_ONCE])
        if number < depth:
            _advance(versions, number, compares=first == 0)
            continue
        for index, run in enumerate(reference.runs):
            with _compared_outside_blocks(versions if first + index == 0 else versions[:1]):
                exact = reference.logits_of(index, first)
            for each in versions:
                each.total.add(
                    run.tokens, exact if each is reference else each.logits_of(index, first), exact
                )
    return [each.total for each in versions]


class _Version:
    def __init__(self, name: str, source: Layered, is_smoothed: bool) -> None:
        self.name, self.source, self.is_smoothed = name, source, is_smoothed
        self.stepper, self.total = Stepper(source), Accuracy()

    def start(self, windows: list[Tensor]) -> None:
        self.runs = [Run(window) for window in windows]
        self._culprits: dict[int, str] = {}

    def advance(self, block: torch.nn.Module, name: str) -> None:
        self.stepper.prepare(block, self.runs)
        for index, run in enumerate(self.runs):
            before = Run(run.tokens, run.done, run.output, run.prepared)
            self.stepper.step(block, run)
            if index not in self._culprits and not hidden_of(run.output).isfinite().all():
                self._culprits[index] = _first_overflow(
                    block, name, partial(self.stepper.step, block, before)
                )

    def logits_of(self, index: int, first: int) -> Tensor:
        logits, model = self.stepper.logits_of(self.runs[index]), self.source.model
        if not logits[:-1].amax(1).isfinite().all():
            culprit = self._culprits.get(index) or _first_overflow(
                model, "", partial(self.stepper.logits_of, self.runs[index]), self.source.blocks
            )
            advice = "" if model.dtype == torch.float32 else "; try --dtype float32"
            raise ValueError(
                f"the {self.name} model predicts NaN in window {first + index + 1}; the first "
                f"values that are not finite come from {culprit}{advice}"
            )
        return logits


def _advance(versions: list[_Version], number: int, compares: bool) -> None:
    reference, *others = versions
    name = reference.source.blocks[number]
    exact = reference.source.block(name)
    call = reference.stepper.call_of(reference.runs[0])
    reference.advance(exact, name)
    for each in others:
        if compares and number == 0:
            embedded = each.stepper.call_of(each.runs[0]).hidden
            each.total.is_rotated = _error_of(embedded, call.hidden) > _ERROR_OF_ANOTHER_BASIS
        block = each.source.block(each.source.blocks[number])
        each.advance(block, name)
        if compares and not each.total.is_rotated:
            errors: dict[str, float] = {}
            if not each.is_smoothed:
                with _comparing(exact, block, name, errors):
                    call.on(exact)
            if each.is_smoothed or max(errors.values(), default=0) > _ERROR_OF_ANOTHER_BASIS:
                # Its layers' inputs are rescaled or rotated, so only what the whole adds compares.
                own, wanted = hidden_of(call.on(block)), hidden_of(reference.runs[0].output)
                errors = {
                    f"{name}.{WHOLE_LAYER}": _error_of(own - call.hidden, wanted - call.hidden)
                }
            each.total.layer_errors |= errors
        del block


@contextmanager
def _compared_outside_blocks(versions: list[_Version]) -> Iterator[None]:
    with ExitStack() as stack:
        for each in versions[1:]:
            if not (each.is_smoothed or each.total.is_rotated):
                stack.enter_context(
                    _comparing(
                        versions[0].source.model, each.source.model, "", each.total.layer_errors
                    )
                )
        yield


@contextmanager
def _comparing(
    exact: torch.nn.Module, rounded: torch.nn.Module, prefix: str, errors: dict[str, float]
) -> Iterator[None]:
    """Notes each quantized layer's error on the float model's own inputs."""
    floats = dict(exact.named_modules(prefix=prefix))

    def compare(name: str, layer: Any, _: object, args: Any, kwargs: Any, output: Tensor) -> None:
        errors[name] = _error_of(hidden_of(layer(*args, **kwargs)), hidden_of(output))

    with ExitStack() as hooks:
        for name, layer in rounded.named_modules(prefix=prefix):
            if (
                isinstance(layer, QuantizedLinear | Fp8Inputs | QuantizedExperts | StreamedExperts)
                or hasattr(layer, "rounding")
            ) and name in floats:
                hooks.enter_context(
                    floats[name].register_forward_hook(
                        partial(compare, name, layer), with_kwargs=True
                    )
                )
        yield


def _error_of(found: Tensor, exact: Tensor) -> float:
    """A mean over tokens, since one token's huge activations would otherwise hide the rest."""
    sizes, misses = exact.float().norm(dim=-1), (found.float() - exact.float()).norm(dim=-1)
    return float((misses / sizes)[sizes > 0].mean().nan_to_num(0, torch.inf))


def _first_overflow(
    root: torch.nn.Module, prefix: str, work: Callable[[], object], but: list[str] | None = None
) -> str:
    culprits: list[str] = []

    def inspect(name: str, module: torch.nn.Module, inputs: object, output: object) -> None:
        values = output[0] if isinstance(output, tuple) and output else output
        if not culprits and isinstance(values, Tensor) and not values.isfinite().all():
            culprits.append(name)

    with ExitStack() as hooks:
        for name, module in root.named_modules(prefix=prefix):
            if name and name not in (but or ()):
                hooks.enter_context(module.register_forward_hook(partial(inspect, name)))
        work()
    return culprits[0] if culprits else "the logits"
