"""INT4 weights with zero points, as AWQ and GPTQ store them: unsigned, and with K before N."""

from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import Any, ClassVar

import numpy as np

from foothill._calls.view import ceil_div
from foothill.arrays._backend import Array
from foothill.schemes import int4_tiles, nibbles
from foothill.schemes.grid import Grid, as_scale
from foothill.schemes.nibbles import PER_WORD
from foothill.schemes.scheme import FLOATS, Form, Header, PartError, Scheme, Sizes, Tensors
from foothill.schemes.w4a16 import W4A16, from_unsigned
from foothill.schemes.weight_only import stored_offset

_ORDER = np.array([0, 2, 4, 6, 1, 3, 5, 7])
"""Of the columns in a word."""


def _in_awq_words(values: Array) -> Array:
    return nibbles.in_words(
        values.reshape(len(values), -1, PER_WORD)[..., _ORDER].reshape(values.shape)
    )


def _of_awq_words(words: Array) -> Array:
    values = nibbles.split(words).reshape(len(words), -1, PER_WORD)
    return values[..., np.argsort(_ORDER)].reshape(len(words), -1)


class Awq(W4A16):
    name = "w4a16_awq"
    container = "awq"
    container_settings: ClassVar[dict[str, Any]] = {"format": "gemm"}
    parts = "qweight", "scales", "qzeros"
    lowest, highest = 0, 15
    output_axis = 1
    wider = None

    def obstacle(self, n: int, k: int) -> str | None:
        if n % PER_WORD:
            return f"{self.name} needs outputs in multiples of {PER_WORD}"
        return super().obstacle(n, k)

    def grids(self, groups: Array, half: np.dtype[Any]) -> Iterator[Grid]:
        least, most = np.minimum(groups.min(2), 0), np.maximum(groups.max(2), 0)
        for below, above in product((1, 0.94, 0.87, 0.8), repeat=2):
            scale = as_scale((most * above - least * below) / np.float32(15), half)
            yield Grid(scale, groups.shape[2], self.nearest(-least * below / scale))

    def encode(self, codes: Array, grid: Grid, half: np.dtype[Any]) -> Tensors:
        assert grid.zero is not None
        words = {
            "qweight": _in_awq_words(codes.astype(np.int8).T),
            "qzeros": _in_awq_words(grid.zero.T),
        }
        return words | {"scales": grid.scale.T.astype(half)}

    joined = Scheme.joined

    def sizes_of(self, parts: Mapping[str, Header], group_sizes: tuple[int, ...]) -> Sizes:
        k, words = parts["qweight"].shape
        return Sizes(words * PER_WORD, k, *group_sizes)

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        weight = Form(("I32",), [(sizes.k, sizes.n // PER_WORD)])
        return {"qweight": weight} | _forms_of_tables(sizes)

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        return stored

    def pack(self, stored: Tensors, group_size: int) -> tuple[Sizes, Tensors]:
        values, zeros = (_of_awq_words(stored[part]).T for part in ("qweight", "qzeros"))
        return super().pack(from_unsigned(values, stored["scales"].T, zeros), group_size)

    def unpack(self, packed: Tensors, sizes: Sizes) -> Tensors:
        values = nibbles.split(int4_tiles.to_rows(packed, sizes))[:, : sizes.k] ^ 8
        grid = Grid(
            packed["scale"].T, sizes.group_size, stored_offset(packed).astype(np.float32) + 8
        )
        return self.encode(values, grid, packed["scale"].dtype)


class Gptq(W4A16):
    name = "w4a16_gptq"
    container = "gptq"
    container_settings: ClassVar[dict[str, Any]] = {"format": "gptq"}
    parts = "qweight", "scales", "qzeros"
    optional_parts = ("g_idx",)
    is_written = False
    _added_to_zeros = 1

    def sizes_of(self, parts: Mapping[str, Header], group_sizes: tuple[int, ...]) -> Sizes:
        words, n = parts["qweight"].shape
        return Sizes(n, words * PER_WORD, *group_sizes)

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        weight = Form(("I32",), [(sizes.k // PER_WORD, sizes.n)])
        return {"qweight": weight, "g_idx": Form(("I32", "I64"), [(sizes.k,)])} | _forms_of_tables(
            sizes
        )

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        in_order = np.arange(sizes.k) // (sizes.group_size or sizes.k)
        if not np.array_equal(stored.pop("g_idx", in_order), in_order):
            raise PartError(
                "g_idx", "reorders the groups, as desc_act does; that is not implemented"
            )
        values = nibbles.split(stored.pop("qweight"), 0).T
        zeros = self._zeros(stored.pop("qzeros"))[: sizes.n]
        return from_unsigned(values, stored.pop("scales").T, zeros) | stored

    def has_zero_points(self, read: Callable[[str], Array]) -> bool:
        return bool((self._zeros(read("qzeros")) != 8).any())

    def _zeros(self, words: Array) -> Array:
        return (nibbles.split(words).T + self._added_to_zeros) & 15


class GptqV2(Gptq):
    name = "w4a16_gptq_v2"
    container_settings: ClassVar[dict[str, Any]] = {"format": "gptq_v2"}
    _added_to_zeros = 0


def _forms_of_tables(sizes: Sizes) -> dict[str, Form]:
    groups = ceil_div(sizes.k, sizes.group_size or sizes.k)
    return {
        "scales": Form(FLOATS, [(groups, sizes.n)]),
        "qzeros": Form(("I32",), [(groups, ceil_div(sizes.n, PER_WORD))]),
    }


FORMS = Awq(), Gptq(), GptqV2()
