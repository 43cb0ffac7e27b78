"""What quantizing costs a language model, and how fast each version runs."""

import copy
import math
import statistics
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from foothill.nn.convert import quantize_layers
from foothill.nn.linear import QuantizedLinear
from foothill.nn.selection import linear_layers

_ROUNDS = 3
_PROMPT_TOKENS = 16
_DECODED_TOKENS = 16


@dataclass
class Accuracy:
    """Sums over predicted tokens."""

    tokens: int = 0
    loss: float = 0
    divergence: float = 0
    agreements: int = 0

    @property
    def perplexity(self) -> float:
        mean = self.loss / self.tokens
        return math.inf if mean > 700 else math.exp(mean)


def quantized_copy(
    model: Any, scheme: str, skip: Iterable[str], group_size: int, dtype: torch.dtype
) -> tuple[Any, list[str]]:
    """It shares the float tensors of the original, and comes with notes."""
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    twin = copy.deepcopy(model, shared)
    return twin, quantize_layers(twin, scheme, skip, group_size, dtype)


def weight_bytes(model: Any, float_dtype: torch.dtype) -> int:
    """As a checkpoint would store them."""
    packed = sum(each.nbytes for each in model.modules() if isinstance(each, QuantizedLinear))
    return packed + int(sum(each.numel() for each in model.parameters())) * float_dtype.itemsize


@torch.inference_mode()
def measure_accuracy(models: dict[str, Any], windows: Iterable[Tensor]) -> list[Accuracy]:
    """Each window of tokens is read from an empty context. The first model is the reference."""
    totals = [Accuracy() for _ in models]
    for number, window in enumerate(windows, 1):
        for (name, model), total in zip(models.items(), totals, strict=True):
            logits = model(window[None], use_cache=False).logits[0, :-1]
            log_odds = logits.float().log_softmax(-1)
            if log_odds.isnan().any():
                advice = "" if model.dtype == torch.float32 else "; try --dtype float32"
                raise ValueError(
                    f"the {name} model predicts NaN in window {number}; the first values that are "
                    f"not finite come from {_first_overflow(model, window)}{advice}"
                )
            if total is totals[0]:
                reference, odds, choices = log_odds, log_odds.exp(), log_odds.argmax(-1)
            # A token that both models rule out adds nothing.
            terms = torch.where(odds > 0, odds * (reference - log_odds), 0)
            total.tokens += len(window) - 1
            total.loss -= log_odds.gather(1, window[1:, None]).double().sum().item()
            total.divergence += terms.sum(-1).double().sum().item()
            total.agreements += int((log_odds.argmax(-1) == choices).sum())
    return totals


def _first_overflow(model: Any, window: Tensor) -> str:
    names = {module: name for name, module in model.named_modules() if name}
    culprits: list[str] = []

    def inspect(module: torch.nn.Module, inputs: object, output: object) -> None:
        values = output[0] if isinstance(output, tuple) and output else output
        if not culprits and isinstance(values, Tensor) and not values.isfinite().all():
            culprits.append(names[module])

    with ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_hook(inspect))
        model(window[None], use_cache=False)
    return culprits[0] if culprits else "the logits"


@torch.inference_mode()
def layer_errors(reference: Any, model: Any, window: Tensor) -> dict[str, float]:
    """Each quantized layer's relative error on the float model's own inputs.

    It is a mean over tokens, since one token's huge activations would otherwise hide the rest.
    """
    errors = {}
    quantized = {
        name: each for name, each in model.named_modules() if isinstance(each, QuantizedLinear)
    }
    names = {layer: name for name, layer in linear_layers(reference).items() if name in quantized}

    def compare(layer: torch.nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        difference = quantized[names[layer]](inputs[0]).float() - output.float()
        sizes = output.float().norm(dim=-1).clamp(min=1e-30)
        errors[names[layer]] = float((difference.norm(dim=-1) / sizes).mean())

    hooks = [layer.register_forward_hook(compare) for layer in names]
    try:
        reference(window[None], use_cache=False, logits_to_keep=1)
    finally:
        for hook in hooks:
            hook.remove()
    return errors


@torch.inference_mode()
def prefill_rate(model: Any, window: Tensor) -> float:
    start = time.perf_counter()
    model(window[None], logits_to_keep=1)
    return len(window) / (time.perf_counter() - start)


@torch.inference_mode()
def decode_rate(model: Any, window: Tensor, tokens: int = _DECODED_TOKENS) -> float:
    """Greedy steps of `generate`, after a short prompt."""
    room = getattr(model.config, "max_position_embeddings", None) or _PROMPT_TOKENS + tokens + 1
    prompt = window[None, : min(_PROMPT_TOKENS, room // 2)]
    steps = min(tokens + 1, room - prompt.shape[1])
    times = []

    def note_time(ids: Tensor, scores: Tensor) -> Tensor:
        times.append(time.perf_counter())
        return scores

    model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        num_beams=1,
        use_cache=True,
        min_new_tokens=steps,
        max_new_tokens=steps,
        logits_processor=[note_time],
    )
    return (len(times) - 1) / (times[-1] - times[0])


def measure_speed(models: list[Any], window: Tensor) -> list[tuple[float, float]]:
    """Median prefill and decode tokens a second, with the models taking turns."""
    rounds = [
        [(prefill_rate(model, window), decode_rate(model, window)) for model in models]
        for _ in range(_ROUNDS)
    ]
    return [
        (statistics.median(rate[0] for rate in rates), statistics.median(rate[1] for rate in rates))
        for rates in zip(*rounds, strict=True)
    ]
