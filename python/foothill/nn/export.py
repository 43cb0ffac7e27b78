"""Quantizing a checkpoint into a new folder, one tensor at a time."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foothill.checkpoint import FORMAT_VERSION, Checkpoint, CheckpointError
from foothill.checkpoint.containers import CONTAINERS
from foothill.checkpoint.contents import Written
from foothill.checkpoint.files import companion_files
from foothill.checkpoint.reader import SOURCE_KEY, VERSION_KEY
from foothill.checkpoint.shards import Entry
from foothill.checkpoint.writer import ShardWriter, check_target, staged, write_file
from foothill.nn.architecture import skeleton_of, stored_name
from foothill.nn.convert import is_transposed, linear_layers, outputs_and_inputs, select_layers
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
    if source.layers or source.foreign:
        raise CheckpointError(source.folder, "is already quantized; give the float model")
    source.require_known_schemes()
    companions = companion_files(source.folder)
    skeleton = skeleton_of(source)
    selected = select_layers(skeleton, skip)
    _check_tensors(source, skeleton, selected)
    stored = {
        stored_name(skeleton, f"{name}.{part}", source.entries): layer
        for name, layer in selected.items()
        for part in ("weight", "bias")
    }

    origin = model
    if Path(model).expanduser().is_dir():
        origin = os.path.join(".", os.path.relpath(source.folder.resolve(), target.resolve()))
    metadata = {"format": "pt", VERSION_KEY: str(FORMAT_VERSION), SOURCE_KEY: origin}
    is_quantized, float_bytes = {}, 0
    with staged(target, force) as folder:
        shards = ShardWriter(folder, container.STEM, shard_bytes, metadata)
        for entry in progress(list(source.entries.values())):
            quantized = entry.name in stored and entry.name.endswith(".weight")
            tensors = _convert(source, entry, stored.get(entry.name), chosen, group_size)
            for name, tensor in tensors.items():
                shards.add(name, tensor)
                is_quantized[name] = quantized
                float_bytes += 0 if quantized else tensor.nbytes
        shards.finish()

        classes = {"Conv1D" if is_transposed(layer) else "Linear" for layer in selected.values()}
        float_layers = [name for name in linear_layers(skeleton) if name not in selected]
        written = Written(chosen, group_size, is_quantized, classes, float_layers)
        for name, content in (container.describe(source.config, written) | companions).items():
            write_file(folder / name, content)
        files = sorted(path.name for path in folder.iterdir())

    ragged = [
        name
        for name, layer in selected.items()
        if group_size and outputs_and_inputs(layer)[1] % group_size
    ]
    source_bytes = sum(entry.nbytes for entry in source.entries.values())
    return Summary(len(selected), source_bytes, shards.total_bytes, float_bytes, files, ragged)


def _check_tensors(source: Checkpoint, skeleton: Any, selected: dict[str, Any]) -> None:
    """Finds a missing or misshapen tensor before any work is done."""
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping

    # Where transformers renames or joins tensors as it loads, only our own layers can be matched.
    converted = get_checkpoint_conversion_mapping(skeleton.config.model_type) is not None
    names: dict[Any, list[str]] = {}
    for name, parameter in skeleton.named_parameters(remove_duplicate=False):
        names.setdefault(parameter, []).append(name)
    matched = {
        stored_name(skeleton, name, source.entries) for tied in names.values() for name in tied
    }
    spare_shapes = {entry.shape for name, entry in source.entries.items() if name not in matched}
    for parameter, tied in names.items():
        ours = tied[0].rpartition(".")[0] in selected
        found = [stored_name(skeleton, name, source.entries) for name in tied]
        if not any(found) and (ours or not (converted or parameter.shape in spare_shapes)):
            raise source.missing(tied[0])
        for entry in (source.entries[name] for name in found if name):
            if entry.shape != parameter.shape:
                needed = list(parameter.shape)
                raise entry.error(f"has shape {list(entry.shape)}; config.json needs {needed}")
            if ours and entry.dtype not in FLOATS:
                raise entry.error(f"is {entry.dtype}; it must be {' or '.join(FLOATS)}")


def _convert(
    source: Checkpoint, entry: Entry, layer: Any, scheme: Scheme, group_size: int
) -> Tensors:
    values = entry.read()
    if layer is None:
        return {entry.name: values}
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
