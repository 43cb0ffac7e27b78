"""What the chips ask of these operators. Refusals and the support matrix both come from here."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

from foothill.settings import get_soc, soc_family
from foothill.torch_npu._dispatch.operands import require

_ATLAS = "A2, A3"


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
    "npu_fused_infer_attention_score": [
        _at_most(_ATLAS, "num_heads", 256),
        Rule(
            _ATLAS,
            "heads_per_key_head",
            "be at most 64, or 128 with rotary parts",
            lambda c: c.heads_per_key_head <= (128 if c.has_rope else 64),
        ),
        _at_most(_ATLAS, "head_size", 512),
        Rule(
            _ATLAS,
            "block_size",
            "be a multiple of 16, and at most 512, or 1024 in TND",
            lambda c: c.block_size % 16 == 0 and c.block_size <= (512 if c.queries else 1024),
        ),
        Rule(
            _ATLAS,
            "block_size",
            "be a multiple of 128 for more than one query outside TND",
            lambda c: c.queries <= 1 or c.block_size % 128 == 0,
        ),
        Rule(
            _ATLAS,
            "key_antiquant_mode",
            "be 0 or 1 for 2 to 16 queries outside TND",
            lambda c: c.key_antiquant_mode <= 1 or not 2 <= c.queries <= 16,
        ),
    ],
    "npu_fusion_attention": [_at_most(_ATLAS, "head_size", 768)],
}


def enforce(operator: str, **facts: object) -> None:
    if (family := soc_family()) is None:
        return
    soc, call = get_soc(), SimpleNamespace(**facts)
    for rule in RULES[operator]:
        holds = family not in rule.chips or rule.holds(call)
        require(holds, rule.argument, facts[rule.argument], f"{rule.requirement} on {soc}")
