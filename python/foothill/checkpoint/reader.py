"""What a model's folder holds, from its JSON files and its tensors' headers."""

from collections import Counter

from foothill.checkpoint.containers import CONTAINERS, Container
from foothill.checkpoint.contents import Contents
from foothill.checkpoint.files import CheckpointError, PathLike, find_folder, read_json
from foothill.checkpoint.shards import Entry, read_shards
from foothill.schemes.scheme import FLOATS

FORMAT_VERSION = 1
VERSION_KEY, SOURCE_KEY = "foothill_format_version", "foothill_source"

_DTYPE_NAMES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


class Checkpoint:
    """A float or quantized model, by its folder or its name on the Hugging Face hub."""

    def __init__(self, model: PathLike) -> None:
        self.folder = find_folder(model)
        self.config_path = self.folder / "config.json"
        self.config = read_json(self.config_path) if self.config_path.exists() else {}
        container, stems = self._find_container()
        self.entries, self.metadata = read_shards(self.folder, [*stems, "model", "*"])
        self.format_version = self._checked_version()

        found = container.read(self.folder, self.config, self.entries) if container else Contents()
        self.layers = found.layers
        self.foreign = found.foreign
        """The label of each tensor in a scheme that Foothill lacks."""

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
