"""Writing a folder whole or not at all, a shard at a time."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from foothill.arrays._backend import Array
from foothill.checkpoint.files import CheckpointError, first_line


def check_target(target: Path, force: bool, source: Path) -> None:
    place = target.resolve()
    if place == source.resolve() or place in source.resolve().parents:
        raise CheckpointError(target, "holds the source model; choose another folder")
    if place == Path.cwd() or place in Path.cwd().parents:
        raise CheckpointError(target, "holds the working folder; choose another folder")
    if place.exists() and not place.is_dir():
        raise CheckpointError(target, "is a file; the output is a folder")
    if place.exists() and any(place.iterdir()) and not force:
        raise CheckpointError(target, "already exists; give --force to replace it")


@contextmanager
def staged(target: Path, force: bool) -> Iterator[Path]:
    """Gives a hidden folder beside the target, which takes its place if all goes well."""
    place = target.resolve()
    hidden = f".{place.name}.{secrets.token_hex(4)}"
    stage, old = place.with_name(f"{hidden}.partial"), place.with_name(f"{hidden}.old")
    try:
        stage.mkdir(parents=True)
        yield stage
        for path in stage.iterdir():
            with path.open("rb") as file:
                os.fsync(file.fileno())
        if force and place.exists():
            place.rename(old)
        stage.rename(place)
    except OSError as error:
        failed = Path(error.filename or stage)
        if failed.parent == stage or failed == stage:
            failed = target / failed.relative_to(stage)
        raise CheckpointError(failed, error.strerror or str(error)) from error
    finally:
        if old.exists() and not place.exists():
            old.rename(place)
        shutil.rmtree(stage, ignore_errors=True)
        shutil.rmtree(old, ignore_errors=True)


def write_file(path: Path, content: bytes | dict[str, Any]) -> None:
    try:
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

    def finish(self) -> None:
        """Names the shards, now that their number is known."""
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
