"""Quantizing a checkpoint into a new folder, one tensor at a time."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foothill.checkpoint import FORMAT_VERSION, Checkpoint, CheckpointError
from foothill.checkpoint.files import companion_files
from foothill.checkpoint.reader import DESCRIPTION, SOURCE_KEY, UNQUANTIZED, VERSION_KEY
from foothill.checkpoint.schemes import W4A16, Tensors, checked_group_size, quantize_weight
from foothill.checkpoint.shards import FLOATS, Entry
from foothill.checkpoint.writer import ShardWriter, check_target, staged, write_file
from foothill.nn.architecture import skeleton_of, stored_name
from foothill.nn.convert import is_transposed, linear_layers, outputs_and_inputs, select_layers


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
    group_size = checked_group_size(scheme, group_size)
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
    description, float_bytes = {"model_quant_type": scheme.upper()}, 0
    with staged(target, force) as folder:
        stem = "model" if scheme == W4A16 else "quant_model_weights"
        shards = ShardWriter(folder, stem, shard_bytes, metadata)
        for entry in progress(list(source.entries.values())):
            quantized = entry.name in stored and entry.name.endswith(".weight")
            tensors = _convert(source, entry, stored.get(entry.name), scheme, group_size)
            for name, tensor in tensors.items():
                shards.add(name, tensor)
                description[name] = scheme.upper() if quantized else UNQUANTIZED
                float_bytes += 0 if quantized else tensor.nbytes
        shards.finish()

        config = dict(source.config)
        if scheme == W4A16:
            config["quantization_config"] = _compressed_tensors_config(
                skeleton, selected, group_size
            )
        else:
            write_file(folder / f"{DESCRIPTION}.json", description)
        write_file(folder / "config.json", config)
        for name, content in companions.items():
            write_file(folder / name, content)
        files = sorted(path.name for path in folder.iterdir())

    ragged = [
        name
        for name, layer in selected.items()
        if scheme == W4A16 and outputs_and_inputs(layer)[1] % group_size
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


def _convert(source: Checkpoint, entry: Entry, layer: Any, scheme: str, group_size: int) -> Tensors:
    values = entry.read()
    if layer is None:
        return {entry.name: values}
    # As when the model is loaded and then quantized.
    with np.errstate(over="ignore"):
        values = values.astype(source.dtype, copy=False)
    prefix, _, part = entry.name.rpartition(".")
    if part == "bias":
        return {entry.name: values if scheme == W4A16 else values.astype(np.float32)}
    try:
        tensors = quantize_weight(values.T if is_transposed(layer) else values, scheme, group_size)
    except ValueError as error:
        raise entry.error(str(error)) from error
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def _compressed_tensors_config(model: Any, selected: dict[str, Any], size: int) -> dict[str, Any]:
    targets = {"Conv1D" if is_transposed(layer) else "Linear" for layer in selected.values()}
    weights = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group"}
    group = {"targets": sorted(targets), "weights": weights | {"group_size": size}}
    return {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": group | {"input_activations": None}},
        "ignore": [name for name in linear_layers(model) if name not in selected],
    }
