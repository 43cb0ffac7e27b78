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
    "npu_fusion_attention": [_at_most(_ATLAS, "head_size", 768)],
}


def enforce(operator: str, **facts: object) -> None:
    if (family := soc_family()) is None:
        return
    soc, call = get_soc(), SimpleNamespace(**facts)
    for rule in RULES[operator]:
        holds = family not in rule.chips or rule.holds(call)
        require(holds, rule.argument, facts[rule.argument], f"{rule.requirement} on {soc}")
