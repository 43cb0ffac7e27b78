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

_SUFFIX = "_scale_inv"


@dataclass(frozen=True, kw_only=True)
class _Decoded(Entry):
    codes: Entry
    scales: Entry
    block: tuple[int, int]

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


def decode(settings: Section, entries: dict[str, Entry], contents: Contents) -> None:
    block = settings.get("weight_block_size", list)
    if block is None:
        return
    if len(block) != 2 or not all(type(size) is int and 0 < size < 2**31 for size in block):
        raise settings.error("weight_block_size", "must be two sizes above 0")
    for name, codes in entries.items():
        scales = entries.get(name + _SUFFIX)
        if scales is None or codes.dtype != "F8_E4M3" or len(codes.shape) not in (2, 3):
            continue
        shape = *codes.shape[:-2], *map(ceil_div, codes.shape[-2:], block)
        if scales.shape != shape or scales.dtype not in (*FLOATS, "F8_E8M0"):
            found = f"{scales.dtype} {list(scales.shape)}"
            raise scales.error(
                f"is {found}; for blocks of {block} it must be floats of {list(shape)}"
            )
        place = name, "BF16", codes.shape, codes.path, codes.start
        contents.decoded[name] = _Decoded(*place, codes=codes, scales=scales, block=tuple(block))
        contents.decoded[scales.name] = None
    if contents.decoded:
        contents.notes.append(
            "its block-scaled FP8 weights are read as bfloat16, and no input is rounded"
        )
