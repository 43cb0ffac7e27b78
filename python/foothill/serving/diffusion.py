"""Which layers of a diffusion transformer a server can quantize, and under which names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from foothill.checkpoint.containers.contents import Problem
from foothill.checkpoint.reader import Checkpoint
from foothill.checkpoint.roles import float_matrices


@dataclass(frozen=True)
class DiffusionModel:
    """As servers.toml states it."""

    quantized: list[str]
    quantized_if_split: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)
    unmapped: dict[str, str] = field(default_factory=dict)

    def can_quantize(self, name: str, is_split: bool = False) -> bool:
        patterns = self.quantized + self.quantized_if_split * is_split
        return any(re.fullmatch(each, name) for each in patterns)

    def alias_of(self, name: str) -> str:
        """The server's own name for a layer."""
        return _substituted(self.renamed | self.unmapped, name)

    def problems(
        self, checkpoint: Checkpoint, server: object, tp: int
    ) -> Iterator[tuple[Problem, str]]:
        """Each with a layer that it concerns."""
        for name, layer in checkpoint.layers.items():
            parts = (entry.name for entry in layer.parts.values())
            if not self.can_quantize(name, tp > 1) or _substituted(self.unmapped, name) != name:
                message = f"{server} builds this layer in float, or does not find its label"
                yield Problem(message, "keep it in float, as `foothill quantize` does"), name
            elif any(each.rpartition(".")[0] != name for each in parts):
                message = f"{server} does not look for tensors under .linear or .div"
                yield Problem(message, "take those parts out of the names and the labels"), name
        for name in float_matrices(checkpoint.unquantized, checkpoint.layers):
            is_looked_up = (
                self.can_quantize(name, tp > 1) or _substituted(self.unmapped, name) != name
            )
            key = f"{self.alias_of(name)}.weight"
            if checkpoint.float_labels and is_looked_up and key not in checkpoint.float_labels:
                message = (
                    f"{server} takes a layer as float only if its own name for it has that label"
                )
                yield Problem(message, f'add "{key}": "FLOAT" to the description'), name


def _substituted(names: dict[str, str], name: str) -> str:
    for pattern, template in names.items():
        if match := re.fullmatch(pattern, name):
            return match.expand(template)
    return name
