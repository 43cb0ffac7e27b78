"""What a checkpoint records of its float model, so that `eval` compares with that very one."""

import hashlib
import json
import os
from pathlib import Path

from foothill.checkpoint.files.location import Location, locate
from foothill.checkpoint.files.text import CheckpointError
from foothill.checkpoint.reader import SOURCE_KEY, Checkpoint

_COMMIT_KEY, _DIGEST_KEY = "foothill_source_commit", "foothill_source_digest"


class Digest:
    """Of a model's config and tensors, however they are sharded."""

    def __init__(self, source: Checkpoint) -> None:
        self.parts: list[bytes] = []
        self._source = source

    def add(self, name: str) -> None:
        entry = self._source.stored[name]
        part = hashlib.sha256(repr((entry.name, entry.dtype, entry.shape)).encode())
        for piece in entry.pieces():
            part.update(piece.data)
        self.parts.append(part.digest())

    def as_metadata(self) -> dict[str, str]:
        config = hashlib.sha256(json.dumps(self._source.config, sort_keys=True).encode()).digest()
        return {_DIGEST_KEY: hashlib.sha256(b"".join(sorted([config, *self.parts]))).hexdigest()}


def origin_of(source: Checkpoint, target: Path) -> dict[str, str]:
    """A pipeline's transformer on the hub records its pipeline."""
    whole = source.location.pipeline or source.location
    name, commit = whole.hub_name, whole.commit
    if name and commit:
        return {SOURCE_KEY: name, _COMMIT_KEY: commit}
    path = os.path.join(".", os.path.relpath(source.folder.resolve(), target.resolve()))
    # Metadata is UTF-8, and a path need not be.
    return {SOURCE_KEY: path.encode(errors="replace").decode()}


def find_source(checkpoint: Checkpoint) -> Location:
    recorded, commit = checkpoint.metadata.get(SOURCE_KEY), checkpoint.metadata.get(_COMMIT_KEY)
    if not recorded or "\0" in recorded:
        raise CheckpointError(checkpoint.folder, "does not record its float model")
    if recorded.startswith("."):
        return locate(checkpoint.folder / recorded)
    return locate(f"{recorded}@{commit}" if commit else recorded)


def was_made_from(checkpoint: Checkpoint, source: Checkpoint) -> bool | None:
    """None if the checkpoint does not say."""
    if _DIGEST_KEY not in checkpoint.metadata:
        return None
    digest = Digest(source)
    for name in source.stored:
        digest.add(name)
    return digest.as_metadata()[_DIGEST_KEY] == checkpoint.metadata[_DIGEST_KEY]
