"""A folder whose config.json has a quantization_config. Other methods' tensors are foreign."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foothill.checkpoint import limits
from foothill.checkpoint.contents import Contents, Written
from foothill.checkpoint.files import CheckpointError, require_at_most
from foothill.checkpoint.layer import StoredLayer, find_layer
from foothill.checkpoint.shards import Entry
from foothill.schemes import SCHEMES
from foothill.schemes.scheme import FLOATS, Scheme

NAME = "compressed-tensors"
STEM = "model"
BIAS_DTYPE: str | None = None
KEY = "quantization_config"

_WEIGHTS = ("weight", "weight_packed", "qweight")
_MXFP4_PARTS = ("_blocks", "_scales")
_KINDS = {dict: "an object", str: "a string", int: "a whole number", bool: "true or false"}
_FIELDS = {"num_bits": int, "type": str, "symmetric": bool, "strategy": str, "group_size": int}


@dataclass(frozen=True)
class _Section:
    """An object of the config, which knows its own name for messages."""

    path: Path
    name: str
    content: dict[str, Any]

    def get(self, key: str, kind: type, required: bool = False) -> Any:
        value = self.content.get(key)
        if kind is int and type(value) is float and value.is_integer():
            value = int(value)
        if type(value) is not kind and (required or value is not None):
            shown = repr(value)[: limits.NAME_LENGTH]
            raise self.error(key, f"is {shown}; it must be {_KINDS[kind]}")
        return value

    def section(self, key: str, required: bool = False) -> "_Section":
        return _Section(self.path, f"{self.name}{key}.", self.get(key, dict, required) or {})

    def error(self, key: str, cause: str) -> CheckpointError:
        return CheckpointError(self.path, f"{self.name}{key} {cause}")


def stems_in(folder: Path, config: dict[str, Any]) -> list[str] | None:
    return [STEM] if config.get(KEY) else None


def read(folder: Path, config: dict[str, Any], entries: dict[str, Entry]) -> Contents:
    settings = _Section(folder / "config.json", "", config).section(KEY)
    found = _scheme_of(settings)
    scheme, label = (None, found) if isinstance(found, str) else (found, found.name)
    group_sizes = _group_sizes(settings) if scheme else ()

    contents = Contents(lacking=list(_lacking_in(settings)))
    for name, entry in entries.items():
        prefix, _, part = name.rpartition(".")
        reordered = f"{prefix}.weight_g_idx" in entries
        is_float_weight = part == "weight" and entry.dtype in FLOATS
        if scheme and part == scheme.parts[0] and not (reordered or is_float_weight):
            contents.add(_find_layer(entries, entry, scheme, group_sizes))
        elif (part in _WEIGHTS or part.endswith(_MXFP4_PARTS)) and entry.dtype not in FLOATS:
            contents.foreign[name] = f"{label} with reordered groups" if reordered else label
        elif scheme and part == "weight_shape" and f"{prefix}.{scheme.parts[0]}" not in entries:
            raise CheckpointError(entry.path, f"the tensor {prefix}.{scheme.parts[0]} is missing")
        elif entry.dtype not in (*FLOATS, "F64", "I64", "BOOL") and not scheme:
            contents.foreign[name] = label
    if not (contents.layers or contents.foreign):
        contents.notes.append(f"config.json has a {KEY}, but no tensor is quantized; it is unused")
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
    return {"config.json": config | {KEY: quantization}}


def _groups_of(settings: _Section) -> list[_Section]:
    groups = settings.section("config_groups", required=True)
    return [groups.section(name, required=True) for name in groups.content]


def _lacking_in(settings: _Section) -> Iterator[CheckpointError]:
    cause = "is set, which changes the result and is not implemented"
    for key in ("transform_config", "kv_cache_scheme"):
        if settings.content.get(key):
            yield settings.error(key, cause)
    if settings.section("sparsity_config").get("format", str) not in (None, "dense"):
        yield settings.error("sparsity_config", cause)
    if settings.content.get("quant_method") == NAME and settings.content.get("config_groups"):
        for group in _groups_of(settings):
            if group.content.get("output_activations"):
                yield group.error("output_activations", cause)


def _scheme_of(settings: _Section) -> Scheme | str:
    """The one that describes every group, or else a label."""
    method = settings.get("quant_method", str) or "unnamed"
    if method != NAME:
        return "MXFP4" if method == "mxfp4" else method
    format = settings.get("format", str)
    schemes = [
        each
        for each in SCHEMES.values()
        if each.container == NAME and each.container_settings["format"] == format
    ]
    if not schemes:
        return f"{method} {format or ''}".strip()
    groups = _groups_of(settings)
    for scheme in schemes:
        if groups and all(_describes(scheme.container_settings, group) for group in groups):
            return scheme
    if any(group.section("weights").get("symmetric", bool) is False for group in groups):
        return f"{method} with zero points"
    return f"{method} other than {' or '.join(each.name for each in schemes)}"


def _describes(wanted: dict[str, Any], group: _Section) -> bool:
    weights, activations = group.section("weights", True), group.section("input_activations")
    return (
        group.get("format", str) in (None, wanted["format"])
        and weights.get("strategy", str) in (None, "group", "channel")
        and not weights.content.get("dynamic")
        and _has(weights, wanted["weights"])
        and bool(activations.content) == bool(wanted["input_activations"])
        and (not activations.content or _has(activations, wanted["input_activations"]))
    )


def _has(given: _Section, wanted: dict[str, Any]) -> bool:
    typed = {key: given.get(key, kind, key == "num_bits") for key, kind in _FIELDS.items()}
    stated = {key: value for key, value in (given.content | typed).items() if value is not None}
    stated = {"type": "int", "symmetric": True} | stated
    return all(stated.get(key) == value for key, value in wanted.items())


def _group_sizes(settings: _Section) -> tuple[int, ...]:
    stated = (group.section("weights").get("group_size", int) for group in _groups_of(settings))
    sizes = tuple(dict.fromkeys(max(size or 0, 0) for size in stated))
    require_at_most(settings.path, len(sizes), "group sizes", limits.GROUP_SIZES)
    require_at_most(settings.path, max(sizes), "values in a group", limits.GROUP_SIZE)
    return sizes


def _find_layer(
    entries: dict[str, Entry], weight: Entry, scheme: Scheme, group_sizes: tuple[int, ...]
) -> StoredLayer:
    """Its scales' shape tells its group, since `targets` may hold patterns that never finish."""
    layer, other = (find_layer(entries, weight, scheme, group_sizes[::step]) for step in (1, -1))
    sizes = {min(each.group_size or each.k, each.k) for each in (layer, other)}
    if len(sizes) > 1:
        cause = f"fits groups of both {min(sizes)} and {max(sizes)}; telling them apart by targets"
        raise weight.error(f"{cause} is not implemented")
    return layer
