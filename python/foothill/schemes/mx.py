"""FP8 or FP4 on both sides, with a power of two for each block of 32."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any, ClassVar

import numpy as np

from foothill import _calls
from foothill._calls import BLOCK
from foothill._calls.backend import Backend
from foothill._calls.view import Type, View, ceil_div
from foothill.arrays._backend import Array, aligned
from foothill.arrays.layout import cast
from foothill.schemes.grid import Grid, Gridded, nearest_float, power_below
from foothill.schemes.scheme import (
    Form,
    GroupingScheme,
    Header,
    PartError,
    Served,
    Sizes,
    Tensors,
    Views,
)

FP8, FP4, E8M0 = Type.float8_e4m3fn, Type.float4_e2m1fn, Type.float8_e8m0fnu
_LEAST_SCALE = np.float32(2.0**-126)


class Mx(Gridded, GroupingScheme):
    weight_type: ClassVar[Type]
    input_type: ClassVar[Type]
    container = "modelslim"
    container_settings: ClassVar[dict[str, Any]] = {
        "description": {"version": "1.0.0", "group_size": BLOCK}
    }
    parts: ClassVar[tuple[str, ...]] = "weight", "weight_scale"
    optional_parts: ClassVar[tuple[str, ...]] = ("mul_scale",)
    packed = "codes", "scale"
    applies = ("bias",)

    def obstacle(self, n: int, k: int) -> str | None:
        if self.weight_type == FP4 and (k % 2 or k == 2):
            return f"{self.name} needs an even number of inputs, above 2"
        return super().obstacle(n, k)

    def nearest(self, values: Array) -> Array:
        return nearest_float(values, self.weight_type)

    def size_of_groups(self, k: int, group_size: int) -> int:
        return BLOCK

    def grids(self, groups: Array, half: np.dtype[Any]) -> Iterator[Grid]:
        """The first has msmodelslim's exponent."""
        peaks = np.abs(groups).max(2)
        plain = np.maximum(power_below(peaks) / np.float32(256), _LEAST_SCALE)
        for scale in fp4_scales(peaks) if self.weight_type == FP4 else (plain, 2 * plain):
            yield Grid(scale, BLOCK)

    def encode(self, codes: Array, grid: Grid, half: np.dtype[Any]) -> Tensors:
        return {
            "weight": cast(codes, self.weight_type.name),
            "weight_scale": exponents_of(grid.scale),
        }

    def sizes_of(self, parts: Mapping[str, Header], group_sizes: tuple[int, ...]) -> Sizes:
        n, columns = parts[self.parts[0]].shape
        return Sizes(n, 2 * columns if self.weight_type == FP4 else columns)

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        n, k, _ = sizes
        pairs = ceil_div(k, 2 * BLOCK)
        blocks: list[tuple[int, ...]] = [(n, ceil_div(k, BLOCK)), (n, 2 * pairs)]
        weight = (
            Form(("U8",), [(n, k // 2)])
            if self.weight_type == FP4
            else Form(("F8_E4M3",), [(n, k)])
        )
        return {self.parts[0]: weight, "weight_scale": Form(("U8", "F8_E8M0"), blocks)}

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        exponents = without_padding(stored["weight_scale"], sizes.n, sizes.k)
        if (exponents == 0xFF).any():
            raise PartError("weight_scale", "holds the byte 255, which is NaN")
        return {"weight": stored.pop(self.parts[0])} | stored | {"weight_scale": exponents}

    def pack(self, stored: Tensors, group_size: int) -> tuple[Sizes, Tensors]:
        codes, exponents = stored["weight"], stored["weight_scale"]
        pairs = np.pad(exponents, ((0, 0), (0, exponents.shape[1] % 2))).reshape(len(codes), -1, 2)
        sizes = self.sizes_of({self.parts[0]: Header("", codes.shape)}, ())
        return sizes, {"codes": aligned(codes), "scale": aligned(pairs)}

    def unpack(self, packed: Tensors, sizes: Sizes) -> Tensors:
        exponents = without_padding(packed["scale"], sizes.n, sizes.k)
        return {"weight": packed["codes"], "weight_scale": exponents}

    def multiply(self, backend: Backend, x: View, layer: Views, sizes: Sizes) -> View:
        bias = _calls.as_type(backend, layer.get("bias"), self._bias_type(x))
        return self._product(backend, x, layer, bias, None)

    def multiply_experts(
        self, backend: Backend, x: View, stack: Views, counts: View, sizes: Sizes
    ) -> View:
        return self._product(backend, x, stack, None, counts)

    def serve(self, backend: Backend, x: View, layer: Served) -> None:
        n, k = layer.n, layer.k
        loaded = {
            "codes": layer.table(self.weight_type, n, k),
            "scale": layer.table(E8M0, n, ceil_div(k, 2 * BLOCK), 2),
        }
        bias = layer.vector("bias", n, self._bias_type(x))
        self._product(backend, x, loaded, bias, layer.counts if layer.experts else None)

    def split_unit(self, sizes: Sizes) -> int:
        return BLOCK

    def _bias_type(self, x: View) -> Type:
        return Type.float32 if self.weight_type == self.input_type else x.type

    def _product(
        self, backend: Backend, x: View, layer: Views, bias: View | None, counts: View | None
    ) -> View:
        # As vllm-ascend, which names a rounding only for its linear layers.
        rounding = "round" if self.input_type == FP4 and counts is None else "rint"
        codes, row_scale = _calls.mx_quant(
            backend, x, -1, rounding, self.input_type, BLOCK, 0, 0.0, 0.0
        )
        weight = _calls.holding(backend, "codes", layer["codes"], self.weight_type).transposed()
        scale = _calls.holding(backend, "scale", layer["scale"], E8M0).transposed(-3)
        if counts is None:
            return _calls.quant_matmul(
                backend, codes, weight, row_scale, scale, x.type, bias, group_size=BLOCK
            )
        tables = {"scale": scale, "per_token_scale": row_scale}
        return _calls.grouped_matmul(backend, codes, weight, counts, x.type, **tables)


class MxFp8(Mx):
    name = "w8a8_mxfp8"
    weight_type = input_type = FP8


class MxFp4(Mx):
    name = "w4a4_mxfp4"
    weight_type = input_type = FP4
    has_coarse_inputs = True
    wider = MxFp8.name


class MxFp4ByFp8(Mx):
    name = "w4a8_mxfp"
    weight_type, input_type = FP4, FP8
    wider = MxFp8.name

    def flaw_in_serving(self, layer: Served, type: Type) -> str | None:
        blocks = prod(layer.parts["weight_scale"].shape[1:]) * layer.k // layer.whole.k
        return (
            f"a rank has {blocks} blocks of K, and the loader needs pairs" if blocks % 2 else None
        )


def _of_compressed_tensors(format: str, bits: int, input_bits: int | None) -> dict[str, Any]:
    blocks = {"type": "float", "symmetric": True, "strategy": "group", "group_size": BLOCK}
    return {
        "format": format,
        "weights": blocks | {"num_bits": bits},
        "strategies": ("group",),
        "input_activations": input_bits and blocks | {"num_bits": input_bits, "dynamic": True},
    }


class MxFp8OfCompressedTensors(MxFp8):
    name = "w8a8_mxfp8_ct"
    container = "compressed-tensors"
    container_settings = _of_compressed_tensors("mxfp8-quantized", 8, 8)
    optional_parts = ()
    is_written = False


class MxFp4OfCompressedTensors(MxFp4):
    name = "w4a4_mxfp4_ct"
    container = "compressed-tensors"
    container_settings = _of_compressed_tensors("mxfp4-pack-quantized", 4, 4)
    parts, optional_parts = ("weight_packed", "weight_scale"), ()
    is_written = False


class MxFp4ByFp8OfCompressedTensors(MxFp4ByFp8):
    name = "w4a8_mxfp_ct"
    container = "compressed-tensors"
    container_settings = _of_compressed_tensors("mxfp4-pack-quantized", 4, 8)
    parts, optional_parts = ("weight_packed", "weight_scale"), ()
    is_written = False


class MxFp4Alone(MxFp4ByFp8OfCompressedTensors):
    """It names no activations, and Ascend's servers round them to MXFP8."""

    name = "w4a16_mxfp4_ct"
    container_settings = _of_compressed_tensors("mxfp4-pack-quantized", 4, None)


def fp4_scales(peaks: Array) -> Iterator[Array]:
    """msmodelslim's, and the power of two on the other side of the peak over 6."""
    plain = np.maximum(power_below(peaks * np.float32(8 / 7)) / np.float32(4), _LEAST_SCALE)
    yield plain
    yield np.maximum(np.where(peaks > 6 * plain, 2 * plain, plain / 2), _LEAST_SCALE)


def exponents_of(powers: Array) -> Array:
    exponents: Array = (np.rint(np.log2(powers)) + 127).astype(np.uint8)
    return exponents


def without_padding(exponents: Array, n: int, k: int) -> Array:
    """[N, blocks], without the one that fills the last pair."""
    return exponents.view(np.uint8).reshape(n, -1)[:, : ceil_div(k, BLOCK)]


FORMS = (
    MxFp8(),
    MxFp4(),
    MxFp4ByFp8(),
    MxFp8OfCompressedTensors(),
    MxFp4OfCompressedTensors(),
    MxFp4ByFp8OfCompressedTensors(),
    MxFp4Alone(),
)
