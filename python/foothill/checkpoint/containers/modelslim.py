"""msmodelslim's folder, where a description gives each tensor's scheme."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from foothill.checkpoint.containers import attention
from foothill.checkpoint.containers.contents import Contents, Problem, Written
from foothill.checkpoint.containers.layer import find_layer
from foothill.checkpoint.containers.settings import KEY, NOT_IMPLEMENTED, settings_in
from foothill.checkpoint.files import limits
from foothill.checkpoint.files.shards import Entry
from foothill.checkpoint.files.text import CheckpointError, printable, read_json, read_range
from foothill.checkpoint.roles import DRAFT_ROTATION, is_diffusion
from foothill.schemes import SCHEMES
from foothill.schemes.scheme import Scheme

NAME = "modelslim"
STEM = "quant_model_weights"
BIAS_DTYPE: str | None = "float32"
SPLITS_FLOAT_EXPERTS = True

_DESCRIPTION = "quant_model_description"
DESCRIPTIONS: tuple[str, ...] = "config.json", f"{_DESCRIPTION}.json"
_UNQUANTIZED = "FLOAT"
_VERSION = "1.0.0"
_DEFAULT_GROUP_SIZE = 32
"""Of the MX schemes' loaders."""
_OUTPUT = "lm_head.weight"
# The labels and the tensors' shapes say the same.
_SUMMARIES = ("version", "model_quant_type", "group_size", "is_rot_used", "quant_method")
_OF_ATTENTION = "kv_cache_type", "kv_quant_type", "fa_quant_type", "indexer_quant_type"
# vLLM builds their output layer before it ties it, and looks its label up.
_NEED_A_TIED_OUTPUT_LISTED = ("llama", "mistral")


def stems_in(folder: Path, config: dict[str, Any]) -> list[str] | None:
    descriptions = _descriptions_in(folder)
    if not (descriptions or _description_in_config(folder, config)):
        return None
    suffix = descriptions[0].stem.removeprefix(_DESCRIPTION) if descriptions else ""
    return [f"quant_model_weight{suffix or 's'}", "quant_model_weight*"]


def read(folder: Path, config: dict[str, Any], entries: dict[str, Entry]) -> Contents:
    contents = Contents()
    path, description = _find_description(folder, config, contents)
    if not is_diffusion(config):
        contents.attention = attention.of_modelslim(path, description, entries)
    taken = {entry.name for each in contents.attention.values() for entry in each.entries}
    taken |= {f"{owner}.quant_type" for owner in contents.attention}
    taken |= {*_OF_ATTENTION} if contents.attention else set()
    has_version = description.get("version") == _VERSION
    schemes = {
        _label_of(each): each
        for each in SCHEMES.values()
        if each.container == NAME
        and each.container_settings.get("has_version", has_version) == has_version
    }
    size = description.get("group_size")
    group_sizes = (size,) if type(size) is int and 0 < size <= limits.GROUP_SIZE else ()
    labels = {name: value for name, value in description.items() if name not in taken}
    for name, value in labels.items():
        entry = entries.get(name)
        label = value.strip().upper() if isinstance(value, str) else None
        if entry is None and ("." not in name or name.endswith("_type") or label is None):
            # A block's quant_type may repeat what its layers' labels say.
            if label != _UNQUANTIZED and not ("." in name and label in schemes):
                _read_setting(path, name, value, contents)
        elif label is None:
            raise CheckpointError(path, f"has no string for {name}; it must name a scheme")
        elif entry is None:
            if label != _UNQUANTIZED or not (_is_tied_output(name) or is_diffusion(config)):
                raise CheckpointError(path, f"lists the tensor {name}, which is missing")
        elif label not in schemes:
            if label != _UNQUANTIZED:
                contents.foreign[name] = label
        elif name.endswith(f".{schemes[label].parts[0]}"):
            contents.add(find_layer(entries, entry, schemes[label], group_sizes))
    used = (SCHEMES[layer.scheme].container_settings for layer in contents.layers.values())
    is_found = is_diffusion(config) or path.name in DESCRIPTIONS
    if not (is_found or (contents.layers and all(each.get("any_file_name") for each in used))):
        fix = f"rename it to {_DESCRIPTION}.json"
        contents.problems.append(Problem(f"servers do not look for {path.name}", fix))
    contents.float_labels = {name for name, each in description.items() if each == _UNQUANTIZED}
    for name in {layer.scheme for layer in contents.layers.values()}:
        needed = SCHEMES[name].container_settings.get("description", {}).get("group_size")
        has_groups = any(
            each.scheme == name and each.group_size for each in contents.layers.values()
        )
        if (
            needed is not None
            and not has_groups
            and description.get("group_size", _DEFAULT_GROUP_SIZE if needed else None) != needed
        ):
            message = f"{path.name} has the group_size {size}, by which servers misread {name}"
            rule = "is stated" if "group_size" not in description else "of the description"
            contents.lapses[f"group_size {rule}"] = Problem(message, f"set it to {needed}")
    contents.problems += _problems_of(path, labels, config, entries)
    return contents


def describe(config: dict[str, Any], written: Written) -> dict[str, dict[str, Any]]:
    schemes = sorted(
        written.group_sizes, key=lambda each: "is_no_model_type" in each.container_settings
    )
    settings = {"model_quant_type": _label_of(schemes[0])}
    for scheme in schemes:
        settings |= scheme.container_settings.get("description", {})
    labels = {
        name: _label_of(each) if each else _UNQUANTIZED for name, each in written.tensors.items()
    }
    labels |= dict.fromkeys(filter(_is_tied_output, written.tied_outputs), _UNQUANTIZED)
    labels |= {f"{name}.weight": _UNQUANTIZED for name in written.float_aliases}
    return {f"{_DESCRIPTION}.json": settings | labels, "config.json": config}


def _label_of(scheme: Scheme) -> str:
    return str(scheme.container_settings.get("label", scheme.name.upper()))


def _is_tied_output(name: str) -> bool:
    return name.endswith(_OUTPUT)


def _read_setting(path: Path, key: str, value: Any, contents: Contents) -> None:
    if not value or key in _SUMMARIES:
        return
    parts = value if isinstance(value, dict) else {}
    if key == "metadata":
        if "quarot" in parts:
            error = CheckpointError(path, f"metadata.quarot rotates at run time{NOT_IMPLEMENTED}")
            contents.refuse([error], "quantize with online: false")
    elif key == "optional" and parts.keys() == {"quarot"}:
        contents.draft_files.append("optional.quarot")
        contents.notes.append(
            "QuaRot's rotation is already in the weights; only draft models read optional.quarot"
        )
    elif key == "optional" or key.endswith("_type"):
        shown = ", ".join(parts) or value
        contents.lacking.append(CheckpointError(path, f"sets {key} to {shown}{NOT_IMPLEMENTED}"))
    else:
        contents.notes.append(printable(f"{path.name} sets {key}, which Foothill does not know"))


def _problems_of(
    path: Path, description: dict[str, Any], config: dict[str, Any], entries: dict[str, Entry]
) -> Iterator[Problem]:
    if read_range(path, 0, 3) == codecs.BOM_UTF8:
        message = f"{path.name} starts with a BOM, which Foothill reads and servers do not"
        yield Problem(message, "save it as UTF-8 without a BOM")
    for name, label in description.items():
        if name in entries and label != label.strip().upper():
            message = f"{name} has the label {label!r}, which Foothill reads and servers do not"
            yield Problem(message, f"write the labels of {path.name} in upper case")
            break
    needed = [
        name
        for name, each in entries.items()
        if name.endswith(".weight")
        and len(each.shape) == 2
        and name != DRAFT_ROTATION
        and not is_diffusion(config)
    ]
    needed += [_OUTPUT] if config.get("model_type") in _NEED_A_TIED_OUTPUT_LISTED else []
    if unlisted := [name for name in needed if name not in description]:
        message = f"{path.name} lacks {unlisted[0]}, which is a KeyError in vllm-ascend"
        yield Problem(message, f'add "{unlisted[0]}": "{_UNQUANTIZED}" to it')


def _find_description(
    folder: Path, config: dict[str, Any], contents: Contents
) -> tuple[Path, dict[str, Any]]:
    """vllm-ascend opens the file only if config.json has no settings. SGLang opens it first."""
    files, inner = _descriptions_in(folder), _description_in_config(folder, config)
    if inner and not (files and is_diffusion(config)):
        in_file = read_json(files[0]) if files and files[0].name in DESCRIPTIONS else {}
        if any(in_file.get(name) != label for name, label in inner.items() if "." in name):
            message = f"only config.json has the description, and {_DESCRIPTION}.json is read"
            contents.lapses["the description is a file"] = Problem(
                message, f"save its {KEY} under that name"
            )
        return folder / "config.json", inner
    if settings_in(folder, config).content:
        message = f"config.json has a {KEY}, which is read in place of {files[0].name}"
        contents.lapses["the config has no other settings"] = Problem(message, "remove it")
    return files[0], read_json(files[0])


def _description_in_config(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    settings = settings_in(folder, config).content
    has_labels = any(name.endswith(".weight") for name in settings)
    return settings if has_labels and (settings.get("quant_method") or "ascend") == "ascend" else {}


def _descriptions_in(folder: Path) -> list[Path]:
    found = sorted(folder.glob(f"{_DESCRIPTION}*.json"))
    if len(found) > 1 and found[0].stem != _DESCRIPTION:
        raise CheckpointError(folder, f"has {len(found)} {_DESCRIPTION} files; keep one")
    return found
