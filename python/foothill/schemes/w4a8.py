"""INT4 weights, and INT8 activations for each token."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from foothill import _calls
from foothill._calls.backend import Backend
from foothill._calls.view import Type, View, ceil_div
from foothill.arrays._backend import Array, aligned
from foothill.schemes import int4_tiles, nibbles, w4a16
from foothill.schemes.grid import Grid, Gridded
from foothill.schemes.scheme import (
    FLOATS,
    SLICES,
    Form,
    GroupingScheme,
    Header,
    PartError,
    Served,
    Sizes,
    Surroundings,
    Tensors,
    Views,
    fitting_group_size,
    half_for,
    require_whole_blocks,
    require_zeros,
)
from foothill.schemes.w8a8_dynamic import INT8_BY_TOKEN, by_channel

_SPLIT_ALONG_K = ("down_proj", "o_proj", "w2")


class W4A8(Gridded, GroupingScheme):
    """`scale_bias` is 8 times each row's sum: see docs/operators/grouped-matmul.md."""

    name = "w4a8_dynamic"
    derived = ("scale_bias",)
    container = "modelslim"
    container_settings: ClassVar[dict[str, Any]] = {
        "has_version": True,
        "is_no_model_type": True,
        "description": {"version": "1.0.0", "group_size": 0},
    }
    parts: ClassVar[tuple[str, ...]] = "weight", "weight_scale", "scale_bias"
    optional_parts: ClassVar[tuple[str, ...]] = (
        "weight_offset",
        "weight_scale_second",
        "weight_offset_second",
        "mul_scale",
    )
    packed = "tiles", "scale", "scale_bias"
    applies = ()
    lowest, highest = -8, 7
    wider = "w8a8_dynamic"
    _per_byte = 2

    def obstacle(self, n: int, k: int) -> str | None:
        if n % 2 or k % SLICES:
            return (
                f"{self.name} needs an even number of outputs, and inputs in multiples of {SLICES}"
            )
        return super().obstacle(n, k)

    def encode(self, codes: Array, grid: Grid, half: np.dtype[Any]) -> Tensors:
        sums = 8 * codes.reshape(len(codes), SLICES, -1).sum(2) * grid.scale
        return by_channel(nibbles.paired(codes, 0).view(np.int8), grid.scale) | {"scale_bias": sums}

    def completed(self, stored: Tensors, around: Surroundings) -> Tensors:
        if around.name.rpartition(".")[2] not in _SPLIT_ALONG_K:
            stored = stored | {"scale_bias": _total(stored["scale_bias"])[:, None]}
        return super().completed(stored, around)

    def for_servers(self, stored: Tensors, name: str) -> Tensors:
        codes = nibbles.signed(nibbles.split(stored["weight"], 0)).astype(np.float32)
        half, grid = half_for(codes.dtype), Grid(stored["weight_scale"], codes.shape[1])
        return self.completed(self.encode(codes, grid, half), Surroundings(name, half))

    def sizes_of(self, parts: Mapping[str, Header], group_sizes: tuple[int, ...]) -> Sizes:
        rows, k = parts["weight"].shape
        size = fitting_group_size(k, parts.get("weight_scale_second"), group_sizes)
        return Sizes(self._per_byte * rows, k, size)

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        n, k, group_size = sizes
        channels, groups = Form(FLOATS, [(n, 1), (n,)]), [(n, k // (group_size or k))]
        return {
            "weight": Form(("I8",), [(n // self._per_byte, k)]),
            "weight_scale": channels,
            "weight_offset": channels,
            "scale_bias": Form(("F32",), [(n, SLICES), (n, 1)]),
            "weight_scale_second": Form(FLOATS, groups),
            "weight_offset_second": Form((*FLOATS, "I64"), groups),
        }

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        """Two levels become one, [N, groups]."""
        for part in "weight_offset", "weight_offset_second":
            require_zeros(stored, part, self.name)
        scale = stored["weight_scale"].astype(np.float32).reshape(sizes.n, -1)
        second = stored.pop("weight_scale_second", np.ones(1)).astype(np.float32)
        return stored | {"weight_scale": scale * second}

    def pack(self, stored: Tensors, group_size: int) -> tuple[Sizes, Tensors]:
        values = nibbles.split(stored["weight"], 0)
        n, k = values.shape
        require_whole_blocks(group_size)
        if k % 2 or k % (group_size or k):
            raise ValueError(f"has {k} inputs; {self.name} needs whole pairs and whole groups")
        sizes = Sizes(n, k, group_size)
        return sizes, int4_tiles.of_rows(nibbles.paired(values), sizes) | {
            "scale": aligned(stored["weight_scale"].T.view(np.uint32).astype(np.int64)),
            "scale_bias": _total(stored["scale_bias"]),
        }

    def unpack(self, packed: Tensors, sizes: Sizes) -> Tensors:
        values = nibbles.split(int4_tiles.to_rows(packed, sizes))[:, : sizes.k]
        weight = nibbles.paired(values, 0).view(np.int8)
        scale = packed["scale"].astype(np.uint32).view(np.float32).T
        return by_channel(weight, scale) | {"scale_bias": packed["scale_bias"][:, None]}

    def multiply(self, backend: Backend, x: View, layer: Views, sizes: Sizes) -> View:
        codes, row_scale, _ = _calls.dynamic_quant(backend, x)
        operands = codes, int4_tiles.weight(layer, sizes), row_scale, layer["scale"], x.type
        return _calls.quant_matmul(backend, *operands, offset=layer["scale_bias"])

    def multiply_experts(
        self, backend: Backend, x: View, stack: Views, counts: View, sizes: Sizes
    ) -> View:
        weight = int4_tiles.weight(stack, sizes, counts.size(0))
        return _multiply_experts(backend, x, weight, counts, stack["scale"], stack["scale_bias"])

    def serve(self, backend: Backend, x: View, layer: Served) -> None:
        n, k, group_size = layer.n, layer.k, layer.whole.group_size
        words = _calls.int4_pack(backend, View.described((k, n), Type.int32))
        groups = ceil_div(k, group_size or k)
        if group_size and not layer.experts:  # vllm-ascend 0.23 leaves the activations as they are.
            weight = _calls.to_tiles(backend, words, 8) if self._per_byte == 2 else words
            scale = View.described((groups, n), x.type)
            _calls.weight_quant_matmul(backend, x, weight, scale, group_size=group_size)
            return
        layer = replace(layer, experts=layer.experts or 1)  # So 0.35 runs a linear layer.
        weight = _calls.to_tiles(backend, layer.table(Type.int32, *words.shape), 8)
        tables = layer.table(Type.int64, groups, n), layer.table(Type.float32, n)
        _multiply_experts(backend, x, weight, layer.counts, *tables)

    def flaw_in_serving(self, layer: Served, type: Type) -> str | None:
        ranks, stored = layer.whole.k // layer.k, layer.parts.get("scale_bias")
        if stored is None or stored.shape[1] % ranks == 0:
            return None
        return f"scale_bias has {stored.shape[1]} slices of K, which {ranks} ranks cannot share"


class Unpacked(W4A8):
    """One value in each byte, and no scale_bias."""

    name = "w4a8_unpacked"
    container_settings: ClassVar[dict[str, Any]] = {"label": "W4A8_DYNAMIC", "has_version": False}
    parts: ClassVar[tuple[str, ...]] = "weight", "weight_scale"
    is_written = False
    _per_byte = 1

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        stored, values = super().checked(stored, sizes), nibbles.require_int4(stored["weight"])
        if sizes.n % 2 or sizes.k % stored["weight_scale"].shape[1]:
            raise PartError("weight", "must have an even number of rows, and whole groups")
        sums = values.reshape(*stored["weight_scale"].shape, -1).sum(2, np.int32)
        bias = 8 * sums * stored["weight_scale"].astype(np.float64)
        return stored | {"weight": nibbles.paired(values, 0).view(np.int8), "scale_bias": bias}


class OfCompressedTensors(Unpacked):
    name = "w4a8_ct"
    container = "compressed-tensors"
    container_settings: ClassVar[dict[str, Any]] = {
        "format": "int-quantized",
        "weights": {"num_bits": 4, "type": "int", "symmetric": True},
        "strategies": ("channel", "group"),
        "input_activations": INT8_BY_TOKEN,
    }
    optional_parts = ()

    def sizes_of(self, parts: Mapping[str, Header], group_sizes: tuple[int, ...]) -> Sizes:
        n, k = parts["weight"].shape
        return Sizes(n, k, *group_sizes)

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        forms = super().forms(sizes)
        return forms | {"weight_scale": forms["weight_scale_second"]}


class InWords(OfCompressedTensors):
    """What the package writes unless it is told another format."""

    name = "w4a8_packed_ct"
    container_settings: ClassVar[dict[str, Any]] = OfCompressedTensors.container_settings | {
        "format": "pack-quantized"
    }
    parts = w4a16.SCHEME.parts

    def sizes_of(self, parts: Mapping[str, Header], group_sizes: tuple[int, ...]) -> Sizes:
        return w4a16.SCHEME.sizes_of(parts, group_sizes)

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        return w4a16.SCHEME.forms(sizes)

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        k = int(w4a16.SCHEME.checked(stored, sizes)["weight_shape"][1])
        values = nibbles.split(stored["weight_packed"])[:, :k].view(np.int8) - np.int8(8)
        return super().checked(stored | {"weight": values}, sizes._replace(k=k))


def _total(slices: Array) -> Array:
    total: Array = slices.sum(1, np.float64).astype(np.float32)
    return total


def _multiply_experts(
    backend: Backend, x: View, weight: View, counts: View, scale: View, bias: View
) -> View:
    codes, row_scale, _ = _calls.dynamic_quant(backend, x)
    tables = {"scale": scale, "bias": bias, "per_token_scale": row_scale}
    return _calls.grouped_matmul(backend, codes, weight, counts, x.type, **tables)


FORMS = W4A8(), Unpacked(), OfCompressedTensors(), InWords()
