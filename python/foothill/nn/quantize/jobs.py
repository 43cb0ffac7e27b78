"""What each of a checkpoint's tensors becomes, as jobs that need little memory."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from foothill.arrays._backend import Array
from foothill.checkpoint.containers.kinds import Container
from foothill.checkpoint.containers.layer import StoredLayer
from foothill.checkpoint.files.shards import Entry
from foothill.checkpoint.reader import is_idle_zero_point
from foothill.checkpoint.roles import EXPERT_LEAVES, RENAMED_BY_TRANSFORMERS, first_name_of
from foothill.nn.calibrate.stash import DiskStash
from foothill.nn.layers.expert_layout import ROLES, FloatLayer
from foothill.nn.models.matching import Match
from foothill.nn.models.selection import is_transposed
from foothill.nn.models.stored_experts import StoredExperts, read_floats
from foothill.nn.quantize.repacking import tensors_of
from foothill.schemes import FLOAT
from foothill.schemes.recipe import Recipe
from foothill.schemes.scheme import FLOATS, Scheme, Tensors


class Output(NamedTuple):
    name: str
    tensor: Array
    scheme: Scheme | None


Job = Callable[[], Iterator[Output]]


class Conversion:
    def __init__(
        self,
        match: Match,
        skeleton: Any,
        recipe: Recipe,
        schemes: Mapping[str, Scheme],
        container: Container,
        stash: DiskStash | None,
        targets: Mapping[str, Scheme],
    ) -> None:
        """`schemes` is for the model's float layers, and `targets` for its quantized ones."""
        self._targets = targets
        self._match, self._skeleton, self._recipe, self._schemes = match, skeleton, recipe, schemes
        self._source, self._container, self._stash = match.checkpoint, container, stash
        self._split = {
            name: each
            for name, each in match.experts.items()
            if name in schemes or (each.stacks and container.SPLITS_FLOAT_EXPERTS)
        }
        self._model_type = self._source.config.get("model_type")
        is_renamed = self._model_type in RENAMED_BY_TRANSFORMERS
        self._restores_names = is_renamed and any(each.stacks for each in self._split.values())

    def served_name(self, name: str) -> str:
        return first_name_of(name, self._model_type) if self._restores_names else name

    def jobs(self) -> list[Job]:
        """In the source's order."""
        match = self._match
        names = {entry.name: name for name, entry in match.floats.items()}
        names |= {entry.name: f"{name}.bias" for name, entry in match.added_biases.items()}
        instead: dict[str, list[Job]] = {}
        for name, experts in self._split.items():
            first, *others = experts.entries()
            instead |= {entry.name: [] for entry in others}
            instead[first.name] = [
                partial(self._expert, name, experts, n) for n in range(experts.layout.count)
            ]
        for name in self._schemes.keys() - match.experts.keys():
            weight = match.floats[f"{name}.weight"]
            bias = match.floats.get(f"{name}.bias") or match.added_biases.get(name)
            for entry in filter(None, (weight, bias)):
                if entry.dtype not in FLOATS:
                    raise entry.error(f"is {entry.dtype}; it must be {' or '.join(FLOATS)}")
                instead[entry.name] = []
            instead[weight.name] = [partial(self._linear, name, weight, bias)]
        for name, layer in self._source.layers.items():
            instead |= {entry.name: [] for entry in layer.parts.values()}
            instead[layer.weight.name] = [partial(self._repacked, layer, self._targets[name])]
        entries = (each for each in self._source.entries.values() if not self._is_idle(each))
        return [
            job
            for each in entries
            for job in instead.get(each.name, [partial(self._copy, each, names.get(each.name))])
        ]

    def _is_idle(self, entry: Entry) -> bool:
        is_in_layer = entry.name.rpartition(".")[0] in self._source.layers
        return is_in_layer and is_idle_zero_point(entry)

    def _copy(self, entry: Entry, name: str | None) -> Iterator[Output]:
        owner, _, part = (name or "").rpartition(".")
        is_smoothed = self._stash is not None and (FLOAT, owner) in self._stash
        values = self._stash[FLOAT, owner][part] if self._stash and is_smoothed else entry.read()
        yield Output(self.served_name(entry.name), values, None)

    def _repacked(self, layer: StoredLayer, target: Scheme) -> Iterator[Output]:
        yield from self._outputs(target, layer.name, tensors_of(layer, target))

    def _linear(self, name: str, weight: Entry, bias: Entry | None) -> Iterator[Output]:
        def read() -> FloatLayer:
            values, offsets = read_floats(weight, bias)
            return values.T if is_transposed(
                self._skeleton.get_submodule(name)
            ) else values, offsets

        yield from self._layer(
            self._schemes[name], name, weight.name.removesuffix(".weight"), read, weight
        )

    def _expert(self, name: str, experts: StoredExperts, number: int) -> Iterator[Output]:
        layers: Any = cache(partial(experts.read, number))

        def layer_at(place: int) -> Any:
            return layers()[place]

        leaves = EXPERT_LEAVES[1] if self._restores_names else experts.leaves
        for place, (role, leaf) in enumerate(zip(ROLES, leaves, strict=True)):
            stored = f"{experts.prefix}.{number}.{leaf}"
            if name in self._schemes:
                origin = self._source.entries.get(f"{stored}.weight") or experts.stacks[
                    "down_proj" if place == 2 else "gate_up_proj"
                ].member(number)
                yield from self._layer(
                    self._schemes[name],
                    f"{name}.{number}.{role}",
                    stored,
                    partial(layer_at, place),
                    origin,
                )
                continue
            for part, values in zip(("weight", "bias"), layers()[place], strict=True):
                if values is not None:
                    yield Output(self.served_name(f"{stored}.{part}"), values, None)

    def _layer(
        self, scheme: Scheme, name: str, stored: str, read: Callable[[], FloatLayer], origin: Entry
    ) -> Iterator[Output]:
        if self._stash is not None:
            tensors = self._stash[scheme.name, name]
        else:
            # As when the model is loaded and then quantized.
            with np.errstate(over="ignore"):
                floats: Any = [
                    each if each is None else each.astype(self._source.dtype, copy=False)
                    for each in read()
                ]
            try:
                tensors = self._recipe.rounded(scheme, name, *floats)
            except ValueError as error:
                raise origin.error(str(error)) from error
        yield from self._outputs(scheme, stored, tensors)

    def _outputs(self, scheme: Scheme, stored: str, tensors: Tensors) -> Iterator[Output]:
        if self._source.is_diffusion:
            tensors = scheme.for_diffusion(tensors)
        for part, tensor in tensors.items():
            if part == "bias":
                tensor = tensor.astype(self._container.BIAS_DTYPE or self._source.dtype)
            yield Output(
                self.served_name(f"{stored}.{part}"), tensor, None if part == "bias" else scheme
            )
