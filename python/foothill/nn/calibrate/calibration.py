"""Quantizes a model with the help of what its layers see of a text, one decoder layer at a time.

Each layer is fitted to the float model's inputs. Fitting to quantized ones did not help.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from foothill.checkpoint.files.text import and_others
from foothill.checkpoint.output.team import Team
from foothill.checkpoint.roles import EXPERT
from foothill.nn.calibrate.gptq import Noise, Rounder
from foothill.nn.calibrate.inputs import Inputs, observing
from foothill.nn.calibrate.smoothing import (
    FoldFinder,
    apply_fold,
    best_factors,
    floats_of,
    weight_of,
)
from foothill.nn.calibrate.stash import Stash
from foothill.nn.layers._arrays import to_array, to_tensor
from foothill.nn.layers.expert_layout import ROLES, stacked_experts
from foothill.nn.layers.experts import Expert, StreamedExperts
from foothill.nn.layers.linear import QuantizedLinear
from foothill.nn.models.layerwise import (
    Layered,
    Run,
    Stepper,
    decoder_layers,
    hidden_of,
    standing_in,
)
from foothill.nn.models.progress import Progress, silently
from foothill.nn.models.replacing import arrays_of, half_dtype_for
from foothill.nn.models.selection import linear_layers
from foothill.schemes import FLOAT, SCHEMES
from foothill.schemes.grid import Gridded
from foothill.schemes.recipe import Recipe
from foothill.schemes.scheme import Scheme, Surroundings, Tensors

LEAST_TOKENS = 128
"""That a layer must see, or it is rounded to nearest."""
_PROBE_TOKENS = 8
# Of a layer's output, beyond which one scale for all its inputs is given up.
_MOST_STATIC_ERROR = 0.05


@dataclass
class Outcome:
    schemes: dict[str, Scheme] = field(default_factory=dict)
    """For the layers that got another one than was asked."""
    starved: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        notes = []
        names = [
            each[0].rpartition(".")[0] if (each := EXPERT.fullmatch(name)) else name
            for name in self.starved
        ]
        if names:
            notes.append(
                f"{and_others(list(dict.fromkeys(names)))}: rounded to nearest, having seen fewer "
                f"than {LEAST_TOKENS} tokens; give more text, and raise --calibration-tokens"
            )
        for scheme in set(self.schemes.values()):
            notes.append(
                f"{and_others(list(self.schemes))}: in {scheme.name}, "
                "as no one scale serves their inputs"
            )
        return notes


class Calibration:
    def __init__(
        self,
        source: Layered,
        recipe: Recipe,
        schemes: Mapping[str, Scheme],
        stash: Stash,
        dtype: torch.dtype,
        spares: Mapping[str, list[Scheme]] | None = None,
    ) -> None:
        """`dtype` is the model's own. Layers are also stashed in their `spares`, and in float."""
        self._source, self._recipe, self._schemes, self._stash = source, recipe, schemes, stash
        self._dtype, self._spares, self._folds, self._outcome = (
            dtype,
            spares,
            FoldFinder(),
            Outcome(),
        )
        self._half = to_array(torch.zeros(1, dtype=half_dtype_for(dtype))).dtype

    @staticmethod
    def barred(model: Any, recipe: Recipe) -> dict[str, str]:
        blocks = tuple(f"{name}." for name in decoder_layers(model))
        outside = (
            name
            for name in linear_layers(model) | stacked_experts(model)
            if not name.startswith(blocks)
        )
        needs_text = recipe.linear is not None and recipe.linear.needs_calibration
        return dict.fromkeys(outside if needs_text else (), "it is in no decoder layer")

    @torch.no_grad()
    def run(
        self, windows: list[Tensor], team: Team | None = None, progress: Progress = silently
    ) -> Outcome:
        team, stepper, runs = (
            team or Team(),
            Stepper(self._source),
            [Run(window) for window in windows],
        )
        probe = Run(windows[0][:_PROBE_TOKENS])
        for number, name in enumerate(progress(self._source.blocks, "calibrating", "layers")):
            if team.owns(number):
                self._decoder_layer(stepper, name, runs, probe)
            else:
                stepper.advance(self._source.block(name), [*runs, probe])
        blocks = tuple(f"{name}." for name in self._source.blocks)
        for name in self._schemes if team.rank == 0 else ():
            if not name.startswith(blocks):
                self._round(name, name, self._source.model.get_submodule(name))
        return self._outcome

    def _decoder_layer(self, stepper: Stepper, name: str, runs: list[Run], probe: Run) -> None:
        block, layers = self._source.block(name), {}
        for path, module in block.named_modules():
            if f"{name}.{path}" in self._schemes:
                if isinstance(module, StreamedExperts):
                    module.observer = partial(self._expert, f"{name}.{path}")
                else:
                    layers[path] = module
        call = stepper.call_of(probe)
        stepper.prepare(block, [*runs, probe])
        with observing(layers, sum(len(run.tokens) for run in runs)) as groups:
            for run in runs:
                stepper.step(block, run)
        stepper.step(block, probe)
        # So that a norm that feeds the experts is not folded.
        with standing_in(block, lambda _, routing: routing.x):
            owners = {path: f"{name}.{path}" for path in layers}
            self._fit(block, name, owners, groups, lambda: hidden_of(call.on(block)))

    def _expert(self, owner: str, number: int, expert: Expert, rows: Tensor) -> None:
        with observing(dict(expert.named_children()), len(rows)) as groups:
            expert(rows)
        self._fit(
            expert,
            f"{owner}.{number}",
            dict.fromkeys(ROLES, owner),
            groups,
            lambda: expert(rows[:_PROBE_TOKENS]),
        )

    def _fit(
        self,
        block: torch.nn.Module,
        prefix: str,
        owners: dict[str, str],
        groups: list[Inputs],
        probe: Callable[[], Tensor],
    ) -> None:
        """`owners` gives each layer's key in the schemes."""
        for inputs in groups:
            if not (
                inputs.products.diagonal().isfinite().all() and np.isfinite(inputs.range()).all()
            ):
                raise ValueError(f"{prefix}.{inputs.layers[0]} gets values that are not finite")
        groups = [each for each in groups if each.tokens >= LEAST_TOKENS]
        fed = [path for inputs in groups for path in inputs.layers]
        changed = self._smooth(block, owners, groups, probe)
        for path in changed:
            if path not in owners or (self._spares is not None and not isinstance(block, Expert)):
                self._stash[FLOAT, f"{prefix}.{path}"] = floats_of(
                    block.get_submodule(path), self._dtype
                )
        while groups:
            inputs = groups.pop()
            layers = {f"{prefix}.{path}": block.get_submodule(path) for path in inputs.layers}
            self._quantize(layers, [owners[path] for path in inputs.layers], inputs)
        for path in owners:
            if path not in fed:
                self._outcome.starved.append(f"{prefix}.{path}")
                self._round(owners[path], f"{prefix}.{path}", block.get_submodule(path))

    def _smooth(
        self,
        block: torch.nn.Module,
        owners: dict[str, str],
        groups: list[Inputs],
        probe: Callable[[], Tensor],
    ) -> set[str]:
        changed: set[str] = set()
        sources = [path for inputs in groups for path in inputs.layers]
        for inputs in reversed(groups):
            versions = self._versions_of(owners[inputs.layers[0]])
            scheme = next(
                (each for each in versions if isinstance(each, Gridded) and each.rounds_inputs),
                None,
            )
            if scheme and (fold := self._folds.find(block, inputs.layers, sources, probe)):
                layers = [block.get_submodule(path) for path in inputs.layers]
                factors = best_factors(
                    layers, inputs, fold, partial(self._trial, scheme), scheme.needs_calibration
                )
                apply_fold(block, inputs, fold, factors, self._dtype)
                changed |= {fold.source, *inputs.layers}
        return changed

    def _trial(
        self, scheme: Scheme, weight: Tensor, inputs: tuple[float, float]
    ) -> tuple[torch.nn.Module, Tensor]:
        assert isinstance(scheme, Gridded)
        size = self._recipe.group_size_of(scheme)
        part, values = scheme.rounded(to_array(weight), self._half, size)
        stored = scheme.joined([part], weight.shape[1])
        tensors = scheme.completed(stored, Surroundings("", self._half, None, inputs))
        layer = QuantizedLinear(
            tensors, half_dtype_for(self._dtype), scheme=scheme.name, group_size=size
        )
        return layer, to_tensor(values)

    def _noise_of(self, scheme: Scheme, inputs: Inputs) -> Noise | None:
        if not (isinstance(scheme, Gridded) and scheme.has_coarse_inputs):
            return None
        size = self._recipe.group_size_of(scheme)
        rounded = scheme.rounded(to_array(inputs.sample), self._half, size)[1]
        return Noise(inputs.sample, to_tensor(rounded))

    def _quantize(self, layers: dict[str, Any], owners: list[str], inputs: Inputs) -> None:
        scheme = self._schemes[owners[0]]
        if scheme.needs_calibration and any(
            self._error_of(scheme, each, inputs) > _MOST_STATIC_ERROR for each in layers.values()
        ):
            self._outcome.schemes |= dict.fromkeys(owners, SCHEMES[scheme.wider or ""])
        rounder = Rounder(inputs.products, inputs.tokens, self._noise_of(scheme, inputs))
        versions = list(map(self._versions_of, owners))
        for scheme in dict.fromkeys(each for own in versions for each in own):
            names = [name for name, own in zip(layers, versions, strict=True) if scheme in own]
            weights, size = (
                [arrays_of(layers[name])[0] for name in names],
                self._recipe.group_size_of(scheme),
            )
            try:
                if isinstance(scheme, Gridded):
                    results = rounder.quantize(scheme, weights, self._half, size)
                else:
                    results = [scheme.quantize(weight, size) for weight in weights]
                for name, stored in zip(names, results, strict=True):
                    self._put(scheme, name, layers[name], stored, inputs.range())
            except ValueError as error:
                raise ValueError(f"{' or '.join(names)} {error}") from error

    def _error_of(self, scheme: Scheme, layer: Any, inputs: Inputs) -> float:
        weight = weight_of(layer)[:: max(len(weight_of(layer)) // 192, 1)]
        exact = inputs.sample @ weight.T
        return float(
            (self._trial(scheme, weight, inputs.range())[0](inputs.sample) - exact).norm()
            / exact.norm()
        )

    def _round(self, owner: str, name: str, layer: Any) -> None:
        if self._schemes[owner].needs_calibration:
            self._outcome.schemes[owner] = SCHEMES[self._schemes[owner].wider or ""]
        for scheme in self._versions_of(owner):
            try:
                weight = to_array(weight_of(layer).to(self._dtype))
                self._put(
                    scheme,
                    name,
                    layer,
                    scheme.quantize(weight, self._recipe.group_size_of(scheme)),
                    None,
                )
            except ValueError as error:
                raise ValueError(f"{name}.weight {error}") from error

    def _versions_of(self, owner: str) -> list[Scheme]:
        return [
            self._outcome.schemes.get(owner, self._schemes[owner]),
            *(self._spares or {}).get(owner, ()),
        ]

    def _put(
        self,
        scheme: Scheme,
        name: str,
        layer: Any,
        stored: Tensors,
        inputs: tuple[float, float] | None,
    ) -> None:
        bias = None if layer.bias is None else to_array(layer.bias.to(self._dtype))
        self._stash[scheme.name, name] = scheme.completed(
            stored, Surroundings(name, self._half, bias, inputs)
        )
