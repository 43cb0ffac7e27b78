"""What a model's folder holds, from its JSON files and its tensors' headers."""

import operator
from collections import Counter
from pathlib import Path
from typing import Any

from foothill.checkpoint.files import CheckpointError, PathLike, find_folder, read_json
from foothill.checkpoint.layer import StoredLayer, find_layer
from foothill.checkpoint.schemes import DUAL_LEVEL, W4A16, W8A8
from foothill.checkpoint.shards import FLOATS, Entry, read_shards

FORMAT_VERSION = 1
VERSION_KEY, SOURCE_KEY = "foothill_format_version", "foothill_source"
DESCRIPTION = "quant_model_description"
UNQUANTIZED = "FLOAT"

_DTYPE_NAMES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


class Checkpoint:
    """A float or quantized model, by its folder or its name on the Hugging Face hub."""

    def __init__(self, model: PathLike) -> None:
        self.folder = find_folder(model)
        self.config_path = self.folder / "config.json"
        self.config = read_json(self.config_path) if self.config_path.exists() else {}
        description = self._find_description()
        stems = ["model", "*"]
        if description is not None:
            suffix = description.stem.removeprefix(DESCRIPTION)
            stems = [f"quant_model_weight{suffix or 's'}", "quant_model_weight*", *stems]
        self.entries, self.metadata = read_shards(self.folder, stems)
        self.format_version = self._checked_version()

        self.layers: dict[str, StoredLayer] = {}
        self.foreign: dict[str, str] = {}
        """The label of each tensor in a scheme that Foothill lacks."""
        if description is not None:
            self._read_description(description)
        elif self.config.get("quantization_config"):
            self._read_quantization_config(self.config["quantization_config"])

    @property
    def unquantized(self) -> dict[str, Entry]:
        used = {entry.name for layer in self.layers.values() for entry in layer.parts.values()}
        used.update(self.foreign)
        return {name: entry for name, entry in self.entries.items() if name not in used}

    @property
    def dtype(self) -> str:
        """The model's: the one that its config names, or else that of most of its floats."""
        named = self.config.get("dtype") or self.config.get("torch_dtype")
        if named in _DTYPE_NAMES.values():
            return str(named)
        sizes = Counter({"BF16": 0})
        for entry in self.unquantized.values():
            sizes[entry.dtype] += entry.nbytes if entry.dtype in FLOATS else 0
        return _DTYPE_NAMES[sizes.most_common(1)[0][0]]

    def missing(self, name: str) -> CheckpointError:
        paths = {entry.path for entry in self.entries.values()}
        place = paths.pop() if len(paths) == 1 else self.folder
        return CheckpointError(place, f"the tensor {name} is missing")

    def require_known_schemes(self) -> None:
        for name, label in self.foreign.items():
            raise self.entries[name].error(f"is in the scheme {label}, which Foothill lacks")
        for entry in self.unquantized.values():
            is_weight = entry.name.endswith(("weight", "weight_packed"))
            if is_weight and entry.dtype not in (*FLOATS, "F64"):
                raise entry.error(f"is {entry.dtype}, but no description gives its scheme")

    def _find_description(self) -> Path | None:
        found = sorted(self.folder.glob(f"{DESCRIPTION}*.json"))
        if len(found) > 1 and found[0].stem != DESCRIPTION:
            raise CheckpointError(self.folder, f"has {len(found)} {DESCRIPTION} files; keep one")
        return found[0] if found else None

    def _checked_version(self) -> int | None:
        version = self.metadata.get(VERSION_KEY)
        if version not in (None, *map(str, range(1, FORMAT_VERSION + 1))):
            raise CheckpointError(
                self.folder,
                f"has Foothill's format version {version}; this release reads up to "
                f"{FORMAT_VERSION}, so upgrade it",
            )
        return None if version is None else int(version)

    def _read_description(self, path: Path) -> None:
        # Settings such as model_quant_type stand among the tensors, whose names have dots.
        labels = {
            name: label.strip().upper()
            for name, label in read_json(path).items()
            if isinstance(label, str) and "." in name
        }
        for name, label in labels.items():
            entry = self.entries.get(name)
            if entry is None:
                if label == UNQUANTIZED and name.endswith("lm_head.weight"):
                    continue  # A tied output layer is listed but not stored.
                raise CheckpointError(path, f"lists the tensor {name}, which is missing")
            if label.lower() not in (DUAL_LEVEL, W8A8):
                if label != UNQUANTIZED:
                    self.foreign[name] = label
            elif name.endswith(".weight"):
                self._add(find_layer(self.entries, entry, label.lower()))

    def _read_quantization_config(self, config: Any) -> None:
        try:
            label, group_sizes = _w4a16_groups(config)
        except (AttributeError, KeyError, TypeError) as error:
            cause = f"has a malformed quantization_config ({type(error).__name__}: {error})"
            raise CheckpointError(self.config_path, cause) from error
        for name, entry in self.entries.items():
            prefix, _, part = name.rpartition(".")
            reordered = f"{prefix}.weight_g_idx" in self.entries
            if label == W4A16 and part == "weight_packed" and not reordered:
                self._add(find_layer(self.entries, entry, W4A16, group_sizes))
            elif part in ("weight", "weight_packed", "qweight") and entry.dtype not in FLOATS:
                self.foreign[name] = f"{label} with reordered groups" if reordered else label
            elif (
                label == W4A16
                and part == "weight_shape"
                and f"{prefix}.weight_packed" not in self.entries
            ):
                raise CheckpointError(entry.path, f"the tensor {prefix}.weight_packed is missing")

    def _add(self, layer: StoredLayer) -> None:
        self.layers[layer.name] = layer


def _w4a16_groups(config: dict[str, Any]) -> tuple[str, tuple[int, ...]]:
    """w4a16 and its group sizes, or else a label for the scheme."""
    method = config.get("quant_method", "unnamed")
    if method != "compressed-tensors" or config.get("format") != "pack-quantized":
        return f"{method} {config.get('format') or ''}".strip(), ()
    sizes = []
    for group in config["config_groups"].values():
        weights = group["weights"]
        if not weights.get("symmetric", True):
            return f"{method} with zero points", ()
        is_int4 = operator.index(weights["num_bits"]) == 4 and weights.get("type", "int") == "int"
        if not is_int4 or group.get("input_activations"):
            return f"{method} other than {W4A16}", ()
        sizes.append(max(operator.index(weights.get("group_size") or 0), 0))
    return W4A16, tuple(sizes)
