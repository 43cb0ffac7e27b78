"""A folder whose quantization_config names AWQ or GPTQ. Only the first is written."""

from pathlib import Path
from typing import Any

from foothill.checkpoint.containers.contents import Contents, Problem, Written
from foothill.checkpoint.containers.layer import find_layer
from foothill.checkpoint.containers.settings import KEY, settings_in
from foothill.checkpoint.files.shards import Entry
from foothill.checkpoint.files.text import CheckpointError
from foothill.checkpoint.roles import float_linear_layers
from foothill.schemes import SCHEMES

NAME = "awq"
STEM = "model"
DESCRIPTIONS: tuple[str, ...] = ("config.json",)
BIAS_DTYPE: str | None = None
SPLITS_FLOAT_EXPERTS = False

_BITS = 4
_FLOAT_LAYERS = "modules_to_not_convert"


def stems_in(folder: Path, config: dict[str, Any]) -> list[str] | None:
    method = settings_in(folder, config).content.get("quant_method")
    return [STEM] if str(method).lower() in (NAME, "gptq") else None


def read(folder: Path, config: dict[str, Any], entries: dict[str, Entry]) -> Contents:
    settings, contents = settings_in(folder, config), Contents()
    method, bits = settings.get("quant_method", str).lower(), settings.get("bits", int)
    keys = ("version", "format") if method == NAME else ("checkpoint_format", "format")
    stated = (settings.get(key, str) for key in keys)
    format = next(filter(None, stated), "gemm" if method == NAME else method).lower()
    is_plain = bits == _BITS and settings.get("zero_point", bool) is not False
    schemes = [each for each in SCHEMES.values() if each.container == method]
    scheme = next((each for each in schemes if each.container_settings["format"] == format), None)

    for name, entry in entries.items():
        prefix, _, part = name.rpartition(".")
        if part == "qweight" and scheme and is_plain:
            contents.add(find_layer(entries, entry, scheme, (settings.group_size(),)))
        elif part == "qzeros" and f"{prefix}.qweight" not in entries:
            raise CheckpointError(entry.path, f"the tensor {prefix}.qweight is missing")
        elif part in ("qweight", "weight_packed"):
            zeros = " without zero points" * (bits == _BITS and not is_plain)
            contents.foreign[name] = f"{method} of {bits} bits in the format {format}{zeros}"
    contents.note_if_unused()
    if not (contents.layers or contents.foreign):
        return contents

    contents.lacking += settings.lacking("dynamic")
    contents.refuse(settings.lacking("rotation"), "quantize without it")
    has_groups = any(0 < each.group_size < each.k for each in contents.layers.values())
    if has_groups and not settings.get("static_groups", bool):  # Else every input keeps its scale.
        contents.refuse(settings.lacking("desc_act"), "quantize without it")
    listed = settings.names(_FLOAT_LAYERS)
    for name in float_linear_layers(entries, contents.layers):
        if not any(each in name for each in listed):
            fix = f"add it to {_FLOAT_LAYERS}" if method == NAME else "quantize every layer"
            message = f"{name} is in float, and servers look for its qweight"
            contents.lapses["float layers are listed"] = Problem(message, fix)
            break
    return contents


def describe(config: dict[str, Any], written: Written) -> dict[str, dict[str, Any]]:
    ((scheme, group_size),) = written.group_sizes.items()
    settings = {
        "quant_method": NAME,
        "bits": _BITS,
        "group_size": group_size or -1,
        "zero_point": True,
        "version": scheme.container_settings["format"],
        _FLOAT_LAYERS: written.float_layers + written.float_experts,
    }
    return {"config.json": config | {KEY: settings}}
