"""What a model's folder holds, from its JSON files and its tensors' headers."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

from foothill.checkpoint.containers.block_fp8 import Decoded
from foothill.checkpoint.containers.contents import Contents
from foothill.checkpoint.containers.kinds import CONTAINERS, Container
from foothill.checkpoint.containers.layer import StoredLayer
from foothill.checkpoint.files import limits
from foothill.checkpoint.files.location import Location, locate
from foothill.checkpoint.files.shards import Entry, read_shards, weight_files
from foothill.checkpoint.files.text import CheckpointError, PathLike, and_others, read_json
from foothill.checkpoint.roles import is_diffusion
from foothill.schemes.scheme import FLOATS

FORMAT_VERSION = 1
VERSION_KEY, SOURCE_KEY = "foothill_format_version", "foothill_source"
CALIBRATED_KEY = "foothill_calibrated"

_DTYPE_NAMES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_ADAPTER = "adapter_config.json"


class Checkpoint:
    """A float or quantized model, by its folder or its name on the Hugging Face hub."""

    def __init__(self, model: PathLike | Location, *, headers_only: bool = False) -> None:
        """With `headers_only`, a hub's weights are fetched only as far as they are read."""
        self.location = model if isinstance(model, Location) else locate(model, headers_only)
        folder = self.location.folder
        path = folder / "config.json"
        self._set_config(folder, read_json(path) if path.exists() else {})
        container, stems = self._find_container()
        usual = "diffusion_pytorch_model" if self.is_diffusion else "model"
        entries, self.metadata = read_shards(self.location, [*stems, usual, "*"])
        self.format_version = self._checked_version()
        found = container.read(folder, self.config, entries) if container else Contents()
        self._set_contents(entries, found)
        self.notes += self._unread_files()
        if (folder / _ADAPTER).exists():
            cause = "describes an adapter, which is not implemented; merge it into the model"
            self.lacking.append(CheckpointError(folder / _ADAPTER, cause))

    def _set_config(self, folder: Path, config: dict[str, Any]) -> None:
        self.folder, self.config_path, self.config = folder, folder / "config.json", config
        self.is_diffusion = is_diffusion(config)
        for excess in limits.excesses_in(config):
            raise CheckpointError(self.config_path, excess)

    def _set_contents(self, entries: dict[str, Entry], found: Contents) -> None:
        self.stored = entries
        """As the files have them. In `entries`, block-scaled FP8 appears as floats."""
        decoded = self.stored | found.decoded
        self.entries = {name: each for name, each in decoded.items() if each is not None}
        self.layers = found.layers
        self.attention, self._unread = found.attention, found.unread
        self.lapses, self.float_labels = found.lapses, found.float_labels
        self.unwritten = found.draft_files + [each.form for each in self.attention.values()]
        """What a new checkpoint would lose."""
        self.foreign = self._with_siblings(found.foreign)
        """The label of each tensor in a scheme that Foothill lacks."""
        self.lacking = found.lacking
        """An error for each setting that changes the result, and that Foothill cannot apply."""
        self.problems = found.problems
        """What Foothill reads and servers do not."""
        self.notes = found.notes
        """What is there and is not used."""

    @property
    def paths(self) -> set[Path]:
        return {self.folder, self.config_path, *(each.path for each in self.stored.values())}

    @property
    def unquantized(self) -> dict[str, Entry]:
        used = {entry.name for layer in self.layers.values() for entry in layer.parts.values()}
        used.update(self.foreign)
        used.update(entry.name for each in self.attention.values() for entry in each.entries)
        return {name: entry for name, entry in self.entries.items() if name not in used}

    @property
    def blocks(self) -> dict[str, Decoded]:
        """The weights in block-scaled FP8."""
        return {name: each for name, each in self.entries.items() if isinstance(each, Decoded)}

    @property
    def is_quantized(self) -> bool:
        """Block-scaled FP8 alone counts as float."""
        return bool(self.layers or self.attention or self.foreign)

    @cached_property
    def dtype(self) -> str:
        """The model's: the one that its config names, or else that of most of its floats."""
        named = self.config.get("dtype") or self.config.get("torch_dtype")
        if named in _DTYPE_NAMES.values():
            return str(named)
        sizes = Counter({"BF16": 0})
        for entry in self.unquantized.values():
            sizes[entry.dtype] += entry.nbytes if entry.dtype in FLOATS else 0
        return _DTYPE_NAMES[sizes.most_common(1)[0][0]]

    @property
    def served_dtype(self) -> str:
        return "float16" if self.dtype == "float16" else "bfloat16"

    def missing(self, name: str) -> CheckpointError:
        paths = {entry.path for entry in self.entries.values()}
        place = paths.pop() if len(paths) == 1 else self.folder
        return CheckpointError(place, f"the tensor {name} is missing")

    def require_known_schemes(self) -> None:
        for name, label in self.foreign.items():
            raise self.entries[name].error(f"is in the scheme {label}, which Foothill lacks")
        for error in self.lacking:
            raise error
        self.require_described()
        for entry, layer in self.strays:
            raise entry.error(f"is no part of a {layer.scheme} layer, and is not implemented")

    def require_described(self) -> None:
        if self._unread:
            raise self._unread
        for entry in self.unquantized.values():
            entry.require_readable()
            is_weight = entry.name.endswith(("weight", "weight_packed"))
            if is_weight and entry.dtype not in (*FLOATS, "F64"):
                raise entry.error(f"is {entry.dtype}, but no description gives its scheme")

    @cached_property
    def strays(self) -> list[tuple[Entry, StoredLayer]]:
        """Each tensor of a quantized layer that its scheme has no place for."""
        owners = {each.weight.name.rpartition(".")[0]: each for each in self.layers.values()}
        found = []
        for entry in self.unquantized.values():
            prefix = entry.name.rpartition(".")[0]
            layer = owners.get(prefix) or self.layers.get(prefix)
            if layer is not None and not is_idle_zero_point(entry):
                found.append((entry, layer))
        return found

    def _with_siblings(self, foreign: dict[str, str]) -> dict[str, str]:
        """A foreign weight's scales are foreign too."""
        parts = (name.rpartition(".") for name in foreign)
        labels = {
            owner: foreign[owner + dot + part] for owner, dot, part in parts if "weight" in part
        }
        own = {entry.name for each in self.attention.values() for entry in each.entries}
        for name in self.entries if labels else ():
            owner, _, part = name.rpartition(".")
            if owner in labels and part != "bias" and name not in own:
                foreign.setdefault(name, labels[owner])
        return foreign

    def _find_container(self) -> tuple[Container | None, list[str]]:
        for container in CONTAINERS.values():
            if stems := container.stems_in(self.folder, self.config):
                return container, stems
        return None, []

    def _checked_version(self) -> int | None:
        version = self.metadata.get(VERSION_KEY)
        if version not in (None, *map(str, range(1, FORMAT_VERSION + 1))):
            raise CheckpointError(
                self.folder,
                f"has Foothill's format version {version}; this release reads up to "
                f"{FORMAT_VERSION}, so upgrade it",
            )
        return None if version is None else int(version)

    def _unread_files(self) -> list[str]:
        read = {entry.path for entry in self.entries.values()}
        unread = [path.name for path in weight_files(self.location) if path not in read]
        return (
            [f"{and_others(unread)}: not read, as not among the model's shards"] if unread else []
        )


def is_idle_zero_point(entry: Entry) -> bool:
    """Some tools store zeros for a symmetric scheme. In packed words, zeros would mean -8."""
    is_offset = entry.name.endswith((".weight_zero_point", ".weight_offset"))
    return is_offset and entry.dtype != "I32" and not entry.read().any()
