"""The modules in which transformers holds all of a block's experts as a few tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from foothill.arrays._backend import Array
from foothill.checkpoint.roles import EXPERT_LEAVES

ROLES = EXPERT_LEAVES[0]
FloatLayer = tuple[Array, Array | None]
"""A weight [N, K] and its bias."""

_WEIGHTS = ("gate_up_proj", "down_proj")
# It gets every token for every expert, already weighted, and zero where the expert is not chosen.
_UNROUTED = "Llama4TextExperts"


def is_stack(module: torch.nn.Module) -> bool:
    weight = getattr(module, "down_proj", None)
    return isinstance(weight, torch.nn.Parameter) and weight.dim() == 3


def stacked_experts(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    return {name: module for name, module in model.named_modules() if name and is_stack(module)}


def obstacle_to_experts(module: Any) -> str | None:
    """transformers marks the classes that its own grouped matmul may stand in for."""
    is_marked = getattr(module, "has_gate", False) and not getattr(
        module, "has_post_expert_norm", False
    )
    parts = {
        *_WEIGHTS,
        *(f"{name}_bias" for name in _WEIGHTS if getattr(module, "has_bias", False)),
    }
    if (is_marked or type(module).__name__ == _UNROUTED) and module.state_dict().keys() == parts:
        return None
    return "its experts are no gated feed-forward layers of a known form"


@dataclass(frozen=True)
class Layout:
    count: int
    hidden: int
    inner: int
    is_transposed: bool
    is_interleaved: bool
    has_bias: bool
    is_routed: bool

    @classmethod
    def of(cls, module: Any) -> "Layout":
        is_routed = type(module).__name__ != _UNROUTED
        is_transposed = module.is_transposed if is_routed else True
        count, hidden, inner = (module.down_proj.mT if is_transposed else module.down_proj).shape
        # transformers 5.5 does not say, and has one such class.
        is_interleaved = not getattr(
            module, "is_concatenated", type(module).__name__ != "GptOssExperts"
        )
        has_bias = is_routed and module.has_bias
        return cls(count, hidden, inner, is_transposed, is_interleaved, has_bias, is_routed)

    @property
    def parts(self) -> tuple[str, ...]:
        return *_WEIGHTS, *(f"{name}_bias" for name in _WEIGHTS if self.has_bias)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The outputs and inputs of each role."""
        return [(self.inner, self.hidden)] * 2 + [(self.hidden, self.inner)]

    def layers_of(self, expert: Mapping[str, Array]) -> list[FloatLayer]:
        """Views of one expert's slice of each part."""
        both, down = (expert[name].T if self.is_transposed else expert[name] for name in _WEIGHTS)
        biases, down_bias = (expert.get(f"{name}_bias") for name in _WEIGHTS)
        halves = (
            [slice(0, None, 2), slice(1, None, 2)]
            if self.is_interleaved
            else [slice(self.inner), slice(self.inner, None)]
        )
        return [(both[half], None if biases is None else biases[half]) for half in halves] + [
            (down, down_bias)
        ]
