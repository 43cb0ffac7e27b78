"""Which files of a folder an earlier `quantize` wrote, and who may read the new ones."""

import hashlib
import json
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from foothill.checkpoint.containers.kinds import CONTAINERS, Container
from foothill.checkpoint.files import limits
from foothill.checkpoint.files.safetensors_file import read_header
from foothill.checkpoint.files.text import CheckpointError
from foothill.checkpoint.pipeline import INDEX
from foothill.checkpoint.reader import VERSION_KEY

_COPIES_KEY, _PIPELINE_KEY = "foothill_copies", "foothill_pipeline_copies"
_SHARD = re.compile(r"(?P<stem>\w+)(-\d{5}-of-\d{5})?\.safetensors")


def digest_of(path: Path) -> str | None:
    """Of a copied file or folder. None for what `quantize` cannot have copied."""
    if path.is_dir() and not path.is_symlink():
        content = repr([(each.name, digest_of(each)) for each in sorted(path.iterdir())]).encode()
    elif path.is_file() and path.stat().st_size <= limits.TEXT_BYTES:
        content = path.read_bytes()
    elif path.is_file():  # A pipeline's other weights.
        content = repr((path.stat().st_size, path.stat().st_mtime_ns)).encode()
    else:
        return None
    return hashlib.sha256(content).hexdigest()


def record_of_copies(folder: Path) -> dict[str, str]:
    """Metadata for the shards, from a folder that holds only the copies so far."""
    digests = {path.name: digest_of(path) for path in sorted(folder.iterdir())}
    return {_COPIES_KEY: json.dumps(digests)}


def record_of_pipeline(folder: Path) -> dict[str, str]:
    """The same, for the shards of its transformers."""
    return {_PIPELINE_KEY: record_of_copies(folder)[_COPIES_KEY]}


def _own_shards(folder: Path) -> Iterator[tuple[Path, Container, dict[str, str], dict[str, str]]]:
    """Each with the digests of the copies beside it, and of those in its pipeline."""
    for path in folder.iterdir():
        shard = _SHARD.fullmatch(path.name)
        kinds = [each for each in CONTAINERS.values() if shard and shard["stem"] == each.STEM]
        with suppress(CheckpointError, ValueError, TypeError):  # Then it is somebody else's.
            if kinds and VERSION_KEY in (metadata := read_header(path)[1]):
                beside, around = (
                    dict(json.loads(metadata.get(key, "{}")))
                    for key in (_COPIES_KEY, _PIPELINE_KEY)
                )
                yield path, kinds[0], beside, around


def checkpoint_files(folder: Path) -> set[Path]:
    """Foothill's shards, what describes them, and the copies that nobody has changed since.

    In a pipeline, a transformer's folder is among them if it holds nothing else.
    """
    names, copies = set(), dict[str, str]()
    for path, kind, beside, _ in _own_shards(folder):
        names |= {path.name, f"{kind.STEM}.safetensors.index.json", *kind.DESCRIPTIONS}
        copies |= beside
    transformers = set()
    for inner in folder.glob("transformer*") if (folder / INDEX).exists() else ():
        if inner.is_dir() and not inner.is_symlink():
            for *_, around in _own_shards(inner):
                if around and checkpoint_files(inner) == {*inner.iterdir()}:
                    transformers.add(inner)
                copies |= around
    return transformers | {
        path
        for path in folder.iterdir()
        if (path.name in names and not path.is_dir())
        or (copies.get(path.name) and copies[path.name] == digest_of(path))
    }


def keep_private(path: Path, origins: Iterable[Path]) -> None:
    """Closes `path` to whoever cannot open one of the files or folders that it came from."""
    status, closed = path.stat(), 0
    for origin in map(Path.stat, origins):
        opens = stat.S_IXOTH if stat.S_ISDIR(origin.st_mode) else stat.S_IROTH
        if not origin.st_mode & opens:
            is_for_group = origin.st_mode & opens << 3 and origin.st_gid == status.st_gid
            closed |= stat.S_IRWXO if is_for_group else stat.S_IRWXO | stat.S_IRWXG
    with suppress(PermissionError):  # FAT has no modes.
        path.chmod(stat.S_IMODE(status.st_mode) & ~closed)
