"""Takes many windows of tokens through a model one decoder layer at a time.

The model's own forward makes each layer's arguments. It is run anew for each step, with the
layers before answering from memory, and is stopped when it reaches the next one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from foothill.nn.layers.experts import Routing, StreamedExperts
from foothill.nn.models.selection import is_in_language_part


class NotLayeredError(ValueError):
    def __init__(self, *_: object) -> None:
        super().__init__(
            "the model passes values around its layers; taking "
            "them one at a time is not implemented"
        )


class Layered(Protocol):
    model: Any
    """Whose decoder layers need hold no weights."""
    blocks: list[str]
    """Their names."""

    def block(self, name: str) -> torch.nn.Module:
        """A new one that does, but for its experts, which are streamed."""


def decoder_layers(model: Any) -> list[str]:
    """The members of the largest list of modules in the language part."""
    is_own = is_in_language_part(model)
    sizes = {
        name: sum(each.numel() for each in module.parameters())
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.ModuleList) and is_own(name)
    }
    largest = max(sizes, key=sizes.__getitem__, default=None)
    return (
        []
        if largest is None
        else [f"{largest}.{n}" for n in range(len(model.get_submodule(largest)))]
    )


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def on(self, block: torch.nn.Module) -> Any:
        tables = [
            each for each in (*self.args, *self.kwargs.values()) if isinstance(each, Mapping | list)
        ]
        sizes = list(map(len, tables))
        output = block(*_mapped(Tensor.clone, self.args[:1]), *self.args[1:], **self.kwargs)
        if sizes != list(map(len, tables)):
            raise NotLayeredError
        return output

    @property
    def hidden(self) -> Tensor:
        return hidden_of(self.args or self.kwargs["hidden_states"])


@dataclass
class Run:
    tokens: Tensor
    done: int = 0
    """The layers that it has passed."""
    output: Any = None
    """Of the last of them."""
    prepared: dict[StreamedExperts, Tensor] | None = None
    """What the next layer's experts give."""


def hidden_of(output: Any) -> Tensor:
    hidden: Tensor = output[0] if isinstance(output, tuple | list) else output
    return hidden


class _Stop(BaseException):
    """No model's own handler should catch it."""


class Stepper:
    def __init__(self, source: Layered) -> None:
        self._model = source.model
        # RWKV's forward rescales its layers' weights in place, and these are not the ones that run.
        rescales = getattr(source.model.config, "rescale_every", 0)
        if rescales and source.blocks:
            raise NotLayeredError
        self._blocks = [source.model.get_submodule(name) for name in source.blocks]

    def call_of(self, run: Run) -> Call:
        """What the next layer gets."""
        try:
            self._forward(run)
        except _Stop as stop:
            call: Call = stop.args[0]
            _require_no_new_nan(call.hidden, run)
            return call
        raise NotLayeredError

    def logits_of(self, run: Run) -> Tensor:
        """After the last layer."""
        logits: Tensor = self._forward(run).logits[0]
        _require_no_new_nan(logits, run)
        return logits

    def prepare(self, block: torch.nn.Module, runs: Sequence[Run]) -> None:
        """Goes as far as the experts and through them, so that each is loaded once for all runs."""
        for run in runs:
            run.prepared = {}
        for experts in streamed_in(block):
            routings = [self._routing_of(block, experts, run) for run in runs]
            for run, result in zip(runs, experts.run(routings), strict=True):
                run.prepared = (run.prepared or {}) | {experts: result}

    def step(self, block: torch.nn.Module, run: Run) -> None:
        if run.prepared is None:
            self.prepare(block, [run])
        with _answering(block, run):
            run.output = self.call_of(run).on(block)
        run.done, run.prepared = run.done + 1, None

    def advance(self, block: torch.nn.Module, runs: Sequence[Run]) -> None:
        self.prepare(block, runs)
        for run in runs:
            self.step(block, run)

    def _routing_of(self, block: torch.nn.Module, experts: StreamedExperts, run: Run) -> Routing:
        try:
            with _answering(block, run):
                self.call_of(run).on(block)
        except _Stop as stop:
            if stop.args[0] is experts:
                routing: Routing = stop.args[1]
                return routing
        raise NotLayeredError

    def _forward(self, run: Run) -> Any:
        # Any use of an output that is no longer kept then shows.
        lost = _mapped(
            lambda each: torch.full_like(each, torch.nan) if each.is_floating_point() else each,
            run.output,
        )
        calls = iter(range(len(self._blocks)))

        def answer(number: int, *args: Any, **kwargs: Any) -> Any:
            if number != next(calls, None):
                raise NotLayeredError
            if number == run.done:
                raise _Stop(Call(args, kwargs))
            return _mapped(Tensor.clone, run.output) if number == run.done - 1 else lost

        for number, block in enumerate(self._blocks):
            vars(block)["forward"] = partial(answer, number)
        try:
            return self._model(run.tokens[None], use_cache=False)
        finally:
            for block in self._blocks:
                vars(block).pop("forward", None)


def streamed_in(block: torch.nn.Module) -> list[StreamedExperts]:
    return [each for each in block.modules() if isinstance(each, StreamedExperts)]


@contextmanager
def standing_in(
    block: torch.nn.Module, answer: Callable[[StreamedExperts, Routing], Tensor]
) -> Iterator[None]:
    for experts in streamed_in(block):
        experts.stand_in = partial(answer, experts)
    try:
        yield
    finally:
        for experts in streamed_in(block):
            experts.stand_in = None


def _answering(block: torch.nn.Module, run: Run) -> Any:
    def answer(experts: StreamedExperts, routing: Routing) -> Tensor:
        if experts not in (run.prepared or {}):
            raise _Stop(experts, routing)
        return (run.prepared or {})[experts].clone()

    return standing_in(block, answer)


def _mapped(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, tuple | list):
        return type(value)(_mapped(change, each) for each in value)
    return change(value) if isinstance(value, Tensor) else value


def _require_no_new_nan(values: Tensor, run: Run) -> None:
    if run.done > 1 and values.isnan().all() and hidden_of(run.output).isfinite().all():
        raise NotLayeredError
