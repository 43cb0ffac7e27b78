"""Which of a folder's safetensors files hold the model."""

import glob
import re
from pathlib import Path

from foothill.checkpoint.files import limits
from foothill.checkpoint.files.location import Location
from foothill.checkpoint.files.safetensors_file import Entry, read_header
from foothill.checkpoint.files.text import CheckpointError, read_json, require_at_most

__all__ = ["Entry", "read_shards", "weight_files"]

_INDEX = ".index.json"
_NUMBERED = re.compile(r"(?P<stem>.*)-(?P<number>\d{1,9})-of-(?P<count>\d{1,9})\.safetensors")


def weight_files(location: Location, stem: str = "*", suffix: str = "") -> list[Path]:
    # macOS leaves a hidden `._name` beside each file that it copies.
    found = location.files(f"{stem}.safetensors{suffix}")
    return sorted(path for path in found if not path.name.startswith("."))


def read_shards(location: Location, stems: list[str]) -> tuple[dict[str, Entry], dict[str, str]]:
    """The tensors of the first of these file patterns that the folder has, and their metadata."""
    folder = location.folder
    for stem in stems:
        index = next(iter(weight_files(location, stem, _INDEX)), None)
        whole = index and index.with_name(index.name.removesuffix(_INDEX))
        location.fetch([glob.escape(whole.name) if whole else f"{stem}.safetensors"])
        # An unsharded file wins over an index that an earlier save left behind.
        if index and whole and not location.has(whole.name):
            return _read_listed(location, index)
        if paths := [whole] if whole else weight_files(location, stem):
            _require_every_number(paths)
            return _read_headers(location, paths)
    if any(path.suffix in (".bin", ".pt", ".pth", ".ckpt") for path in folder.iterdir()):
        raise CheckpointError(folder, "has only pickles, which are never loaded; use safetensors")
    raise CheckpointError(location.hub_name or folder, "has no .safetensors file")


def _read_listed(location: Location, index: Path) -> tuple[dict[str, Entry], dict[str, str]]:
    listed = read_json(index).get("weight_map")
    if not isinstance(listed, dict) or not listed:
        raise CheckpointError(index, "has no weight_map")
    for file in listed.values():
        if not isinstance(file, str) or not re.fullmatch(r"[^/\0\ud800-\udfff]{1,255}", file):
            shown = repr(file)[: limits.NAME_LENGTH]
            raise CheckpointError(index, f"lists {shown}; shards must be in the same folder")
    files = sorted(set(listed.values()))
    require_at_most(index, len(files), "shards", limits.FILES)
    location.fetch([glob.escape(file) for file in files])
    present = {path.name for path in index.parent.iterdir() if path.exists()} | {*location.remote}
    for file in files:
        if file not in present:
            raise CheckpointError(index.parent / file, f"is missing, though {index.name} lists it")
    entries, metadata = _read_headers(location, [index.parent / file for file in files])
    for name, file in listed.items():
        if name not in entries:
            cause = f"lacks the tensor {name}, which {index.name} puts there"
            raise CheckpointError(index.parent / file, cause)
    return entries, metadata


def _require_every_number(paths: list[Path]) -> None:
    """Without an index, only the names say how many shards there are."""
    series: dict[tuple[str, str], set[int]] = {}
    for match in filter(None, (_NUMBERED.fullmatch(path.name) for path in paths)):
        series.setdefault((match["stem"], match["count"]), set()).add(int(match["number"]))
    for (stem, count), numbers in series.items():
        # Some count from 0.
        for number in range(1, int(count) + (0 not in numbers)):
            if number not in numbers:
                name = f"{stem}-{number:0{len(count)}}-of-{count}.safetensors"
                raise CheckpointError(paths[0].with_name(name), "is missing")


def _read_headers(location: Location, paths: list[Path]) -> tuple[dict[str, Entry], dict[str, str]]:
    require_at_most(paths[0].parent, len(paths), "shards", limits.FILES)
    entries: dict[str, Entry] = {}
    metadata: dict[str, str] = {}
    for path in paths:
        found, notes = read_header(path, location.remote.get(path.name))
        metadata |= notes
        for entry in found:
            if entries.setdefault(entry.name, entry) is not entry:
                raise entry.error(f"is also in {entries[entry.name].path.name}")
        require_at_most(path.parent, len(entries), "tensors or more", limits.TENSORS)
    return entries, metadata
