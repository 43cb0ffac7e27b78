"""A folder whose config.json has a quantization_config. Other methods' tensors are foreign."""

import operator
from pathlib import Path
from typing import Any

from foothill.checkpoint.contents import Contents, Written
from foothill.checkpoint.files import CheckpointError
from foothill.checkpoint.layer import find_layer
from foothill.checkpoint.shards import Entry
from foothill.schemes import SCHEMES
from foothill.schemes.scheme import FLOATS, Scheme

NAME = "compressed-tensors"
STEM = "model"
BIAS_DTYPE: str | None = None

_KEY = "quantization_config"
_WEIGHTS = ("weight", "weight_packed", "qweight")


def stems_in(folder: Path, config: dict[str, Any]) -> list[str] | None:
    return [STEM] if config.get(_KEY) else None


def read(folder: Path, config: dict[str, Any], entries: dict[str, Entry]) -> Contents:
    try:
        found = _scheme_of(config[_KEY])
        group_sizes = () if isinstance(found, str) else _group_sizes(config[_KEY])
    except (AttributeError, KeyError, TypeError) as error:
        cause = f"has a malformed {_KEY} ({type(error).__name__}: {error})"
        raise CheckpointError(folder / "config.json", cause) from error
    scheme, label = (None, found) if isinstance(found, str) else (found, found.name)

    contents = Contents()
    for name, entry in entries.items():
        prefix, _, part = name.rpartition(".")
        reordered = f"{prefix}.weight_g_idx" in entries
        is_float_weight = part == "weight" and entry.dtype in FLOATS
        if scheme and part == scheme.parts[0] and not (reordered or is_float_weight):
            contents.add(find_layer(entries, entry, scheme, group_sizes))
        elif part in _WEIGHTS and entry.dtype not in FLOATS:
            contents.foreign[name] = f"{label} with reordered groups" if reordered else label
        elif scheme and part == "weight_shape" and f"{prefix}.{scheme.parts[0]}" not in entries:
            raise CheckpointError(entry.path, f"the tensor {prefix}.{scheme.parts[0]} is missing")
    return contents


def describe(config: dict[str, Any], written: Written) -> dict[str, dict[str, Any]]:
    settings, size = written.scheme.container_settings, written.group_size
    strategy = {"strategy": "group", "group_size": size} if size else {"strategy": "channel"}
    group = {
        "targets": sorted(written.layer_classes),
        "weights": settings["weights"] | strategy,
        "input_activations": settings["input_activations"],
    }
    quantization = {
        "quant_method": NAME,
        "format": settings["format"],
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": written.float_layers,
    }
    return {"config.json": config | {_KEY: quantization}}


def _scheme_of(config: dict[str, Any]) -> Scheme | str:
    """The one that describes every group, or else a label."""
    method, format = config.get("quant_method", "unnamed"), config.get("format")
    schemes = [
        each
        for each in SCHEMES.values()
        if method == each.container == NAME and each.container_settings["format"] == format
    ]
    if not schemes:
        return f"{method} {format or ''}".strip()
    groups = config["config_groups"].values()
    for scheme in schemes:
        if all(_describes(scheme.container_settings, group) for group in groups):
            return scheme
    if not all(group["weights"].get("symmetric", True) for group in groups):
        return f"{method} with zero points"
    return f"{method} other than {' or '.join(each.name for each in schemes)}"


def _describes(settings: dict[str, Any], group: dict[str, Any]) -> bool:
    activations = group.get("input_activations")
    if settings["input_activations"] is None:
        return not activations and _has(group["weights"], settings["weights"])
    return bool(activations) and all(
        _has(group[role], settings[role]) for role in ("weights", "input_activations")
    )


def _has(given: dict[str, Any], wanted: dict[str, Any]) -> bool:
    defaults = {"type": "int", "symmetric": True}
    stated = defaults | given | {"num_bits": operator.index(given["num_bits"])}
    return all(stated.get(key) == value for key, value in wanted.items())


def _group_sizes(config: dict[str, Any]) -> tuple[int, ...]:
    sizes = (group["weights"].get("group_size") for group in config["config_groups"].values())
    return tuple(max(operator.index(size or 0), 0) for size in sizes)
