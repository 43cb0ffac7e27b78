"""The versions of a model that `eval` sets side by side."""

from math import prod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from foothill._core import memory_info
from foothill.checkpoint import Checkpoint
from foothill.checkpoint.containers import block_fp8
from foothill.checkpoint.files.corpus import Corpus
from foothill.checkpoint.output.team import Team
from foothill.checkpoint.reader import CALIBRATED_KEY
from foothill.cli.report import progress, size_in_words
from foothill.nn.calibrate.tuning import Tuning
from foothill.nn.calibrate.windows import repeated_tokens
from foothill.nn.evaluate.scoring import WHOLE_LAYER, Accuracy, measure_accuracy
from foothill.nn.evaluate.speed import measure_speed
from foothill.nn.models.layerwise import NotLayeredError
from foothill.nn.models.loading import Loaded
from foothill.nn.quantize.export import Export
from foothill.schemes import FLOAT
from foothill.schemes.recipe import Recipe

_SHARD_BYTES = 10**9
# So many tokens in a row are hardly in two texts by chance.
_TELLING_PHRASE = 32


def name_of(checkpoint: Checkpoint) -> str:
    schemes = sorted({layer.scheme for layer in checkpoint.layers.values()})
    forms = sorted({each.form for each in checkpoint.attention.values()})
    return "+".join(schemes + [block_fp8.LABEL] * bool(checkpoint.blocks) + forms)


def tuning_for(
    source: Checkpoint,
    corpus: Corpus | None,
    count: int | None,
    scored: list[Tensor],
    notes: list[str],
) -> Tuning | None:
    if corpus is None:
        return None
    windows = Tuning.windows_of(corpus, source, count)
    if share := float(torch.cat(repeated_tokens(scored, windows, _TELLING_PHRASE)).float().mean()):
        notes.append(
            f"{share:.1%} of the scored text is in the calibration text too, "
            "which flatters the result"
        )
    return Tuning(corpus.path, windows)


def written(
    source: Checkpoint, recipes: list[Recipe], tuning: Tuning | None, folder: Path, notes: list[str]
) -> dict[str, Checkpoint]:
    versions = {}
    for number, (recipe, export) in enumerate(
        [(each, Export(source, each, tuning)) for each in recipes]
    ):
        summary = export.write(folder / str(number), _SHARD_BYTES, False, progress, Team())
        notes += [note for note in summary.notes if "copied" not in note]
        used = [
            each.name
            for each in recipe.schemes
            if each.name in summary.schemes or each is recipe.linear
        ]
        versions["+".join(used)] = Checkpoint(folder / str(number))
    return versions


def accuracies(
    versions: dict[str, Checkpoint], windows: list[Tensor], dtype: str, notes: list[str]
) -> list[Accuracy]:
    smoothed = {
        name
        for name, each in versions.items()
        if FLOAT in versions and _is_smoothed(each, versions[FLOAT])
    }

    def measured(by_layers: bool) -> list[Accuracy]:
        shared: dict[object, Tensor] = {}
        models = {
            name: Loaded(
                each, getattr(torch, dtype), by_layers, shared, rounds_block_inputs=name != FLOAT
            )
            for name, each in versions.items()
        }
        notes.extend(note for each in models.values() for note in each.notes)
        return measure_accuracy(models, windows, smoothed.__contains__, progress)

    try:
        results = measured(by_layers=True)
    except NotLayeredError:
        notes.append("the model passes values around its layers, so it was held whole")
        results = measured(by_layers=False)
    if any(each.is_rotated for each in results):
        notes.append(
            "the hidden states are in another basis than the float model's, as after QuaRot or "
            "SpinQuant, so no layer's error is measured or drawn"
        )
    if any(name.endswith(f".{WHOLE_LAYER}") for each in results for name in each.layer_errors):
        notes.append(
            "smoothing or a rotation has changed the inputs of some layers, "
            "so their errors are of whole decoder layers"
        )
    return results


def _is_smoothed(version: Checkpoint, source: Checkpoint) -> bool:
    """Another tool's smoothing shows in the norms."""
    if version is source or CALIBRATED_KEY in version.metadata:
        return version.metadata.get(CALIBRATED_KEY) == "smoothed"
    return any(
        (entry.read().astype(np.float32) != source.entries[name].read().astype(np.float32)).any()
        for name, entry in version.unquantized.items()
        if len(entry.shape) == 1
        and name in source.entries
        and source.entries[name].shape == entry.shape
    )


def speeds(
    versions: dict[str, Checkpoint], window: Tensor, dtype: str, notes: list[str]
) -> list[tuple[float, float]]:
    """None at all unless the models fit side by side, as they take turns."""
    from transformers import GenerationConfig

    kind = getattr(torch, dtype)
    packed = sum(
        part.nbytes
        for each in versions.values()
        for layer in each.layers.values()
        for part in layer.parts.values()
    )
    floats = sum(
        prod(entry.shape) for each in versions.values() for entry in each.unquantized.values()
    )
    # While a model loads, its file's floats are there too.
    needed = packed + floats * (kind.itemsize + 2)
    free, _ = memory_info()
    if needed > free:
        notes.append(
            f"speeds are left out, as they need {size_in_words(needed)} of "
            f"memory and {size_in_words(free)} is free"
        )
        return []
    shared: dict[object, Tensor] = {}
    models = [Loaded(each, kind, shared=shared).model for each in versions.values()]
    for model in models:
        # A model's own settings could stop the timed steps early, or add work to them.
        model.generation_config = GenerationConfig()
    return measure_speed(models, window)
