"""FP4 weights and activations, with two levels of scales."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod
from typing import Any, ClassVar

import ml_dtypes
import numpy as np

from foothill import _calls
from foothill._calls import BLOCK, LEVEL0_BLOCK
from foothill._calls.backend import Backend
from foothill._calls.view import Type, View, ceil_div, dense_strides, tiled_shape
from foothill._error import FoothillError
from foothill.arrays._backend import Array, aligned
from foothill.arrays.layout import cast, pack_fp4
from foothill.arrays.nz import NZ, from_nz, to_nz
from foothill.arrays.quantize import dual_level_quantize
from foothill.schemes.scheme import (
    FLOATS,
    Form,
    Header,
    PartError,
    Scheme,
    Served,
    Sizes,
    Tensors,
    Views,
    dense_bytes,
)

_TILE_WIDTH = 32


class DualLevel(Scheme):
    name = "w4a4_mxfp4_dualscale"
    container = "modelslim"
    # Its one loader, SGLang's for diffusion, also finds a description named after the scheme.
    container_settings: ClassVar[dict[str, Any]] = {"any_file_name": True}
    parts = "weight", "weight_scale", "weight_dual_scale"
    optional_parts = ("mul_scale",)
    packed = "tiles", "level0", "level1"

    def obstacle(self, n: int, k: int) -> str | None:
        return f"{self.name} needs an even number of inputs" if k % 2 else super().obstacle(n, k)

    def quantize_rows(self, rows: Array, half: np.dtype[Any], group_size: int) -> Tensors:
        n, k = rows.shape
        codes, level0, level1 = dual_level_quantize(cast(rows, half))
        return {
            "weight": np.asarray(codes),
            "weight_scale": _blocks(level1, n, k),
            "weight_dual_scale": level0[..., None],
        }

    def sizes_of(self, parts: Mapping[str, Header], group_sizes: tuple[int, ...]) -> Sizes:
        dtype, (n, columns) = parts["weight"]
        return Sizes(n, 2 * columns if dtype in ("U8", "I8") else columns)

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        n, k, _ = sizes
        pairs, groups = ceil_div(k, 2 * BLOCK), ceil_div(k, LEVEL0_BLOCK)
        blocks: list[tuple[int, ...]] = [(n, ceil_div(k, BLOCK)), (n, 2 * pairs), (n, pairs, 2)]
        return {
            "weight": Form(("U8", "I8", "F8_E4M3"), [(n, k // 2), (n, k - k % 2)]),
            "weight_scale": Form(("U8", "F8_E8M0"), blocks),
            "weight_dual_scale": Form(FLOATS, [(n, groups, 1), (n, groups)]),
        }

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        codes, exponents = stored["weight"], _blocks(stored["weight_scale"], sizes.n, sizes.k)
        if codes.dtype == ml_dtypes.float8_e4m3fn:
            try:
                codes = pack_fp4(cast(codes, np.float32))
            except FoothillError as error:
                raise PartError("weight", f"cannot be packed as FP4: {error}") from error
        if (exponents == 0xFF).any():
            raise PartError("weight_scale", "holds the byte 255, which is NaN")
        return stored | {"weight": codes, "weight_scale": exponents}

    def pack(self, stored: Tensors, group_size: int) -> tuple[Sizes, Tensors]:
        codes, exponents = stored["weight"].view(np.uint8), stored["weight_scale"]
        pairs = np.pad(exponents, ((0, 0), (0, exponents.shape[1] % 2)))
        level0 = stored["weight_dual_scale"].astype(np.float32).reshape(len(codes), -1)
        return Sizes(len(codes), 2 * codes.shape[1]), {
            "tiles": aligned(to_nz(codes).tiles),
            "level0": aligned(level0.T),
            "level1": aligned(pairs.reshape(len(codes), -1, 2)),
        }

    def unpack(self, packed: Tensors, sizes: Sizes) -> Tensors:
        return {
            "weight": from_nz(NZ(packed["tiles"], (sizes.n, sizes.k // 2))),
            "weight_scale": _blocks(packed["level1"], sizes.n, sizes.k),
            "weight_dual_scale": packed["level0"].T[..., None],
        }

    def multiply(self, backend: Backend, x: View, layer: Views, sizes: Sizes) -> View:
        shape = sizes.n, sizes.k // 2
        tiles = dense_bytes(layer, "tiles", tiled_shape(shape, _TILE_WIDTH))
        weight = (
            tiles._replace(shape=shape, strides=dense_strides(shape), tiles=tiles.shape),
            layer["level0"],
            _calls.holding(backend, "level1", layer["level1"], Type.float8_e8m0fnu),
        )
        smoothing = _calls.as_type(backend, layer.get("mul_scale"), x.type)
        bias = _calls.as_type(backend, layer.get("bias"), Type.float32)
        codes = _calls.dual_level_quant(backend, x, smoothing)
        return _calls.dual_level_matmul(backend, codes, weight, bias, x.type)

    def serve(self, backend: Backend, x: View, layer: Served) -> None:
        n, k = layer.n, layer.k
        codes = _calls.dual_level_quant(backend, x, layer.vector("mul_scale", k, x.type))
        if layer.parts["weight"].dtype == "F8_E4M3":
            _calls.cast(backend, View.described((n, k), Type.float8_e4m3fn), Type.float4_e2m1fn)
        # Loaders halve the number of stored blocks to get pairs.
        blocks = prod(layer.parts["weight_scale"].shape[1:]) * k // layer.whole.k
        weight = (
            _calls.to_tiles(backend, View.described((n, k // 2), Type.int8), _TILE_WIDTH),
            View.described((ceil_div(k, LEVEL0_BLOCK), n), Type.float32),
            View.described((n, blocks // 2, 2), Type.float8_e8m0fnu),
        )
        bias = layer.vector("bias", n, Type.float32)
        _calls.dual_level_matmul(backend, codes, weight, bias, x.type)

    def split_unit(self, sizes: Sizes) -> int:
        return LEVEL0_BLOCK

    def remedies(self, layer: Served) -> Iterator[tuple[str, Served]]:
        padded = Header("U8", (layer.whole.n, ceil_div(layer.whole.k, 2 * BLOCK), 2))
        advice = "have the loader pad weight_scale to an even number of blocks"
        yield advice, replace(layer, parts={**layer.parts, "weight_scale": padded})


def _blocks(exponents: Array, n: int, k: int) -> Array:
    """Without the one that pads the last pair."""
    return exponents.view(np.uint8).reshape(n, -1)[:, : ceil_div(k, BLOCK)]


SCHEME = DualLevel()
