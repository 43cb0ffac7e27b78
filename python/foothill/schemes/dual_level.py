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
from foothill.arrays.quantize import mx_quantize
from foothill.schemes.grid import Grid, Gridded, best_of, in_groups, nearest_float
from foothill.schemes.mx import exponents_of, fp4_scales, without_padding
from foothill.schemes.scheme import (
    FLOATS,
    Form,
    Header,
    PartError,
    Served,
    Sizes,
    Tensors,
    Views,
    dense_bytes,
    nonzero,
)

_TILE_WIDTH = 32
_LEVEL0_STEPS = 4


class DualLevel(Gridded):
    name = "w4a4_mxfp4_dualscale"
    container = "modelslim"
    # Its one loader, SGLang's for diffusion, also finds a description named after the scheme.
    container_settings: ClassVar[dict[str, Any]] = {"any_file_name": True}
    parts = "weight", "weight_scale", "weight_dual_scale"
    optional_parts = ("mul_scale",)
    packed = "tiles", "level0", "level1"
    wider = "w8a8_dynamic"
    has_coarse_inputs = True
    diffusion_dtype = "F8_E4M3"

    def obstacle(self, n: int, k: int) -> str | None:
        return f"{self.name} needs an even number of inputs" if k % 2 else super().obstacle(n, k)

    def quantize_rows(self, rows: Array, half: np.dtype[Any], group_size: int) -> Tensors:
        """As msmodelslim does: the activations' quantizer would clip more."""
        (n, k), groups = rows.shape, in_groups(rows, LEVEL0_BLOCK)
        level0 = nonzero(np.maximum(groups.max(2), -groups.min(2)) / np.float32(6))[..., None]
        steps = (groups / level0).reshape(n, -1)
        codes, level1 = mx_quantize(steps, rounding="round", scale_algorithm=2, target_peak=7)
        return {
            "weight": codes[:, : k // 2],
            "weight_scale": without_padding(level1, n, k),
            "weight_dual_scale": level0,
        }

    def for_diffusion(self, stored: Tensors) -> Tensors:
        values = cast(stored["weight"].view(np.uint8), np.float32, format="float4_e2m1fn")
        return stored | {"weight": cast(values, ml_dtypes.float8_e4m3fn)}

    def nearest(self, values: Array) -> Array:
        return nearest_float(values, Type.float4_e2m1fn)

    def fit(
        self, rows: Array, half: np.dtype[Any], group_size: int, importance: Array | None
    ) -> Grid:
        """Level 1 is a power of two, so level 0 tries the steps between two of them."""
        blocks, per_group = in_groups(rows, BLOCK), LEVEL0_BLOCK // BLOCK
        peaks = np.abs(blocks).max(2)
        plain = nonzero(in_groups(peaks, per_group).max(2) / np.float32(6))
        weights = None if importance is None else in_groups(importance[None], BLOCK)[0]

        def spread(table: Array) -> Array:
            return np.repeat(table, per_group, 1)[:, : peaks.shape[1]]

        tried = []
        for step in range(1 if importance is None else _LEVEL0_STEPS):
            level0 = plain * np.float32(2 ** (-step / _LEVEL0_STEPS))
            outer = spread(level0)
            grids = (Grid(outer * inner, BLOCK) for inner in fp4_scales(peaks / outer))
            grid, errors = best_of(self, blocks, grids, weights)
            tried.append((level0, grid.scale, in_groups(errors, per_group).sum(2)))
        level0s, scales, totals = map(np.stack, zip(*tried, strict=True))
        best = totals.argmin(0)
        scale = np.take_along_axis(scales, spread(best)[None], 0)[0]
        return Grid(scale, BLOCK, outer=np.take_along_axis(level0s, best[None], 0)[0])

    def encode(self, codes: Array, grid: Grid, half: np.dtype[Any]) -> Tensors:
        assert grid.outer is not None
        outer = np.repeat(grid.outer, LEVEL0_BLOCK // BLOCK, 1)[:, : grid.scale.shape[1]]
        return {
            "weight": cast(codes, "float4_e2m1fn"),
            "weight_scale": exponents_of(grid.scale / outer),
            "weight_dual_scale": grid.outer[..., None],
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
        codes, exponents = (
            stored["weight"],
            without_padding(stored["weight_scale"], sizes.n, sizes.k),
        )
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
            "weight_scale": without_padding(packed["level1"], sizes.n, sizes.k),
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


SCHEME = DualLevel()
FORMS = (SCHEME,)
