"""A real model's prefill and decoding in each scheme, in turn with the float model."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

import foothill
from foothill.nn import load, quantize_
from foothill.nn.evaluate.speed import decode_rate

ROUNDS, PROMPT_TOKENS, DECODED_TOKENS = 15, 512, 4
SCHEMES = "w8a8_dynamic", "w4a16", "w4a4_mxfp4_dualscale"
# Over float32, where the schemes that multiply bytes have an instruction for it.
PREFILL_TARGETS = {"w8a8_dynamic": 1.4, "w4a4_mxfp4_dualscale": 1.4}
VNNI_TIERS = "avx_vnni", "avx512_vnni", "avx512_bf16", "amx"


def prefill_rate(model: Any, window: torch.Tensor) -> float:
    start = time.perf_counter()
    with torch.inference_mode():
        model(window[None], use_cache=False, logits_to_keep=1)
    return len(window) / (time.perf_counter() - start)


def rates_of(models: dict[str, Any], rate: Callable[[Any], float]) -> dict[str, list[float]]:
    rounds = [[rate(model) for model in models.values()] for _ in range(ROUNDS + 1)]
    return dict(zip(models, map(list, zip(*rounds[1:], strict=True)), strict=True))


def report(job: str, rates: dict[str, list[float]], own: str, other: str, target: float) -> bool:
    ratios = (a / b for a, b in zip(rates[own], rates[other], strict=True))
    low, ratio, high = statistics.quantiles(ratios)
    verdict = (
        "| |" if target == 0 else f"| {target:.2f}x | {'met' if ratio >= target else '**missed**'}"
    )
    print(
        f"| {job} | {own} | {other} | {statistics.median(rates[own]):.0f} "
        f"| {statistics.median(rates[other]):.0f} | {ratio:.2f}x ({low:.2f}x to {high:.2f}x) "
        f"{verdict} |",
        flush=True,
    )
    return ratio >= target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    name, window = parser.parse_args().model, torch.arange(100, 100 + PROMPT_TOKENS)
    print("| Job | Scheme | Against | Tokens/s | Its tokens/s | Ratio (quartiles) | Target | |")
    print("|---|---|---|---|---|---|---|---|")
    verdicts = []
    # The parts that stay in float have the type of the model that they are compared with.
    for kind, dtype in (("float32", torch.float32), ("bfloat16", torch.bfloat16)):
        models = {scheme: quantize_(load(name, dtype), scheme) for scheme in SCHEMES}
        models[kind] = load(name, dtype)
        if dtype == torch.float32:
            targets = PREFILL_TARGETS if foothill.get_isa() in VNNI_TIERS else {}
            rates = rates_of(models, lambda model: prefill_rate(model, window))
            verdicts += [report("prefill", rates, s, kind, targets.get(s, 0)) for s in SCHEMES]
        rates = rates_of(models, lambda model: decode_rate(model, window, DECODED_TOKENS))
        verdicts += [report("decode", rates, scheme, kind, 1) for scheme in SCHEMES]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
