"""Quantizing a checkpoint into a new folder, one tensor at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foothill.arrays._backend import Array
from foothill.checkpoint import FORMAT_VERSION, Checkpoint, CheckpointError, compressed_tensors
from foothill.checkpoint.companions import companion_files
from foothill.checkpoint.containers import CONTAINERS
from foothill.checkpoint.contents import Written
from foothill.checkpoint.files import and_others
from foothill.checkpoint.fusion import mixed_fusions
from foothill.checkpoint.output import check_target, staged
from foothill.checkpoint.provenance import Digest, origin_of
from foothill.checkpoint.reader import VERSION_KEY
from foothill.checkpoint.shards import Entry
from foothill.checkpoint.writer import ShardWriter, write_file
from foothill.nn.architecture import skeleton_of
from foothill.nn.matching import Match, match_tensors
from foothill.nn.selection import is_transposed, linear_layers, outputs_and_inputs, select_layers
from foothill.schemes import group_sizes, scheme_named
from foothill.schemes.scheme import FLOATS, Scheme, Tensors


@dataclass(frozen=True)
class Summary:
    layers: int
    source_bytes: int
    bytes: int
    float_bytes: int
    files: list[str]
    ragged_layers: list[str]
    """Those whose last group is short."""
    notes: list[str]
    warnings: list[str]
    """Why servers would refuse what was written."""


def quantize_checkpoint(
    model: str,
    target: Path,
    scheme: str,
    *,
    skip: Iterable[str],
    group_size: int | None,
    shard_bytes: int,
    force: bool,
    progress: Callable[[list[Entry]], Iterable[Entry]],
) -> Summary:
    group_size, chosen = group_sizes([scheme], group_size)[scheme], scheme_named(scheme)
    container = CONTAINERS[chosen.container]
    source = Checkpoint(model)
    check_target(target, force, source.folder)
    if labels := {each.scheme for each in source.layers.values()} | {*source.foreign.values()}:
        cause = f"is already quantized, in {min(labels)}; give the float model"
        raise CheckpointError(source.folder, cause)
    source.require_known_schemes()
    companions = companion_files(source.folder)
    skeleton = skeleton_of(source)
    match = match_tensors(source, skeleton)
    selection = select_layers(skeleton, skip, chosen, _unwritable_layers(skeleton, match))
    selected = selection.layers
    layer_of = _layer_of_each_tensor(selected, match)

    metadata = {"format": "pt", VERSION_KEY: str(FORMAT_VERSION), **origin_of(source, target)}
    config = {key: value for key, value in source.config.items() if key != compressed_tensors.KEY}
    is_quantized, float_bytes, digest = {}, 0, Digest(source)
    with staged(target, force) as folder:
        shards = ShardWriter(folder, container.STEM, shard_bytes, metadata)
        for entry in progress(list(source.entries.values())):
            values = entry.read()
            digest.add(entry, values)
            tensors = {entry.name: values}
            if entry.name in layer_of:
                tensors = _convert(source, entry, values, layer_of[entry.name], chosen, group_size)
            del values
            quantized = entry.name in layer_of and entry.name.endswith(".weight")
            for name, tensor in tensors.items():
                shards.add(name, tensor)
                is_quantized[name] = quantized
                float_bytes += 0 if quantized else tensor.nbytes
        shards.finish(digest.as_metadata())

        classes = {"Conv1D" if is_transposed(layer) else "Linear" for layer in selected.values()}
        unstored = [name for names in match.ties for name in names if name not in match.floats]
        float_layers = _float_layers(skeleton, selected, match)
        written = Written(chosen, group_size, is_quantized, classes, float_layers, unstored)
        for name, content in (container.describe(config, written) | companions).items():
            write_file(folder / name, content)
        files = sorted(path.name for path in folder.iterdir())

    ragged = [
        name
        for name, layer in selected.items()
        if group_size and outputs_and_inputs(layer)[1] % group_size
    ]
    notes = source.notes + selection.notes
    if copied := [entry.name for entry in match.left_out + match.unplaced]:
        notes.append(f"{and_others(copied)}: copied in float, as predicting text does not use them")
    schemes = {name: scheme if name in selected else None for name in linear_layers(skeleton)}
    warnings = {each.message: each.fix for each, _ in mixed_fusions(schemes)}
    return Summary(
        len(selected),
        sum(entry.nbytes for entry in source.entries.values()),
        shards.total_bytes,
        float_bytes,
        files,
        ragged,
        notes,
        [f"{message}; {fix}" for message, fix in warnings.items()],
    )


def _unwritable_layers(skeleton: Any, match: Match) -> dict[str, str]:
    shared = {name for names in match.ties for name in names}
    reasons = {}
    for name in linear_layers(skeleton):
        if f"{name}.weight" in shared:
            reasons[name] = "it shares its weight with another layer"
        elif f"{name}.weight" not in match.floats:
            reasons[name] = "the file holds its weight in another form"
    return reasons


def _layer_of_each_tensor(selected: dict[str, Any], match: Match) -> dict[str, Any]:
    layers = {}
    for name, layer in selected.items():
        bias = match.floats.get(f"{name}.bias") or match.added_biases.get(name)
        for entry in filter(None, (match.floats[f"{name}.weight"], bias)):
            if entry.dtype not in FLOATS:
                raise entry.error(f"is {entry.dtype}; it must be {' or '.join(FLOATS)}")
            layers[entry.name] = layer
    return layers


def _float_layers(skeleton: Any, selected: dict[str, Any], match: Match) -> list[str]:
    """Under the model's names and the file's, since loaders differ in which they look up."""
    names = [name for name in linear_layers(skeleton) if name not in selected]
    entries = [match.floats.get(f"{name}.weight") for name in names]
    for entry in filter(None, (*entries, *match.left_out, *match.unplaced)):
        if entry.name.endswith(".weight") and len(entry.shape) == 2:
            names.append(entry.name.removesuffix(".weight"))
    return list(dict.fromkeys(names))


def _convert(
    source: Checkpoint, entry: Entry, values: Array, layer: Any, scheme: Scheme, group_size: int
) -> Tensors:
    # As when the model is loaded and then quantized.
    with np.errstate(over="ignore"):
        values = values.astype(source.dtype, copy=False)
    prefix, _, part = entry.name.rpartition(".")
    if part == "bias":
        return {entry.name: values.astype(CONTAINERS[scheme.container].BIAS_DTYPE or values.dtype)}
    try:
        tensors = scheme.quantize(values.T if is_transposed(layer) else values, group_size)
    except ValueError as error:
        raise entry.error(str(error)) from error
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}
