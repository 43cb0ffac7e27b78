"""The servers' rules, as servers.toml states them."""

import sys
from dataclasses import dataclass
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TRAITS = {
    "groups": "scales for groups of inputs",
    "channels": "a scale for each channel",
    "short_group": "a short last group",
    "zero_points": "zero points",
    "smoothing": "a mul_scale",
    "expert_bias": "a bias",
}


@dataclass(frozen=True, eq=False)
class Server:
    name: str
    version: str
    linear: list[str]
    experts: list[str]
    refuses: dict[str, list[str]]
    lapses: list[str]
    float_in: dict[str, list[str]]
    experts_alike: bool
    expert_ranks: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def loads(self, scheme: str, is_expert: bool) -> bool:
        return scheme in (self.experts if is_expert else self.linear)

    def refused_traits(self, scheme: str) -> list[str]:
        return self.refuses["*"] + self.refuses.get(scheme, [])


_RULES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
SERVERS = {name: Server(name, **rules) for name, rules in _RULES.items()}
