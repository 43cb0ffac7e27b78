"""What a model's folder holds, from its JSON files and its tensors' headers."""

from collections import Counter
from functools import cached_property

from foothill.checkpoint.containers.contents import Contents
from foothill.checkpoint.containers.kinds import CONTAINERS, Container
from foothill.checkpoint.files import limits
from foothill.checkpoint.files.location import locate
from foothill.checkpoint.files.shards import Entry, read_shards, weight_files
from foothill.checkpoint.files.text import CheckpointError, PathLike, and_others, read_json
from foothill.schemes.scheme import FLOATS

FORMAT_VERSION = 1
VERSION_KEY, SOURCE_KEY = "foothill_format_version", "foothill_source"
CALIBRATED_KEY = "foothill_calibrated"

_DTYPE_NAMES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_ADAPTER = "adapter_config.json"


class Checkpoint:
    """A float or quantized model, by its folder or its name on the Hugging Face hub."""

    def __init__(self, model: PathLike, *, headers_only: bool = False) -> None:
        """With `headers_only`, a hub's weights are fetched only as far as they are read."""
        self.location = locate(model, headers_only)
        self.folder = self.location.folder
        self.config_path = self.folder / "config.json"
        self.config = read_json(self.config_path) if self.config_path.exists() else {}
        for excess in limits.excesses_in(self.config):
            raise CheckpointError(self.config_path, excess)
        container, stems = self._find_container()
        self.entries, self.metadata = read_shards(self.location, [*stems, "model", "*"])
        self.format_version = self._checked_version()

        found = container.read(self.folder, self.config, self.entries) if container else Contents()
        self.stored = self.entries
        """As the files have them. In `entries`, block-scaled FP8 appears as floats."""
        decoded = self.stored | found.decoded
        self.entries = {name: each for name, each in decoded.items() if each is not None}
        self.layers = found.layers
        self.lapses = found.lapses
        self.foreign = found.foreign
        """The label of each tensor in a scheme that Foothill lacks."""
        self.lacking = found.lacking
        """An error for each setting that changes the result, and that Foothill cannot apply."""
        self.problems = found.problems
        """What Foothill reads and servers do not."""
        self.notes = found.notes + self._unread_files()
        """What is there and is not used."""
        if (self.folder / _ADAPTER).exists():
            cause = "describes an adapter, which is not implemented; merge it into the model"
            self.lacking.append(CheckpointError(self.folder / _ADAPTER, cause))

    @property
    def unquantized(self) -> dict[str, Entry]:
        used = {entry.name for layer in self.layers.values() for entry in layer.parts.values()}
        used.update(self.foreign)
        return {name: entry for name, entry in self.entries.items() if name not in used}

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
        owners = {each.weight.name.rpartition(".")[0]: each for each in self.layers.values()}
        for entry in self.unquantized.values():
            entry.require_readable()
            prefix, _, part = entry.name.rpartition(".")
            if part.endswith(("weight", "weight_packed")) and entry.dtype not in (*FLOATS, "F64"):
                raise entry.error(f"is {entry.dtype}, but no description gives its scheme")
            layer = owners.get(prefix) or self.layers.get(prefix)
            if layer is not None and not is_idle_zero_point(entry):
                raise entry.error(f"is no part of a {layer.scheme} layer, and is not implemented")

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
