"""Quantizing a diffusers pipeline: its transformers are written anew, and the rest is copied."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from foothill.checkpoint.output.ownership import record_of_pipeline
from foothill.checkpoint.output.staging import staged
from foothill.checkpoint.output.team import Team
from foothill.checkpoint.pipeline import Pipeline
from foothill.nn.models.progress import Progress
from foothill.nn.quantize.export import Export, Summary
from foothill.schemes.recipe import Recipe


class _Source(NamedTuple):
    folder: Path
    paths: set[Path]


def write_pipeline(
    pipeline: Pipeline,
    recipe: Recipe,
    target: Path,
    shard_bytes: int,
    force: bool,
    progress: Progress,
    team: Team,
) -> dict[str, Summary]:
    transformers = pipeline.transformers()
    exports = {name: Export(each, recipe) for name, each in transformers.items()}
    copies: dict[str, bytes | Path] = {**pipeline.other_files()}
    for name, export in exports.items():
        copies |= {f"{name}/{file}": content for file, content in export.companions.items()}
    source = _Source(pipeline.folder, {p for each in transformers.values() for p in each.paths})
    summaries = {}
    with ExitStack() as stage:
        folder = team.first(lambda: stage.enter_context(staged(target, force, source, copies)))
        record = team.first(lambda: record_of_pipeline(folder))
        for name, export in exports.items():
            (folder / name).mkdir(exist_ok=True)
            places = folder / name, target / name
            summaries[name] = export.fill(*places, shard_bytes, progress, team, record)
        team.first(stage.close)
    return summaries
