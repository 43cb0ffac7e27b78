"""msmodelslim's folder, where a description gives each tensor's scheme."""

from pathlib import Path
from typing import Any

from foothill.checkpoint.contents import Contents, Written
from foothill.checkpoint.files import CheckpointError, read_json
from foothill.checkpoint.layer import find_layer
from foothill.checkpoint.shards import Entry
from foothill.schemes import SCHEMES

NAME = "modelslim"
STEM = "quant_model_weights"
BIAS_DTYPE: str | None = "float32"

_DESCRIPTION = "quant_model_description"
_UNQUANTIZED = "FLOAT"


def stems_in(folder: Path, config: dict[str, Any]) -> list[str] | None:
    descriptions = _descriptions_in(folder)
    if not descriptions:
        return None
    suffix = descriptions[0].stem.removeprefix(_DESCRIPTION)
    return [f"quant_model_weight{suffix or 's'}", "quant_model_weight*"]


def read(folder: Path, config: dict[str, Any], entries: dict[str, Entry]) -> Contents:
    path, contents = _descriptions_in(folder)[0], Contents()
    schemes = {name.upper(): each for name, each in SCHEMES.items() if each.container == NAME}
    # Settings such as model_quant_type stand among the tensors, whose names have dots.
    labels = {
        name: label.strip().upper()
        for name, label in read_json(path).items()
        if isinstance(label, str) and "." in name
    }
    for name, label in labels.items():
        entry = entries.get(name)
        if entry is None:
            if label == _UNQUANTIZED and name.endswith("lm_head.weight"):
                continue  # A tied output layer is listed but not stored.
            raise CheckpointError(path, f"lists the tensor {name}, which is missing")
        if label not in schemes:
            if label != _UNQUANTIZED:
                contents.foreign[name] = label
        elif name.endswith(f".{schemes[label].parts[0]}"):
            contents.add(find_layer(entries, entry, schemes[label]))
    return contents


def describe(config: dict[str, Any], written: Written) -> dict[str, dict[str, Any]]:
    label = written.scheme.name.upper()
    labels = {name: label if each else _UNQUANTIZED for name, each in written.is_quantized.items()}
    return {f"{_DESCRIPTION}.json": {"model_quant_type": label, **labels}, "config.json": config}


def _descriptions_in(folder: Path) -> list[Path]:
    found = sorted(folder.glob(f"{_DESCRIPTION}*.json"))
    if len(found) > 1 and found[0].stem != _DESCRIPTION:
        raise CheckpointError(folder, f"has {len(found)} {_DESCRIPTION} files; keep one")
    return found
