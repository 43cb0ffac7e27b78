"""A diffusers pipeline's folder: an index, and a folder for each component."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foothill.checkpoint.files.location import Location
from foothill.checkpoint.files.text import CheckpointError, read_json
from foothill.checkpoint.reader import Checkpoint

INDEX = "model_index.json"
_TRANSFORMER = re.compile(r"transformer(_\d+)?")
_OTHER_WEIGHTS = re.compile(r".*\.(bin|pt|pth|ckpt|onnx|onnx_data|msgpack)(\.index\.json)?")


@dataclass(frozen=True)
class Pipeline:
    location: Location
    index: dict[str, Any]

    @classmethod
    def at(cls, location: Location) -> "Pipeline | None":
        path = location.folder / INDEX
        return cls(location, read_json(path)) if path.exists() else None

    @property
    def folder(self) -> Path:
        return self.location.folder

    @property
    def components(self) -> dict[str, str]:
        """The library of each that is there."""
        return {
            name: str(value[0])
            for name, value in self.index.items()
            if re.fullmatch(r"[a-z]\w*", name) and isinstance(value, list) and any(value[:1])
        }

    def transformers(self) -> dict[str, Checkpoint]:
        """The components that are quantized. Wan 2.2 has two."""
        if not (names := list(filter(_TRANSFORMER.fullmatch, self.components))):
            cause = "lists no transformer; quantizing a UNet is not implemented"
            raise CheckpointError(self.folder / INDEX, cause)
        return {
            name: Checkpoint(Location(self._fetched(name), pipeline=self.location))
            for name in names
        }

    def fetch_others(self) -> list[Path]:
        return [self._fetched(name) for name in self.components if not _TRANSFORMER.fullmatch(name)]

    def other_files(self) -> dict[str, Path]:
        """By their paths from the folder. Weights beside the index repeat the components'."""
        paths = [each for each in self.folder.iterdir() if not _is_weights(each)]
        for folder in self.fetch_others():
            is_repeated = any(folder.glob("*.safetensors"))
            paths += (
                each
                for each in folder.rglob("*")
                if not (is_repeated and _OTHER_WEIGHTS.fullmatch(each.name))
            )
        return {
            path.relative_to(self.folder).as_posix(): path
            for path in sorted(paths)
            if path.is_file() and not path.name.startswith(".")
        }

    def _fetched(self, name: str) -> Path:
        self.location.fetch_folder(name)
        if not (self.folder / name).is_dir():
            raise CheckpointError(self.folder / name, f"is missing, though {INDEX} lists it")
        return self.folder / name


def _is_weights(path: Path) -> bool:
    return path.suffix == ".safetensors" or bool(_OTHER_WEIGHTS.fullmatch(path.name))
