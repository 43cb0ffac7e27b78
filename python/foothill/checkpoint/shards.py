"""safetensors headers, and one tensor at a time.

The safetensors package maps whole files, and gives NumPy no FP8, so reading is done here.
"""

import json
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from foothill.arrays._backend import Array
from foothill.checkpoint.files import CheckpointError, read_json

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
}

_LARGEST_HEADER = 100_000_000
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Entry:
    """A tensor in a file."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    path: Path
    start: int

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * DTYPES[self.dtype].itemsize

    def error(self, cause: str) -> CheckpointError:
        return CheckpointError(self.path, f"{self.name} {cause}")

    def read(self) -> Array:
        """Refuses NaN."""
        raw = np.fromfile(self.path, np.uint8, self.nbytes, offset=self.start)
        if raw.size != self.nbytes:
            raise self.error("is cut short: the file is truncated")
        flat = raw.view(DTYPES[self.dtype])
        for first in range(0, flat.size if self.dtype.startswith(("F", "BF")) else 0, _CHUNK):
            with np.errstate(invalid="ignore"):
                nan = np.isnan(flat[first : first + _CHUNK].astype(np.float32, copy=False))
            if nan.any():
                index = np.unravel_index(first + nan.argmax(), self.shape)
                raise self.error(f"holds NaN at {[int(i) for i in index]}")
        return flat.reshape(self.shape)


def read_header(path: Path) -> tuple[list[Entry], dict[str, str]]:
    """A file's tensors and its metadata."""
    size = path.stat().st_size
    with path.open("rb") as file:
        lead = file.read(8)
        length = int.from_bytes(lead, "little")
        if lead == b"version ":
            raise CheckpointError(path, "is a Git LFS pointer; run `git lfs pull`")
        if length > _LARGEST_HEADER:
            raise CheckpointError(path, "is not a safetensors file")
        if size < 8 + length:
            raise CheckpointError(path, f"is truncated: it has {size} bytes, less than its header")
        text = file.read(length)
    try:
        header = json.loads(text)
        metadata = dict(header.pop("__metadata__", None) or {})
        entries = [_entry(path, 8 + length, name, fields) for name, fields in header.items()]
    except CheckpointError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise CheckpointError(path, "has a damaged safetensors header") from error
    end = max((entry.start + entry.nbytes for entry in entries), default=0)
    if end > size:
        raise CheckpointError(path, f"is truncated: it has {size} bytes of {end}")
    return entries, metadata


def _entry(path: Path, data_start: int, name: str, fields: dict[str, Any]) -> Entry:
    (begin, end), shape = fields["data_offsets"], tuple(fields["shape"])
    if not all(type(number) is int and number >= 0 for number in (begin, end, *shape)):
        raise ValueError(name)
    entry = Entry(name, fields["dtype"], shape, path, data_start + begin)
    if entry.dtype not in DTYPES:
        raise entry.error(f"has dtype {entry.dtype}, which Foothill does not read")
    if entry.nbytes != end - begin:
        raise entry.error(f"has {end - begin} bytes; its shape {list(shape)} needs {entry.nbytes}")
    return entry


def read_shards(folder: Path, stems: list[str]) -> tuple[dict[str, Entry], dict[str, str]]:
    """The tensors of the first of these file patterns that the folder has, and their metadata."""
    for stem in stems:
        indices = sorted(folder.glob(f"{stem}.safetensors.index.json"))
        paths = sorted(folder.glob(f"{stem}.safetensors"))
        # An unsharded file wins over an index that an earlier save left behind.
        if indices and indices[0].with_name(indices[0].name[: -len(".index.json")]) not in paths:
            listed = _weight_map(indices[0])
            entries, metadata = _read_headers(sorted({folder / file for file in listed.values()}))
            for name, file in listed.items():
                if name not in entries:
                    cause = f"lacks the tensor {name}, which {indices[0].name} puts there"
                    raise CheckpointError(folder / file, cause)
            return entries, metadata
        if paths:
            return _read_headers(paths)
    if any(path.suffix in (".bin", ".pt", ".pth", ".ckpt") for path in folder.iterdir()):
        raise CheckpointError(folder, "has only pickles, which are never loaded; use safetensors")
    raise CheckpointError(folder, "has no .safetensors file")


def _weight_map(index: Path) -> dict[str, str]:
    listed = read_json(index).get("weight_map")
    if not isinstance(listed, dict) or not listed:
        raise CheckpointError(index, "has no weight_map")
    for file in listed.values():
        if not isinstance(file, str) or Path(file).name != file:
            raise CheckpointError(index, f"lists {file!r}; shards must be in the same folder")
        if not (index.parent / file).is_file():
            raise CheckpointError(index.parent / file, f"is missing, though {index.name} lists it")
    return listed


def _read_headers(paths: list[Path]) -> tuple[dict[str, Entry], dict[str, str]]:
    entries: dict[str, Entry] = {}
    metadata: dict[str, str] = {}
    for path in paths:
        found, notes = read_header(path)
        metadata |= notes
        for entry in found:
            if entries.setdefault(entry.name, entry) is not entry:
                raise entry.error(f"is also in {entries[entry.name].path.name}")
    return entries, metadata
