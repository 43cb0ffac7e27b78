"""Quantizing a checkpoint into a new folder, one tensor at a time."""

import shutil
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import NamedTuple

import torch

from foothill.checkpoint import FORMAT_VERSION, Checkpoint
from foothill.checkpoint.containers.contents import Written
from foothill.checkpoint.containers.kinds import CONTAINERS, Container
from foothill.checkpoint.containers.settings import without_settings
from foothill.checkpoint.files.companions import companion_files
from foothill.checkpoint.files.text import and_others
from foothill.checkpoint.output.ownership import record_of_copies
from foothill.checkpoint.output.staging import staged
from foothill.checkpoint.output.team import Team
from foothill.checkpoint.output.writer import Shard, ShardWriter, name_shards, write_file
from foothill.checkpoint.provenance import Digest, origin_of
from foothill.checkpoint.reader import CALIBRATED_KEY, VERSION_KEY
from foothill.checkpoint.roles import float_matrices
from foothill.nn.calibrate.calibration import Calibration
from foothill.nn.calibrate.stash import DiskStash
from foothill.nn.calibrate.tuning import Tuned, Tuning, tune
from foothill.nn.layers.expert_layout import stacked_experts
from foothill.nn.models.architecture import skeleton_of
from foothill.nn.models.layerwise import decoder_layers
from foothill.nn.models.matching import match_tensors
from foothill.nn.models.progress import Progress
from foothill.nn.models.selection import (
    Selection,
    is_transposed,
    linear_layers,
    outputs_and_inputs,
    select_layers,
)
from foothill.nn.quantize import repacking
from foothill.nn.quantize.jobs import Conversion
from foothill.schemes import FLOAT, SCHEMES, written_schemes
from foothill.schemes.recipe import Recipe
from foothill.schemes.scheme import Scheme
from foothill.serving.deployment import obstacle_in_diffusion
from foothill.serving.problems import mixed_fusions
from foothill.serving.servers import DIFFUSION_SERVER


@dataclass(frozen=True)
class Summary:
    layers: int
    schemes: dict[str, int]
    """How many layers have each."""
    quantized_share: float
    """Of the parameters."""
    source_bytes: int
    bytes: int
    float_bytes: int
    files: list[str]
    ragged_layers: list[str]
    """Those whose last group is short."""
    held_out_kl: float | None
    widened: dict[str, list[str]]
    """The layers that --max-kl gave each wider scheme."""
    notes: list[str]
    warnings: list[str]


class _Share(NamedTuple):
    """What one rank wrote."""

    shards: list[Shard]
    labels: dict[str, str | None]
    float_bytes: int


class Export:
    def __init__(
        self,
        source: Checkpoint,
        recipe: Recipe | None = None,
        tuning: Tuning | None = None,
        *,
        targets: Mapping[str, Scheme] | None = None,
    ) -> None:
        """A quantized source is repacked, by the recipe or else into `targets`."""
        if recipe and source.is_quantized:
            targets = repacking.targets_for(source, recipe, tuning is not None)
        source.require_known_schemes()
        self._source, self._tuning, self._targets = source, tuning, targets or {}
        self.companions, self._uncopied = companion_files(source.folder) if recipe else ({}, [])
        recipe = repacking.recipe_for(source, targets) if targets else recipe
        assert recipe
        self._recipe = recipe
        self._skeleton = skeleton_of(source)
        self._match = match_tensors(source, self._skeleton)
        self._served = DIFFUSION_SERVER.models.get(str(source.config.get("_class_name")))
        if targets:
            self._selection = Selection(repacking.by_model_names(self._match, targets), [])
        else:
            self._selection = select_layers(self._skeleton, recipe, self._barred())
        self._container = _container_of(list(dict.fromkeys(self._selection.schemes.values())))

    def _barred(self) -> dict[str, str]:
        match, skeleton = self._match, self._skeleton
        shared = {name for names in match.ties for name in names}
        reasons = Calibration.barred(skeleton, self._recipe)
        blocks = tuple(f"{name}." for name in decoder_layers(skeleton))
        for name in linear_layers(skeleton) | stacked_experts(skeleton):
            entry = match.floats.get(f"{name}.weight")
            if f"{name}.weight" in shared:
                reasons[name] = "it shares its weight with another layer"
            elif not (name in match.experts or (entry and entry.name.endswith(".weight"))):
                reasons[name] = "the file holds its weight in another form"
            elif self._tuning and self._tuning.max_kl is not None and not name.startswith(blocks):
                reasons[name] = "it is in no decoder layer"
            elif self._served and self._recipe.linear:
                sizes = outputs_and_inputs(skeleton.get_submodule(name))
                if reason := obstacle_in_diffusion(self._served, name, self._recipe.linear, *sizes):
                    reasons[name] = reason
        return reasons

    def write(
        self, target: Path, shard_bytes: int, force: bool, progress: Progress, team: Team
    ) -> Summary:
        with ExitStack() as stage:
            texts = [self._tuning.text] if self._tuning else []
            staging = staged(target, force, self._source, self.companions, texts)
            folder = team.first(lambda: stage.enter_context(staging))
            summary = self.fill(folder, target, shard_bytes, progress, team)
            team.first(stage.close)
        return summary

    def fill(
        self,
        folder: Path,
        target: Path,
        shard_bytes: int,
        progress: Progress,
        team: Team,
        more_metadata: Mapping[str, str] | None = None,
    ) -> Summary:
        """The folder has the companions, and will become `target`."""
        source, tuned, stash = self._source, Tuned(self._selection.schemes, []), None
        metadata = {"format": "pt", VERSION_KEY: str(FORMAT_VERSION), **(more_metadata or {})}
        metadata |= team.first(lambda: record_of_copies(folder))
        if self._tuning:
            stash = DiskStash(folder / "stash")
            work = tuned.schemes, self._tuning, stash, team, progress
            tuned = tune(source, self._skeleton, self._recipe, *work)
            may_widen = self._tuning.max_kl is not None
            is_smoothed = any(
                each.rounds_inputs or (may_widen and each.wider)
                for each in self._selection.schemes.values()
            )
            metadata[CALIBRATED_KEY] = "smoothed" if is_smoothed else "fitted"
        if not self._targets:
            metadata |= origin_of(source, target) | self._digest(team, progress).as_metadata()
        schemes = {} if self._targets else tuned.schemes
        conversion = Conversion(
            self._match,
            self._skeleton,
            self._recipe,
            schemes,
            self._container,
            stash,
            self._targets,
        )
        shares = team.each(
            lambda: _write_share(
                conversion, folder, self._container.STEM, shard_bytes, metadata, team, progress
            )
        )
        files = team.first(lambda: self._finish(folder, conversion, tuned, shares))
        return self._summary(tuned, shares, files)

    def _digest(self, team: Team, progress: Progress) -> Digest:
        digest = Digest(self._source)

        def own_parts() -> list[bytes]:
            for name in progress(
                list(self._source.stored)[team.rank :: team.size], "reading", "tensors"
            ):
                digest.add(name)
            return digest.parts

        digest.parts = [part for parts in team.each(own_parts) for part in parts]
        return digest

    def _finish(
        self, folder: Path, conversion: Conversion, tuned: Tuned, shares: list[_Share]
    ) -> list[str]:
        match, modules = self._match, dict(self._skeleton.named_modules())
        shutil.rmtree(folder / "stash", ignore_errors=True)
        name_shards([shard for each in shares for shard in each.shards], self._container.STEM)
        labels = {name: label for each in shares for name, label in each.labels.items()}
        used = [*dict.fromkeys([*self._recipe.schemes, *tuned.schemes.values()])]
        float_experts = [
            match.experts[name].prefix if name in match.experts else name
            for name in stacked_experts(self._skeleton)
            if name not in tuned.schemes
        ]
        float_layers = [*dict.fromkeys(map(conversion.served_name, self._float_layers(tuned)))]
        written = Written(
            {name: SCHEMES.get(labels[name] or "") for name in sorted(labels)},
            {
                each: self._recipe.group_size_of(each)
                for each in used
                if each in tuned.schemes.values()
            },
            {"Conv1D" if is_transposed(modules[name]) else "Linear" for name in tuned.schemes},
            float_layers,
            [*map(conversion.served_name, float_experts)],
            [name for names in match.ties for name in names if name not in match.floats],
            [*map(self._served.alias_of, float_layers)] if self._served else [],
        )
        config = without_settings(self._source.config)
        for name, content in self._container.describe(config, written).items():
            write_file(folder / name, content)
        return sorted(path.name for path in folder.iterdir())

    def _float_layers(self, tuned: Tuned) -> list[str]:
        """Under the model's names and the file's, since loaders differ in which they look up."""
        match, modules = self._match, dict(self._skeleton.named_modules())
        names = [name for name in linear_layers(self._skeleton) if name not in tuned.schemes]
        owners = {name.removesuffix(".weight"): entry for name, entry in match.floats.items()}
        kept = [
            each
            for name, each in owners.items()
            if name not in tuned.schemes and not isinstance(modules.get(name), torch.nn.Embedding)
        ]
        entries = {
            each.name: each for each in (*kept, *match.converted, *match.left_out, *match.unplaced)
        }
        return names + list(float_matrices(entries, match.checkpoint.layers))

    def _summary(self, tuned: Tuned, shares: list[_Share], files: list[str]) -> Summary:
        source, match, counts, ragged, parameters = self._source, self._match, Counter[str](), [], 0
        for name, scheme in tuned.schemes.items():
            if name in match.experts:
                layout = match.experts[name].layout
                shapes = layout.shapes * layout.count
            else:
                shapes = [outputs_and_inputs(self._skeleton.get_submodule(name))]
            counts[scheme.name] += len(shapes)
            parameters += sum(map(prod, shapes))
            ragged += [name] * any(k % (self._recipe.group_size_of(scheme) or 1) for _, k in shapes)
        total = sum(prod(entry.shape) for entry in source.unquantized.values())
        share = parameters / (total + sum(each.n * each.k for each in source.layers.values()))

        notes = source.notes + self._selection.notes + tuned.notes
        if self._targets:
            notes.append("the source was quantized, and its numbers are repacked unchanged")
        floats = source.unquantized
        if copied := [each.name for each in match.left_out + match.unplaced if each.name in floats]:
            notes.append(
                f"{and_others(copied)}: copied in float, as predicting text does not use them"
            )
        if self._uncopied:
            notes.append(
                f"{and_others(self._uncopied)}: not copied, as too large for a companion file"
            )
        names = {name: each.name for name, each in tuned.schemes.items()}
        mixes = {
            each.message: each.fix
            for each, _ in mixed_fusions(dict.fromkeys(linear_layers(self._skeleton)) | names)
        }
        warnings = [f"{message}; {fix}" for message, fix in mixes.items()]
        if share < 1 / 2:
            warnings.append(
                f"only {share:.0%} of the parameters are quantized, "
                "so the model is little smaller or faster"
            )
        widened: dict[str, list[str]] = {}
        for name, asked in self._selection.schemes.items() if tuned.divergence is not None else ():
            if tuned.schemes.get(name) is not asked:
                widened.setdefault(names.get(name, FLOAT), []).append(name)
        sizes = [
            sum(shard.bytes for each in shares for shard in each.shards),
            sum(each.float_bytes for each in shares),
        ]
        source_bytes = sum(entry.nbytes for entry in source.stored.values())
        return Summary(
            counts.total(),
            dict(counts),
            share,
            source_bytes,
            sizes[0],
            sizes[1],
            files,
            ragged,
            tuned.divergence,
            widened,
            notes,
            warnings,
        )


def _container_of(schemes: list[Scheme]) -> Container:
    first, last = schemes[0], schemes[-1]
    if not first.goes_with(last):
        choices = ", ".join(
            name for name, each in written_schemes().items() if each.goes_with(last)
        )
        raise ValueError(
            f"{first.name} and {last.name} cannot share a checkpoint; "
            f"{last.name} goes with {choices} or {FLOAT}"
        )
    return CONTAINERS[first.container]


def _write_share(
    conversion: Conversion,
    folder: Path,
    stem: str,
    shard_bytes: int,
    metadata: dict[str, str],
    team: Team,
    progress: Progress,
) -> _Share:
    labels, float_bytes = {}, 0
    with ShardWriter(
        folder, stem + f".{team.rank}" * (team.size > 1), shard_bytes, metadata
    ) as shards:
        for job in progress(conversion.jobs()[team.rank :: team.size], "quantizing", "layers"):
            for name, tensor, scheme in job():
                shards.add(name, tensor)
                labels[name] = scheme.name if scheme else None
                float_bytes += 0 if scheme else tensor.nbytes
        shards.flush()
    return _Share(shards.shards, labels, float_bytes)
