"""A safetensors header, held against the format's rules, and one tensor at a time.

The safetensors package gives NumPy no FP8, so reading is done here.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from foothill.arrays._backend import Array
from foothill.checkpoint.files import limits
from foothill.checkpoint.files.location import RemoteFile
from foothill.checkpoint.files.text import (
    CheckpointError,
    parse_json,
    read_range,
    reading,
    require_at_most,
    size_of,
)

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
_LISTED_ONLY = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "F8_E4M3FNUZ": 8, "F8_E5M2FNUZ": 8, "C64": 64}
_BITS = {name: 8 * dtype.itemsize for name, dtype in DTYPES.items()} | _LISTED_ONLY

_CHUNK = 1 << 20
_METADATA = "__metadata__"


@dataclass(frozen=True)
class Entry:
    """A tensor in a file."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    path: Path
    start: int
    remote: RemoteFile | None = field(default=None, compare=False)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * _BITS[self.dtype] // 8

    def error(self, cause: str) -> CheckpointError:
        return CheckpointError(self.path, f"{self.name} {cause}")

    def require_readable(self) -> None:
        if self.dtype not in DTYPES:
            raise self.error(f"has dtype {self.dtype}, which Foothill lists but does not read")

    def member(self, index: int) -> "Entry":
        """One of a stack, such as an expert."""
        start = self.start + index * self.nbytes // self.shape[0]
        return replace(self, name=f"{self.name}[{index}]", shape=self.shape[1:], start=start)

    def pieces(self) -> Iterator[Array]:
        """Its bytes as they are stored, a few at a time."""
        for first in range(0, self.nbytes, _CHUNK):
            yield self._bytes(first, min(_CHUNK, self.nbytes - first))

    def _bytes(self, first: int, count: int) -> Array:
        if self.remote:
            raw = np.frombuffer(bytearray(self.remote.read(self.start + first, count)), np.uint8)
        else:
            with reading(self.path):
                raw = np.fromfile(self.path, np.uint8, count, offset=self.start + first)
        if raw.size != count:
            raise self.error("is cut short: the file is truncated")
        return raw

    def read(self) -> Array:
        """Refuses NaN."""
        self.require_readable()
        flat = self._bytes(0, self.nbytes).view(DTYPES[self.dtype])
        for first in range(0, flat.size if self.dtype.startswith(("F", "BF")) else 0, _CHUNK):
            with np.errstate(invalid="ignore", over="ignore"):
                nan = np.isnan(flat[first : first + _CHUNK].astype(np.float32, copy=False))
            if nan.any():
                index = np.unravel_index(first + nan.argmax(), self.shape)
                raise self.error(f"holds NaN at {[int(i) for i in index]}")
        return flat.reshape(self.shape)


def read_header(path: Path, remote: RemoteFile | None = None) -> tuple[list[Entry], dict[str, str]]:
    """A file's tensors and its metadata."""
    size = remote.size if remote else size_of(path)
    raw = _header_bytes(path, size, remote)
    try:
        header = parse_json(path, raw.decode(), object_pairs_hook=_with_unique_keys)
        metadata = _checked_metadata(header.pop(_METADATA, None))
        entries = [
            _entry(path, 8 + len(raw), name, fields, remote) for name, fields in header.items()
        ]
    except CheckpointError:
        raise
    except (ValueError, TypeError, AttributeError) as error:
        raise CheckpointError(path, f"has a damaged safetensors header ({error})") from error
    _require_back_to_back(path, entries, 8 + len(raw), size)
    return entries, metadata


def _header_bytes(path: Path, size: int, remote: RemoteFile | None) -> bytes:
    def read(start: int, count: int) -> bytes:
        return remote.read(start, count) if remote else read_range(path, start, count)

    lead = read(0, 8)
    length = int.from_bytes(lead, "little")
    if lead == b"version ":
        raise CheckpointError(path, "is a Git LFS pointer; run `git lfs pull`")
    if length > max(size, limits.TEXT_BYTES):
        raise CheckpointError(path, "is not a safetensors file")
    require_at_most(path, length, "bytes of header", limits.TEXT_BYTES)
    if size < 8 + length:
        raise CheckpointError(path, f"is truncated: it has {size} bytes, less than its header")
    return read(8, length)


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"it has {key[: limits.NAME_LENGTH]} twice")
        if not key.isascii() and re.search(r"[\ud800-\udfff]", key):
            raise ValueError(f"{key[: limits.NAME_LENGTH]} has surrogates, which are no text")
        content[key] = value
    return content


def _checked_metadata(metadata: Any) -> dict[str, str]:
    if metadata is None:
        return {}
    if not isinstance(metadata, dict) or not all(type(each) is str for each in metadata.values()):
        raise ValueError(f"{_METADATA} must map names to strings")
    return metadata


def _entry(path: Path, data_start: int, name: str, fields: Any, remote: RemoteFile | None) -> Entry:
    require_at_most(path, len(name), "letters in a tensor's name", limits.NAME_LENGTH)
    match fields:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [begin, end]} if all(
            type(number) is int and 0 <= number < 1 << 64 for number in (begin, end, *shape)
        ):
            entry = Entry(name, dtype, tuple(shape), path, data_start + begin, remote)
        case _:
            raise ValueError(f"{name} needs a dtype, a shape and two data_offsets")
    if dtype not in _BITS:
        raise entry.error(f"has dtype {dtype[: limits.NAME_LENGTH]}, which safetensors lacks")
    require_at_most(path, len(shape), f"axes in {name}", limits.RANK)
    # An empty axis does not make the others harmless to NumPy.
    bytes_spanned = prod(size or 1 for size in shape) * _BITS[dtype] // 8
    require_at_most(path, bytes_spanned, f"bytes in the shape of {name}", limits.TENSOR_BYTES)
    if prod(shape) * _BITS[dtype] % 8 != 0:
        raise entry.error(f"has shape {shape}, which in {dtype} is no whole number of bytes")
    if entry.nbytes != end - begin:
        raise entry.error(f"has {end - begin} bytes; its shape {shape} needs {entry.nbytes}")
    return entry


def _require_back_to_back(path: Path, entries: list[Entry], start: int, size: int) -> None:
    """The format's only guard against data that has shifted, as a transfer in text mode does it."""
    spans = sorted((entry.start, entry.nbytes, entry.name) for entry in entries)
    end = start
    for begin, length, name in spans:
        if begin != end:
            flaw = "overlaps the tensor before it" if begin < end else "follows a gap"
            raise CheckpointError(path, f"is damaged: {name} {flaw}")
        end += length
    if end > size:
        raise CheckpointError(path, f"is truncated: it has {size} bytes of {end}")
    if end < size:
        raise CheckpointError(path, f"is damaged: it has {size} bytes, and its header gives {end}")
