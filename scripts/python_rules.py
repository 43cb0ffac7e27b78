"""Prints the end of docs/chips.md: the chips' rules for the operators that only Python has."""

from foothill.torch_npu._device import type_rules
from foothill.torch_npu.ops.attention._chip_rules import RULES


def section() -> str:
    lines = ["", "## Support matrix of the operators in Python"]
    for operator, rules in RULES.items():
        lines += ["", f"### {operator}", "", "| Chips | Argument or size | Must |", "|---|---|---|"]
        lines += [f"| {rule.chips} | {rule.argument} | {rule.requirement} |" for rule in rules]
    lines += ["", "## Types that fail in torch's operators", ""]
    lines += ["| Chips | Operators | Argument | Types |", "|---|---|---|---|"]
    for each in type_rules.RULES:
        names = ", ".join(f"`{name}`" for name in each.operators.split())
        names += f" with `{each.flag}=True`" if each.flag else ""
        types = ", ".join(map(type_rules.name_of, each.types))
        lines.append(f"| {each.chips} | {names} | {each.argument} | {types} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(section(), end="")
