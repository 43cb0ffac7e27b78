"""Prints docs/offered.md from the tables that the code reads."""

from collections import defaultdict
from collections.abc import Iterable

from foothill import torch_npu
from foothill.torch_npu._dispatch.registry import OPERATORS


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def page() -> str:
    families: dict[str, set[str]] = defaultdict(set)
    for entry in OPERATORS:
        if entry.space is not None and entry.name in torch_npu.__all__:
            family = getattr(torch_npu, entry.name).__module__.split(".")[3]
            families[f"{family} | `torch.ops.{entry.space}`"].add(entry.name)
    others = set(torch_npu.__all__).difference(*families.values())
    lines = [
        "# What torch_npu offers",
        "",
        "These are all the names that Foothill's `torch_npu` has. [The guide](torch-npu.md)",
        "links each operator's page. `make docs` writes this list from the code.",
        "",
        "| Family | Also in | Operators |",
        "|---|---|---|",
        *(f"| {family} | {listed(names)} |" for family, names in sorted(families.items())),
        "",
        "| Module | Other names |",
        "|---|---|",
        f"| `torch_npu` | {listed(others)} |",
        f"| `torch.npu` | {listed(torch_npu.npu.__all__)} |",
        f"| `torch_npu.profiler` | {listed(torch_npu.profiler.__all__)} |",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
