"""Writing a checkpoint's files, a shard at a time."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foothill.arrays._backend import Array
from foothill.checkpoint.files.safetensors_file import DTYPES

_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_PIECE = 1 << 20


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """A failed write does not say which file it was."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_file(path: Path, content: bytes | dict[str, Any] | Path) -> None:
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, path)
        else:
            path.write_bytes(
                content
                if isinstance(content, bytes)
                else (json.dumps(content, indent=2) + "\n").encode()
            )


class _Spooled(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    start: int
    size: int


class Shard(NamedTuple):
    path: Path
    tensors: list[str]
    bytes: int


class ShardWriter:
    """Writes shards of at most `limit` bytes of tensors, or of one that is larger.

    The safetensors package wants a whole shard in memory. Here it waits on the disk for its header.
    """

    def __init__(self, folder: Path, stem: str, limit: int, metadata: dict[str, str]) -> None:
        self._folder, self._stem, self._limit, self._metadata = folder, stem, limit, metadata
        self._spool = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._pending: dict[str, _Spooled] = {}
        self.shards: list[Shard] = []

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, *error: object) -> None:
        self._spool.close()

    def add(self, name: str, tensor: Array) -> None:
        if self._spool.tell() + tensor.nbytes > self._limit:
            self.flush()
        self._pending[name] = _Spooled(
            tensor.dtype, tensor.shape, self._spool.tell(), tensor.nbytes
        )
        rest = np.ascontiguousarray(tensor).reshape(-1).view(np.uint8).data
        with _writing(self._draft()):
            while rest:
                rest = rest[self._spool.write(rest) :]

    def flush(self) -> None:
        if not self._pending:
            return
        # The widest types go first, so that all are aligned.
        order = sorted(self._pending.items(), key=lambda item: (-item[1].dtype.itemsize, item[0]))
        header: dict[str, Any] = {"__metadata__": self._metadata}
        end = 0
        for name, each in order:
            span = [end, end := end + each.size]
            header[name] = {"dtype": _NAMES[each.dtype], "shape": each.shape, "data_offsets": span}
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        with _writing(self._draft()), self._draft().open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for _, each in order:
                for first in range(0, each.size, _PIECE):
                    file.write(
                        os.pread(
                            self._spool.fileno(), min(_PIECE, each.size - first), each.start + first
                        )
                    )
        self.shards.append(Shard(self._draft(), list(self._pending), end))
        self._pending = {}
        self._spool.truncate(self._spool.seek(0))

    def _draft(self) -> Path:
        return self._folder / f"{self._stem}-{len(self.shards) + 1:05}.safetensors"


def name_shards(shards: list[Shard], stem: str) -> None:
    """Now that their number is known."""
    count, weight_map = len(shards), dict[str, str]()
    for number, shard in enumerate(shards, 1):
        file = f"{stem}{f'-{number:05}-of-{count:05}' if count > 1 else ''}.safetensors"
        shard.path.rename(shard.path.with_name(file))
        weight_map |= dict.fromkeys(shard.tensors, file)
    if count > 1:
        index = {
            "metadata": {"total_size": sum(each.bytes for each in shards)},
            "weight_map": weight_map,
        }
        write_file(shards[0].path.with_name(f"{stem}.safetensors.index.json"), index)
