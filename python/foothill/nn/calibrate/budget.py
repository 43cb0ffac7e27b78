"""Chooses which layers to widen, so that a model stays within a divergence from the float one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from foothill.nn.calibrate.stash import Stash, apply_stash
from foothill.nn.evaluate.scoring import Accuracy
from foothill.nn.layers.experts import sharing_copy
from foothill.nn.models.layerwise import Layered, Run, Stepper
from foothill.nn.models.progress import Progress
from foothill.schemes.recipe import Recipe
from foothill.schemes.scheme import Scheme


@dataclass(frozen=True)
class Unit:
    """Layers that a server fuses, and so needs in one scheme."""

    layers: tuple[str, ...]
    schemes: tuple[Scheme | None, ...]
    """Those that it may have, from the narrowest to None, which is float."""
    sizes: tuple[int, ...]
    """Its bytes in each."""


Step = tuple[Unit, int]
"""A unit, and the place of its new scheme."""


@dataclass(frozen=True)
class Choice:
    schemes: dict[str, Scheme]
    divergence: float


class Budget:
    def __init__(
        self,
        source: Layered,
        stash: Stash,
        recipe: Recipe,
        half: torch.dtype,
        units: list[Unit],
        progress: Progress,
    ) -> None:
        self._source, self._stash, self._recipe, self._half = source, stash, recipe, half
        self._units, self._progress, self._stepper = units, progress, Stepper(source)

    @torch.no_grad()
    def choose(
        self, limit: float, sample: Tensor, held_out: list[Tensor], is_scored: list[Tensor]
    ) -> Choice:
        """Widens by harm for each byte, no further than it must. The result has been measured."""
        exact = [Run(window) for window in held_out]
        for name in self._progress(self._source.blocks, "predicting", "layers"):
            self._stepper.advance(self._source.block(name), exact)
        best = self._measured([], exact, is_scored)
        if best.divergence <= limit:
            return best
        steps = self._steps(self._harms(sample))
        too_few, enough, found = 0, len(steps), None
        for _ in self._progress(range(len(steps).bit_length()), "choosing", "trials"):
            if enough - too_few > 1:
                count = (too_few + enough) // 2
                tried = self._measured(steps[:count], exact, is_scored)
                best = min(best, tried, key=lambda each: each.divergence)
                too_few, enough, found = (
                    (too_few, count, tried) if tried.divergence <= limit else (count, enough, found)
                )
        if found is None:
            raise ValueError(
                f"--max-kl is {limit}; with any layer quantized, the "
                f"least that was found is {best.divergence:.2g}"
            )
        return found

    def _steps(self, harms: Mapping[Step, float]) -> list[Step]:
        """A wider scheme that rounds inputs may do more harm, and is then passed over."""
        gains: list[tuple[float, Step]] = []
        for unit in self._units:
            level = 0
            while level + 1 < len(unit.schemes):
                gain, level = max(
                    (
                        (harms[unit, level] - harms[unit, to])
                        / max(unit.sizes[to] - unit.sizes[level], 1),
                        to,
                    )
                    for to in range(level + 1, len(unit.schemes))
                )
                gains.append((gain, (unit, level)))
        return [step for _, step in sorted(gains, key=lambda each: -each[0])]

    def _harms(self, window: Tensor) -> dict[Step, float]:
        """The divergence that each causes by itself. All go through each layer together."""
        plain, runs = Run(window), dict[Step, Run]()
        harms = {(unit, level): 0.0 for unit in self._units for level in range(len(unit.schemes))}
        for name in self._progress(self._source.blocks, "weighing", "layers"):
            block, start = self._block(name, {}), replace(plain)
            self._stepper.advance(block, [plain, *runs.values()])
            for unit, level in harms:
                if unit.layers[0].startswith(f"{name}.") and (scheme := unit.schemes[level]):
                    runs[unit, level], twin = replace(start), sharing_copy(block)
                    self._quantize(twin, name, dict.fromkeys(unit.layers, scheme))
                    self._stepper.advance(twin, [runs[unit, level]])
        exact = self._stepper.logits_of(plain)
        for step, run in runs.items():
            total = Accuracy()
            total.add(window, self._stepper.logits_of(run), exact)
            harms[step] = max(total.divergence, 0)
        return harms

    def _measured(self, steps: list[Step], exact: list[Run], is_scored: list[Tensor]) -> Choice:
        levels = dict(sorted(steps, key=lambda step: step[1]))
        chosen = (
            (name, unit.schemes[levels.get(unit, 0)])
            for unit in self._units
            for name in unit.layers
        )
        schemes = {name: scheme for name, scheme in chosen if scheme is not None}
        runs, total = [Run(each.tokens) for each in exact], Accuracy()
        for name in self._source.blocks:
            self._stepper.advance(self._block(name, schemes), runs)
        for run, reference, mask in zip(runs, exact, is_scored, strict=True):
            logits = self._stepper.logits_of(run), self._stepper.logits_of(reference)
            total.add(run.tokens, *logits, mask)
        return Choice(schemes, total.divergence / total.tokens)

    def _block(self, name: str, schemes: Mapping[str, Scheme]) -> torch.nn.Module:
        block = self._source.block(name)
        self._quantize(block, name, schemes)
        return block

    def _quantize(self, block: torch.nn.Module, name: str, schemes: Mapping[str, Scheme]) -> None:
        apply_stash(block, name, schemes, self._stash, self._recipe, self._half)
