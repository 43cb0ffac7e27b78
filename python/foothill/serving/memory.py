"""What a rank's device has to hold: its share of the weights, and each token of the cache."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

from foothill.checkpoint.containers.attention import INT8_CACHE
from foothill.checkpoint.files.shards import Entry
from foothill.checkpoint.outline import Outline
from foothill.checkpoint.reader import Checkpoint
from foothill.checkpoint.roles import EXPERT, NUMBER, VOCABULARY
from foothill.schemes.scheme import FLOATS
from foothill.serving.deployment import Deployment
from foothill.settings import soc_memory

_USED_SHARE = 0.92
"""vLLM's default for --gpu-memory-utilization."""
_MOST_RANKS = 256
_HALF_BYTES = 2
_PART = re.compile(r"\.(q?weight\w*|bias|scales?)$")


@dataclass(frozen=True)
class Fit:
    """In bytes, on each rank of the chip in force."""

    usable: int
    weights: int
    token: int | None
    """None for a model without a cache, or whose config does not tell."""

    @property
    def fits(self) -> bool:
        return self.weights < self.usable

    @property
    def cache_tokens(self) -> int | None:
        return max(self.usable - self.weights, 0) // self.token if self.token else None


class Footprint:
    def __init__(self, checkpoint: Checkpoint, outline: Outline) -> None:
        self._outline = outline
        forms = {each.form for each in checkpoint.attention.values()}
        self._value_bytes = 1 if forms == {INT8_CACHE} else _HALF_BYTES
        # By a layer's name without its numbers, and whether a split by inputs divides them.
        self._bytes: Counter[tuple[str, bool]] = Counter()
        unloaded = outline.tensors_that_predict_further()
        for name, layer in checkpoint.layers.items():
            if layer.weight.name not in unloaded:
                for entry in layer.parts.values():
                    has_inputs = prod(entry.shape) > layer.n
                    self._bytes[NUMBER.sub("0", name), has_inputs] += entry.nbytes
        others = {name: checkpoint.entries[name] for name in checkpoint.foreign}
        others |= {name: each.codes for name, each in checkpoint.blocks.items()}
        for name, entry in (checkpoint.unquantized | others).items():
            if name not in unloaded:
                layer_name = _PART.sub("", NUMBER.sub("0", name))
                self._bytes[layer_name, len(entry.shape) > 1] += _served_bytes(entry)

    def fit(self, deployment: Deployment) -> Fit:
        weights = sum(
            size // _ranks_that_share(deployment, *key) for key, size in self._bytes.items()
        )
        values = self._outline.cached_values(deployment.tp)
        return Fit(int(_USED_SHARE * soc_memory()), weights, values and values * self._value_bytes)

    def larger(self, deployment: Deployment, has_experts: bool) -> Iterator[Deployment]:
        """Those that fit, fewest ranks first."""
        for ranks in range(max(deployment.tp, deployment.ep), _MOST_RANKS + 1):
            ways = [(ranks, 1)]
            if has_experts:
                ways += [(tp, ranks) for tp in range(ranks, 0, -1) if ranks % tp == 0]
            for tp, ep in ways:
                if self.fit(other := replace(deployment, tp=tp, ep=ep)).fits:
                    yield other


def _served_bytes(entry: Entry) -> int:
    return prod(entry.shape) * _HALF_BYTES if entry.dtype in FLOATS else entry.nbytes


def _ranks_that_share(deployment: Deployment, name: str, has_inputs: bool) -> int:
    if VOCABULARY.search(name):
        return deployment.tp
    if name.rpartition(".")[0].endswith(".experts"):  # A stack of them.
        return max(deployment.tp, deployment.ep)
    along_n, along_k = deployment.splits_of(name)
    return (
        along_n * (along_k if has_inputs else 1) * (deployment.ep if EXPERT.fullmatch(name) else 1)
    )
