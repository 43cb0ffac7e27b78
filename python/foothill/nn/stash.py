"""Where calibrated layers wait until it is known which are written."""

import hashlib
from pathlib import Path

from foothill.checkpoint.safetensors_file import read_header
from foothill.checkpoint.writer import ShardWriter
from foothill.schemes.scheme import Tensors

Key = tuple[str, str]
"""A scheme's name, or FLOAT for what smoothing changed; and a module's name."""


class DiskStash:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def __contains__(self, key: Key) -> bool:
        return self._path(key).exists()

    def __getitem__(self, key: Key) -> Tensors:
        return {entry.name: entry.read() for entry in read_header(self._path(key))[0]}

    def __setitem__(self, key: Key, tensors: Tensors) -> None:
        with ShardWriter(self._folder, self._path(key).name, 1 << 62, {}) as file:
            for name, tensor in tensors.items():
                file.add(name, tensor)
            file.flush()
        file.shards[0].path.rename(self._path(key))

    def size_of(self, key: Key) -> int:
        return sum(entry.nbytes for entry in read_header(self._path(key))[0])

    def _path(self, key: Key) -> Path:
        return self._folder / hashlib.sha256(repr(key).encode()).hexdigest()


Stash = DiskStash | dict[Key, Tensors]
