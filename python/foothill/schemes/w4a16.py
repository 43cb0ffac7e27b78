"""INT4 weights in groups, and 16-bit activations, in compressed-tensors and msmodelslim."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from foothill._calls.view import Type, View, ceil_div
from foothill.arrays._backend import Array
from foothill.arrays.layout import cast
from foothill.schemes import int4_tiles, nibbles
from foothill.schemes.grid import Grid, as_scale
from foothill.schemes.nibbles import PER_WORD, in_whole_words
from foothill.schemes.scheme import (
    FLOATS,
    Form,
    Header,
    PartError,
    Sizes,
    Tensors,
    Views,
    fitting_group_size,
    require_whole_blocks,
)
from foothill.schemes.weight_only import WeightOnly, packed_tables, stored_offset

INT4_BIAS = 0x88
"""Stored INT4 is value + 8, which in both halves of a byte flips these bits."""


class W4A16(WeightOnly):
    name = "w4a16"
    container = "compressed-tensors"
    container_settings: ClassVar[dict[str, Any]] = {
        "format": "pack-quantized",
        "weights": {"num_bits": 4, "type": "int", "symmetric": True},
        "strategies": ("group", "channel"),
        "input_activations": None,
    }
    parts: ClassVar[tuple[str, ...]] = "weight_packed", "weight_scale", "weight_shape"
    packed = "tiles", "scale", "offset"
    group_size = 32
    type, lowest, highest = Type.int4, -8, 7
    wider: ClassVar[str | None] = "w8a8_dynamic_ct"

    def grids(self, groups: Array, half: np.dtype[Any]) -> Iterator[Grid]:
        """Those to try have a sign, so that a group's peak can take the spare code, -8."""
        least, most, size = groups.min(2), groups.max(2), groups.shape[2]
        yield Grid(as_scale(np.maximum(-least, most) / np.float32(7), half), size)
        peak = np.where(most > -least, most, least)
        for divisor in np.arange(7, 10.6, 0.25, dtype=np.float32):
            yield Grid(as_scale(peak / -divisor, half), size)

    def encode(self, codes: Array, grid: Grid, half: np.dtype[Any]) -> Tensors:
        # The padding of a word is stored as 0.
        codes = np.pad(codes, ((0, 0), (0, -codes.shape[1] % PER_WORD)), constant_values=-8)
        packed = cast(codes, "int4") ^ np.uint8(INT4_BIAS)
        return {"weight_packed": packed.view(np.int32), "weight_scale": grid.scale.astype(half)}

    def joined(self, chunks: list[Tensors], k: int) -> Tensors:
        stored = super().joined(chunks, k)
        return stored | {"weight_shape": np.array([len(stored["weight_scale"]), k], np.int32)}

    def sizes_of(self, parts: Mapping[str, Header], group_sizes: tuple[int, ...]) -> Sizes:
        """K is rounded up to whole words, as only the data has the exact value."""
        n, words = parts["weight_packed"].shape
        return Sizes(n, words * PER_WORD, (*group_sizes, 0)[0])

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        n, k, group_size = sizes
        return {
            "weight_packed": Form(("I32",), [(n, ceil_div(k, PER_WORD))]),
            "weight_scale": Form(FLOATS, [(n, ceil_div(k, group_size or k))]),
            "weight_shape": Form(("I32", "I64"), [(2,)]),
        }

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        n, k = stored["weight_shape"].tolist()
        if (n, in_whole_words(k)) != (sizes.n, sizes.k):
            words = list(stored["weight_packed"].shape)
            raise PartError("weight_shape", f"is {[n, k]}, but weight_packed has shape {words}")
        return stored

    def pack(self, stored: Tensors, group_size: int) -> tuple[Sizes, Tensors]:
        require_whole_blocks(group_size)
        n, k = stored["weight_shape"].tolist()
        sizes = Sizes(n, k, group_size)
        pairs = np.ascontiguousarray(stored["weight_packed"]).view(np.uint8) ^ np.uint8(INT4_BIAS)
        return sizes, int4_tiles.of_rows(pairs, sizes) | packed_tables(stored)

    def unpack(self, packed: Tensors, sizes: Sizes) -> Tensors:
        pairs = int4_tiles.to_rows(packed, sizes, padding=INT4_BIAS)
        return {
            "weight_packed": (pairs ^ np.uint8(INT4_BIAS)).view(np.int32),
            "weight_scale": packed["scale"].T,
            "weight_shape": np.array([sizes.n, sizes.k], np.int32),
        } | ({"weight_offset": stored_offset(packed)} if "offset" in packed else {})

    def _weight(self, layer: Views, sizes: Sizes, *experts: int) -> View:
        return int4_tiles.weight(layer, sizes, *experts)

    def split_unit(self, sizes: Sizes) -> int:
        return sizes.group_size or PER_WORD


def from_unsigned(values: Array, scale: Array, zeros: Array) -> Tensors:
    """[N, K] and [N, groups], where both values and zeros are 8 more than the signed ones."""
    return {
        "weight_packed": nibbles.in_words(values),
        "weight_scale": scale,
        "weight_shape": np.array(values.shape, np.int32),
        "weight_offset": zeros.astype(np.float32) - 8,
    }


class Asymmetric(W4A16):
    name = "w4a16_asymmetric"
    container_settings: ClassVar[dict[str, Any]] = W4A16.container_settings | {
        "weights": {"num_bits": 4, "type": "int", "symmetric": False}
    }
    parts = *W4A16.parts, "weight_zero_point"
    is_written = False

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        forms = super().forms(sizes)
        shape = ceil_div(sizes.n, PER_WORD), forms["weight_scale"].shapes[0][1]
        return forms | {"weight_zero_point": Form(("I32",), [shape])}

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        zeros = nibbles.split(stored.pop("weight_zero_point"), 0)[: sizes.n]
        return super().checked(stored, sizes) | {"weight_offset": zeros.astype(np.float32) - 8}


class OfModelslim(W4A16):
    """Pairs lie along N where there are groups, and else along K."""

    name = "w4a16_modelslim"
    container = "modelslim"
    container_settings: ClassVar[dict[str, Any]] = {"label": "W4A16", "has_version": True}
    parts = "weight", "weight_scale"
    optional_parts = "weight_offset", "mul_scale"
    is_written = False

    def _axis_of_pairs(self, has_groups: bool) -> int | None:
        return 0 if has_groups else 1

    def sizes_of(self, parts: Mapping[str, Header], group_sizes: tuple[int, ...]) -> Sizes:
        (rows, columns), scale = parts["weight"].shape, parts["weight_scale"]
        axis = self._axis_of_pairs(scale.shape[:1] == (2 * rows,))
        n, k = rows * (1 + (axis == 0)), columns * (1 + (axis == 1))
        return Sizes(n, k, fitting_group_size(k, scale, group_sizes))

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        n, k, group_size = sizes
        table = Form(FLOATS, [(n, ceil_div(k, group_size or k)), *[(n,)] * (not group_size)])
        weight = Form(("I8",), [(n // 2, k), (n, k // 2), (n, k)])
        return {"weight": weight, "weight_scale": table, "weight_offset": table}

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        weight = stored.pop("weight")
        axis = self._axis_of_pairs(len(weight) != sizes.n)
        values = (
            nibbles.require_int4(weight) + 8 if axis is None else nibbles.split(weight, axis) ^ 8
        )
        scale = stored["weight_scale"]
        return from_unsigned(values, scale, np.full(scale.shape, 8)) | stored


class OfOlderModelslim(OfModelslim):
    name = "w4a16_unpacked"
    container_settings: ClassVar[dict[str, Any]] = {"label": "W4A16", "has_version": False}

    def _axis_of_pairs(self, has_groups: bool) -> int | None:
        return None


SCHEME = W4A16()
FORMS = SCHEME, Asymmetric(), OfModelslim(), OfOlderModelslim()
