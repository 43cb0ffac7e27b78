"""What the chips ask of these operators. Refusals and the support matrix both come from here."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import torch

from foothill._error import refusal
from foothill.settings import EVERY_CHIP, get_soc, rule_applies


class Rule(NamedTuple):
    chips: str
    argument: str
    requirement: str
    """Follows "it must"."""
    holds: Callable[[SimpleNamespace], bool]
    """Gets the facts that the operator gives to `enforce`."""


def _at_most(chips: str, argument: str, limit: int) -> Rule:
    return Rule(chips, argument, f"be at most {limit}", lambda call: vars(call)[argument] <= limit)


RULES = {
    "npu_fusion_attention": [
        _at_most(EVERY_CHIP, "head_size", 768),
        _at_most(EVERY_CHIP, "head_num", 256),
        Rule(
            EVERY_CHIP,
            "value_head_size",
            "be at most the key's",
            lambda call: call.value_head_size <= call.head_size,
        ),
        Rule(
            EVERY_CHIP,
            "atten_mask",
            "be bool or uint8, with 2 or 4 axes",
            lambda call: call.atten_mask is None
            or (call.atten_mask.dtype != torch.int8 and call.atten_mask.dim() != 3),
        ),
    ],
    "_npu_reshape_and_cache": [
        Rule(
            EVERY_CHIP,
            "slot_indices",
            "be int32",
            lambda call: call.slot_indices.dtype == torch.int32,
        )
    ],
}


def enforce(operator: str, **facts: object) -> None:
    call = SimpleNamespace(**facts)
    for rule in RULES[operator]:
        if not rule.holds(call) and rule_applies(rule.chips):
            value = facts[rule.argument]
            if isinstance(value, torch.Tensor):
                value = f"{value.dtype} {list(value.shape)}"
            soc = get_soc() or "every chip"
            raise refusal(f"{rule.argument} is {value}; it must {rule.requirement} on {soc}")
