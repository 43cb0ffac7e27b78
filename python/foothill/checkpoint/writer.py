"""Writing a checkpoint's files, a shard at a time."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from foothill.arrays._backend import Array
from foothill.checkpoint.files import first_line


def write_file(path: Path, content: bytes | dict[str, Any]) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(
            content
            if isinstance(content, bytes)
            else (json.dumps(content, indent=2) + "\n").encode()
        )
    except OSError as error:
        # A failed write does not say which file it was.
        raise OSError(error.errno, error.strerror, str(path)) from error


class ShardWriter:
    """Holds at most `limit` bytes of tensors, or one that is larger."""

    def __init__(self, folder: Path, stem: str, limit: int, metadata: dict[str, str]) -> None:
        self._folder, self._stem, self._limit, self._metadata = folder, stem, limit, metadata
        self._pending: dict[str, Array] = {}
        self._pending_bytes = 0
        self._shards: list[list[str]] = []
        self.total_bytes = 0

    def add(self, name: str, tensor: Array) -> None:
        if self._pending and self._pending_bytes + tensor.nbytes > self._limit:
            self._flush()
        self._pending[name] = np.asarray(tensor, order="C")
        self._pending_bytes += tensor.nbytes
        self.total_bytes += tensor.nbytes

    def finish(self, last_metadata: dict[str, str] | None = None) -> None:
        """Names the shards, now that their number is known."""
        self._metadata = self._metadata | (last_metadata or {})
        self._flush()
        count = len(self._shards)
        weight_map: dict[str, str] = {}
        for number, names in enumerate(self._shards, 1):
            file = f"{self._stem}{f'-{number:05}-of-{count:05}' if count > 1 else ''}.safetensors"
            self._draft(number).rename(self._folder / file)
            weight_map |= dict.fromkeys(names, file)
        if count > 1:
            index = {"metadata": {"total_size": self.total_bytes}, "weight_map": weight_map}
            write_file(self._folder / f"{self._stem}.safetensors.index.json", index)

    def _draft(self, number: int) -> Path:
        return self._folder / f"{self._stem}-{number:05}.safetensors"

    def _flush(self) -> None:
        self._shards.append(list(self._pending))
        path = self._draft(len(self._shards))
        try:
            save_file(self._pending, path, self._metadata)
        except SafetensorError as error:
            raise OSError(None, first_line(error), str(path)) from error
        # The library writes a private temporary file; a checkpoint is as readable as its folder.
        path.chmod(self._folder.stat().st_mode & 0o666)
        self._pending, self._pending_bytes = {}, 0
