"""The servers' rules, as servers.toml states them."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from foothill.serving.diffusion import DiffusionModel

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TRAITS = {
    "linear": "",
    "expert": "",
    "groups": " with scales for groups of inputs",
    "channels": " with a scale for each channel",
    "short_group": " with a short last group",
    "short_block": " with a short last block of 32 inputs",
    "odd_blocks": " with an odd number of blocks of 32 inputs on a rank",
    "short_outer_group": " whose inputs on a rank are no multiple of 512",
    "pairs": " whose FP4 values are stored in pairs, and not as F8_E4M3",
    "zero_points": " with zero points",
    "smoothing": " with a mul_scale",
    "bias": " with a bias",
    "slices": " unless scale_bias has 16 columns where K is split, and else 1",
    "split": " that are split over ranks",
    "float16": " in float16",
    "bfloat16": " in bfloat16",
    "950": " on the 950",
}
"""Each as it follows "does not load SCHEME linear layers"."""


@dataclass(frozen=True, eq=False)
class Server:
    name: str
    version: str
    linear: list[str]
    experts: list[str]
    refuses: dict[str, list[str]]
    lapses: list[str]
    float_in: dict[str, list[str]]
    never_tied: list[str]
    experts_alike: bool
    expert_ranks: str
    others: dict[str, dict[str, list[str]]]
    attention: dict[str, str]
    diffusion: dict[str, Any]
    models: dict[str, DiffusionModel] = field(default_factory=dict)
    """By their classes, in the rules for diffusion models."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def loads(self, scheme: str, is_expert: bool) -> bool:
        return scheme in (self.experts if is_expert else self.linear)

    def loads_other(self, label: str, is_expert: bool, model_type: str) -> bool:
        rules = self.others.get(label, {"layers": []})
        is_known = model_type in rules.get("model_types", [model_type])
        return is_known and ("experts" if is_expert else "linear") in rules["layers"]

    @cached_property
    def for_diffusion(self) -> "Server":
        rules: dict[str, Any] = {"linear": [], "lapses": [], "others": {}} | self.diffusion
        models = {name: DiffusionModel(**each) for name, each in rules.pop("models", {}).items()}
        return replace(self, **rules, models=models)

    def refused_cases(self, scheme: str) -> list[str]:
        return self.refuses["*"] + self.refuses.get(scheme, [])


def _read_servers() -> Iterator[tuple[str, Server]]:
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    for name, rules in tomllib.loads(text).items():
        releases = {rules["version"]: {}} | rules.pop("releases", {})
        yield name, Server(name, **rules)
        for version, changes in releases.items():
            yield f"{name}@{version}", Server(name, **rules | changes | {"version": version})


SERVERS = dict(_read_servers())
"""By name for the default release, and by name@version."""
DIFFUSION_SERVER = SERVERS["sglang"].for_diffusion
"""The one that `quantize` writes a diffusion model for."""
