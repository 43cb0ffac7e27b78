"""FP8 weights with a scale for each block, as DeepSeek publishes them. They are read as floats."""

from dataclasses import dataclass, replace

import numpy as np

from foothill._calls.view import ceil_div
from foothill.arrays._backend import Array
from foothill.arrays.layout import cast
from foothill.checkpoint.containers.contents import Contents
from foothill.checkpoint.containers.settings import Section
from foothill.checkpoint.files.safetensors_file import DTYPES, Entry
from foothill.schemes.scheme import FLOATS

LABEL = "block FP8"


@dataclass(frozen=True, kw_only=True)
class Decoded(Entry):
    codes: Entry
    scales: Entry
    block: tuple[int, int]
    label: str
    """As servers.toml names its form."""

    def member(self, index: int) -> Entry:
        parts = {"codes": self.codes.member(index), "scales": self.scales.member(index)}
        return replace(super().member(index), **parts)  # type: ignore[arg-type]

    def read(self) -> Array:
        if len(self.shape) == 3:
            return np.stack([self.member(index).read() for index in range(self.shape[0])])
        codes, scales = self.codes.read(), self.scales.read().astype(np.float32)
        if np.isinf(scales).any():
            raise self.scales.error("holds Inf")
        values, (height, width) = np.empty(self.shape, DTYPES[self.dtype]), self.block
        for number, row in enumerate(scales):
            rows = slice(number * height, (number + 1) * height)
            products = cast(codes[rows], np.float32) * row[np.arange(self.shape[1]) // width]
            values[rows] = cast(products, values.dtype)
        return values


def block_in(settings: Section, key: str) -> tuple[int, int] | None:
    block = settings.get(key, list)
    if block is None:
        return None
    if len(block) != 2 or not all(type(size) is int and 0 < size < 2**31 for size in block):
        raise settings.error(key, "must be two sizes above 0")
    return block[0], block[1]


def decode(
    codes: Entry, scales: Entry | None, block: tuple[int, int], label: str, contents: Contents
) -> bool:
    """Whether these are such a weight."""
    if scales is None or codes.dtype != "F8_E4M3" or len(codes.shape) not in (2, 3):
        return False
    shape = *codes.shape[:-2], *map(ceil_div, codes.shape[-2:], block)
    if scales.shape != shape or scales.dtype not in (*FLOATS, "F8_E8M0"):
        found = f"{scales.dtype} {list(scales.shape)}"
        raise scales.error(
            f"is {found}; for blocks of {list(block)} it must be floats of {list(shape)}"
        )
    place = codes.name, "BF16", codes.shape, codes.path, codes.start
    contents.decoded[codes.name] = Decoded(
        *place, codes=codes, scales=scales, block=block, label=label
    )
    contents.decoded[scales.name] = None
    return True
