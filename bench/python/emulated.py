"""Decoding a real model: dual-level layers, and FP4 emulated by table look-up."""

import argparse
import statistics
import sys
from typing import Any

import torch

from foothill.nn import QuantizedLinear, load, quantize_
from foothill.nn.evaluate.speed import decode_rate

ROUNDS, TOKENS, TARGET = 15, 4, 5
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]).bfloat16()
PAIRS = torch.stack([E2M1.repeat(16), E2M1.repeat_interleave(16)], -1).view(torch.int32)[:, 0]


class LookUpLinear(torch.nn.Module):
    """The usual emulation: look each code up, apply the scales, and multiply in bfloat16.

    It is spared quantizing the activations, and both levels of scales are folded ahead of time.
    """

    def __init__(self, layer: QuantizedLinear) -> None:
        super().__init__()
        state = layer.state_dict()
        self.codes = state["weight"]
        level1 = 2 ** (state["weight_scale"].float() - 127)
        level0 = state["weight_dual_scale"].repeat_interleave(16, 1)[:, : level1.shape[1]]
        self.scale = (level0 * level1[..., None]).bfloat16()

    def look_up(self) -> torch.Tensor:
        return E2M1[torch.stack([self.codes & 15, self.codes >> 4], -1).long()]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight = (self.look_up().view(len(self.codes), -1, 32) * self.scale).flatten(1)
        return torch.nn.functional.linear(x.bfloat16(), weight).to(x.dtype)


class TunedLookUpLinear(LookUpLinear):
    """The fastest that we could make it in eager torch: one 32-bit look-up for each byte."""

    def look_up(self) -> torch.Tensor:
        return PAIRS.index_select(0, self.codes.view(-1).int()).view(torch.bfloat16)


def emulated(model: Any, emulation: type[LookUpLinear]) -> Any:
    for name, layer in list(model.named_modules()):
        if isinstance(layer, QuantizedLinear):
            stand_in, x = emulation(layer), torch.randn(8, layer.in_features)
            if (stand_in(x) - layer(x)).norm() > 0.3 * layer(x).norm():
                raise RuntimeError(f"the emulation of {name} is wrong")
            model.set_submodule(name, stand_in)
    return model


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    name, scheme = parser.parse_args().model, "w4a4_mxfp4_dualscale"
    models = {
        "dual-level": quantize_(load(name), scheme),
        "table look-up": emulated(quantize_(load(name), scheme), LookUpLinear),
        "table look-up, tuned": emulated(quantize_(load(name), scheme), TunedLookUpLinear),
    }
    rates: dict[str, list[float]] = {kind: [] for kind in models}
    for _ in range(ROUNDS):
        for kind, model in models.items():
            rates[kind].append(decode_rate(model, torch.arange(100, 116), TOKENS))

    print("| Linear layers | Tokens a second | Dual-level's speed over it (quartiles) |")
    print("|---|---|---|")
    ratios = {}
    for kind, own in rates.items():
        pairs = zip(rates["dual-level"], own, strict=True)
        low, ratios[kind], high = statistics.quantiles(a / b for a, b in pairs)
        spread = f"{ratios[kind]:.2f}x ({low:.2f}x to {high:.2f}x)"
        print(f"| {kind} | {statistics.median(own):.1f} | {spread} |")
    met = ratios["table look-up"] >= TARGET
    print(f"The target of {TARGET}x the table look-up is {'met' if met else 'missed'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
