"""INT8 weights, and 16-bit activations."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from foothill._calls.view import Type, View, ceil_div
from foothill.arrays._backend import Array, aligned
from foothill.schemes.grid import Grid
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
from foothill.schemes.w8a8_dynamic import by_channel
from foothill.schemes.weight_only import WeightOnly, packed_tables, stored_offset


class W8A16(WeightOnly):
    name = "w8a16"
    container = "modelslim"
    parts: ClassVar[tuple[str, ...]] = "weight", "weight_scale", "weight_offset"
    optional_parts: ClassVar[tuple[str, ...]] = ("mul_scale",)
    packed = "codes", "scale", "offset"
    type = Type.int8

    def encode(self, codes: Array, grid: Grid, half: np.dtype[Any]) -> Tensors:
        return by_channel(codes.astype(np.int8), grid.scale)

    def sizes_of(self, parts: Mapping[str, Header], group_sizes: tuple[int, ...]) -> Sizes:
        n, k = parts["weight"].shape
        return Sizes(n, k, fitting_group_size(k, parts["weight_scale"], group_sizes))

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        n, k, group_size = sizes
        table = Form(FLOATS, [(n, ceil_div(k, group_size or k)), *[(n,)] * (not group_size)])
        return {"weight": Form(("I8",), [(n, k)]), "weight_scale": table, "weight_offset": table}

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        return stored

    def pack(self, stored: Tensors, group_size: int) -> tuple[Sizes, Tensors]:
        require_whole_blocks(group_size)
        n, k = stored["weight"].shape
        return Sizes(n, k, group_size), {"codes": aligned(stored["weight"])} | packed_tables(stored)

    def unpack(self, packed: Tensors, sizes: Sizes) -> Tensors:
        offset = {"weight_offset": stored_offset(packed)}
        return by_channel(packed["codes"], packed["scale"].T) | offset

    def _weight(self, layer: Views, sizes: Sizes, *experts: int) -> View:
        return layer["codes"].transposed()

    def has_zero_points(self, read: Callable[[str], Array]) -> bool:
        return bool(read("weight_offset").any())


class OfCompressedTensors(W8A16):
    """Words of four values, each 128 more than the signed one."""

    name = "w8a16_ct"
    container = "compressed-tensors"
    container_settings: ClassVar[dict[str, Any]] = {
        "format": "pack-quantized",
        "weights": {"num_bits": 8, "type": "int", "symmetric": True},
        "strategies": ("group", "channel"),
        "input_activations": None,
    }
    parts = "weight_packed", "weight_scale", "weight_shape"
    optional_parts = ()
    is_written = False

    def sizes_of(self, parts: Mapping[str, Header], group_sizes: tuple[int, ...]) -> Sizes:
        n, words = parts["weight_packed"].shape
        return Sizes(n, 4 * words, *group_sizes)

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        words = Form(("I32",), [(sizes.n, sizes.k // 4)])
        return super().forms(sizes) | {
            "weight_packed": words,
            "weight_shape": Form(("I32", "I64"), [(2,)]),
        }

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        (n, k), words = stored.pop("weight_shape").tolist(), stored.pop("weight_packed")
        if (n, ceil_div(k, 4)) != words.shape:
            cause = f"is {[n, k]}, but weight_packed has shape {list(words.shape)}"
            raise PartError("weight_shape", cause)
        return stored | {"weight": (words.view(np.uint8)[:, :k] ^ 0x80).view(np.int8)}


FORMS = W8A16(), OfCompressedTensors()
