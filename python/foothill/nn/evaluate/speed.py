"""How fast each version of a language model runs."""

import statistics
import time
from typing import Any

import torch
from torch import Tensor

_ROUNDS = 3
_PROMPT_TOKENS = 16
_DECODED_TOKENS = 16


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
