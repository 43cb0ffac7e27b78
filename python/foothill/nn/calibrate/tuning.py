"""Calibration for a checkpoint: its text, its ranks, and the schemes that --max-kl may choose."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from foothill._calls.view import Type
from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.files.corpus import Corpus
from foothill.checkpoint.outline import in_natural_order
from foothill.checkpoint.output.team import Team
from foothill.checkpoint.roles import EXPERT, fused_with
from foothill.nn.calibrate.budget import Budget, Unit
from foothill.nn.calibrate.calibration import Calibration, Outcome
from foothill.nn.calibrate.stash import DiskStash
from foothill.nn.calibrate.windows import calibration_windows, repeated_tokens
from foothill.nn.layers.expert_layout import ROLES, Layout, is_stack
from foothill.nn.models.architecture import load_tokenizer, model_class_and_config
from foothill.nn.models.loading import Loaded
from foothill.nn.models.progress import Progress
from foothill.nn.models.replacing import half_dtype_for
from foothill.nn.models.selection import outputs_and_inputs
from foothill.schemes import SCHEMES
from foothill.schemes.recipe import Recipe
from foothill.schemes.scheme import Header, Scheme, Sizes
from foothill.serving.deployment import Deployment, Kind, on_chip
from foothill.serving.servers import Server

_HELD_OUT_SHARE = 4
_WEIGHED_TOKENS = 256
_LEARNED_PHRASE, _LEAST_NEW_TOKENS = 12, 256


@dataclass(frozen=True)
class Tuning:
    text: Path
    windows: list[Tensor]
    max_kl: float | None = None
    server: Server | None = None
    soc: str | None = None

    @staticmethod
    def windows_of(corpus: Corpus, source: Checkpoint, count: int | None) -> list[Tensor]:
        return calibration_windows(
            corpus, load_tokenizer(source), model_class_and_config(source)[1], count
        )


@dataclass(frozen=True)
class Tuned:
    schemes: dict[str, Scheme]
    notes: list[str]
    divergence: float | None = None


def tune(
    source: Checkpoint,
    skeleton: Any,
    recipe: Recipe,
    schemes: dict[str, Scheme],
    tuning: Tuning,
    stash: DiskStash,
    team: Team,
    progress: Progress,
) -> Tuned:
    dtype, windows, spares = getattr(torch, source.dtype), tuning.windows, None
    if tuning.max_kl is not None:
        windows = [each for i, each in enumerate(windows, 1) if i % _HELD_OUT_SHARE]
        held_out = tuning.windows[_HELD_OUT_SHARE - 1 :: _HELD_OUT_SHARE]
        is_new = _new_tokens(tuning.text, held_out, windows)
        with on_chip(tuning.soc):
            ladders = _Ladders(source, skeleton, recipe, schemes, tuning.server)
        spares = {
            name: [each for each in ladder if each is not schemes[name]]
            for names, ladder in ladders.all.items()
            for name in names
        }
    models: list[Loaded] = []

    def calibrate() -> tuple[dict[str, str], list[str]]:
        models.append(Loaded(source, torch.float32, by_layers=True, allows_unplaced=True))
        outcome = Calibration(models[0], recipe, schemes, stash, dtype, spares).run(
            windows, team, progress
        )
        return {name: each.name for name, each in outcome.schemes.items()}, outcome.starved

    outcomes = team.each(calibrate)
    changed = {
        name: SCHEMES[each[name]] for name in schemes for each, _ in outcomes if name in each
    }
    outcome = Outcome(
        changed, sorted((name for _, names in outcomes for name in names), key=in_natural_order)
    )
    if tuning.max_kl is None:
        return Tuned(schemes | changed, outcome.notes)

    def choose(limit: float) -> tuple[dict[str, str], float]:
        units = [ladders.unit(names, changed, stash) for names in ladders.all]
        budget = Budget(models[0], stash, recipe, half_dtype_for(dtype), units, progress)
        choice = budget.choose(limit, windows[0][:_WEIGHED_TOKENS], held_out, is_new)
        return {name: each.name for name, each in choice.schemes.items()}, choice.divergence

    chosen, divergence = team.first(partial(choose, tuning.max_kl))
    if not chosen:
        raise ValueError("the chip or the server takes no layer in this scheme, nor in a wider one")
    return Tuned({name: SCHEMES[each] for name, each in chosen.items()}, outcome.notes, divergence)


def _new_tokens(text: Path, held_out: list[Tensor], fitted: list[Tensor]) -> list[Tensor]:
    """The weights have learned the others by heart, so those would meet any limit."""
    is_new = [~each for each in repeated_tokens(held_out, fitted, _LEARNED_PHRASE)]
    count = sum(int(each[1:].sum()) for each in is_new)
    if count < _LEAST_NEW_TOKENS:
        raise CheckpointError(
            text,
            f"repeats itself: {count} of the {sum(map(len, held_out))} tokens that --max-kl holds "
            f"out are new, and it needs {_LEAST_NEW_TOKENS}; give more varied text",
        )
    return is_new


class _Ladders:
    """For each set of fused layers, the schemes that the chip and the server take."""

    def __init__(
        self,
        source: Checkpoint,
        skeleton: Any,
        recipe: Recipe,
        schemes: dict[str, Scheme],
        server: Server | None,
    ) -> None:
        self._skeleton, self._recipe, self._dtype = skeleton, recipe, getattr(torch, source.dtype)
        half = Type.float16 if source.dtype == "float16" else Type.bfloat16
        self._deployment = Deployment(half, server=server, model_type=source.config["model_type"])
        together: dict[str, list[str]] = {}
        for name in schemes:
            expert = EXPERT.fullmatch(name)
            together.setdefault(
                expert["block"] if expert else min(fused_with(name, schemes)), []
            ).append(name)
        self.all = {
            tuple(names): self._ladder(names, schemes[names[0]]) for names in together.values()
        }

    def _ladder(self, names: list[str], narrow: Scheme) -> list[Scheme]:
        wide = [SCHEMES[narrow.wider]] if narrow.wider else []
        wide = [each for each in wide if all(map(each.goes_with, self._recipe.schemes))]
        return [
            scheme
            for scheme in (narrow, *wide)
            if all(self._takes(scheme, kind) for kind in self._kinds(names))
        ]

    def _takes(self, scheme: Scheme, kind: Kind) -> bool:
        quantized = kind.in_scheme(scheme, self._recipe.group_size_of(scheme))
        return not (scheme.obstacle(*kind.sizes[:2]) or any(self._deployment.flaws_of(quantized)))

    def _kinds(self, names: list[str]) -> list[Kind]:
        first, shapes = self._skeleton.get_submodule(names[0]), self._shapes(names)
        count = Layout.of(first).count if is_stack(first) else int(bool(EXPERT.fullmatch(names[0])))
        has_bias = any(name.endswith("bias") for name, _ in first.named_parameters())
        return [
            Kind(
                name,
                None,
                Sizes(n, k),
                (("bias", Header("F32", (n,))),) * has_bias,
                tuple((each, shapes[each][0]) for each in fused_with(name, shapes)),
                count,
            )
            for name, (n, k) in list(shapes.items())[: len(ROLES)]
        ]

    def _shapes(self, names: list[str] | tuple[str, ...]) -> dict[str, tuple[int, int]]:
        """Of each layer, under its name in the stash."""
        first = self._skeleton.get_submodule(names[0])
        if not is_stack(first):
            return {name: outputs_and_inputs(self._skeleton.get_submodule(name)) for name in names}
        layout = Layout.of(first)
        roles = list(zip(ROLES, layout.shapes, strict=True))
        return {
            f"{names[0]}.{number}.{role}": shape
            for number in range(layout.count)
            for role, shape in roles
        }

    def unit(self, names: tuple[str, ...], changed: dict[str, Scheme], stash: DiskStash) -> Unit:
        shapes = self._shapes(names)
        ladder = [
            each
            for each in self.all[names]
            if not (each.needs_calibration and changed.keys() & set(names))
        ]
        sizes = [sum(stash.size_of((scheme.name, name)) for name in shapes) for scheme in ladder]
        return Unit(
            names,
            (*ladder, None),
            (*sizes, sum(n * k for n, k in shapes.values()) * self._dtype.itemsize),
        )
