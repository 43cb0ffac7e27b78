"""INT8 weights for each channel, and INT8 activations for each token."""

from typing import Any, ClassVar

import numpy as np

from foothill import _calls
from foothill._calls.backend import Backend
from foothill._calls.view import Type, View
from foothill.arrays._backend import Array, aligned, view_of
from foothill.schemes.grid import Grid, Gridded
from foothill.schemes.scheme import (
    FLOATS,
    Form,
    FusingScheme,
    GroupingScheme,
    Served,
    Sizes,
    Tensors,
    Views,
    nonzero,
    require_zeros,
)

INT8_BY_TOKEN = {
    "num_bits": 8,
    "type": "int",
    "symmetric": True,
    "strategy": "token",
    "dynamic": True,
}

_GLU = _calls.Glu()


class W8A8Dynamic(Gridded, GroupingScheme, FusingScheme):
    name = "w8a8_dynamic"
    container = "modelslim"
    parts: ClassVar[tuple[str, ...]] = "weight", "weight_scale"
    optional_parts: ClassVar[tuple[str, ...]] = "weight_offset", "mul_scale"
    packed = "codes", "scale"

    def quantize_rows(self, rows: Array, half: np.dtype[Any], group_size: int) -> Tensors:
        scale = nonzero(np.abs(rows).max(1, keepdims=True) / np.float32(127))
        return self.encode(self.nearest(rows / scale), Grid(scale, rows.shape[1]), half)

    def encode(self, codes: Array, grid: Grid, half: np.dtype[Any]) -> Tensors:
        return by_channel(codes.astype(np.int8), grid.scale)

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        channels = Form(FLOATS, [(sizes.n, 1), (sizes.n,)])
        weight = Form(("I8",), [(sizes.n, sizes.k)])
        return {"weight": weight, "weight_scale": channels, "weight_offset": channels}

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        require_zeros(stored, "weight_offset", self.name)
        return stored

    def pack(self, stored: Tensors, group_size: int) -> tuple[Sizes, Tensors]:
        sizes = Sizes(*stored["weight"].shape)
        require_zeros(stored, "weight_offset", self.name)
        scale = stored["weight_scale"].astype(np.float32).reshape(-1)
        return sizes, {"codes": aligned(stored["weight"]), "scale": scale}

    def unpack(self, packed: Tensors, sizes: Sizes) -> Tensors:
        return by_channel(packed["codes"], packed["scale"][:, None])

    def multiply(self, backend: Backend, x: View, layer: Views, sizes: Sizes) -> View:
        smoothing = _calls.as_type(backend, layer.get("mul_scale"), x.type)
        codes, row_scale, _ = _calls.dynamic_quant(backend, x, Type.int8, smoothing)
        return _multiply_codes(backend, codes, row_scale, layer, x.type)

    def multiply_experts(
        self, backend: Backend, x: View, stack: Views, counts: View, sizes: Sizes
    ) -> View:
        codes, row_scale, _ = _calls.dynamic_quant(backend, x)
        tables = {
            "scale": rounded_to(backend, stack["scale"], x.type),
            "per_token_scale": row_scale,
        }
        return _calls.grouped_matmul(
            backend, codes, stack["codes"].transposed(), counts, x.type, **tables
        )

    def join(self, gate: Tensors, up: Tensors) -> tuple[Tensors, Tensors]:
        first, second = np.split(aligned(np.concatenate([gate["codes"], up["codes"]])), 2)
        return {"codes": first}, {"codes": second}

    def feed_forward(self, backend: Backend, x: View, gate: Views, up: Views, down: Views) -> View:
        codes, row_scale, _ = _calls.dynamic_quant(backend, x)
        rounded = _calls.side_by_side(backend, gate["scale"], up["scale"], x.type)
        scale = _calls.cast(backend, rounded, Type.float32)
        bias = None
        if "bias" in gate or "bias" in up:
            zeros = view_of("bias", np.zeros(gate["scale"].shape, np.float32))
            halves = gate.get("bias", zeros), up.get("bias", zeros)
            bias = _calls.side_by_side(backend, *halves, Type.float32)
        sums = _sums(backend, codes, gate["codes"], up["codes"])
        hidden = _calls.dequant_swiglu_quant(backend, sums, _GLU, scale, row_scale, bias)
        return _multiply_codes(backend, *hidden, down, x.type)

    def serve(self, backend: Backend, x: View, layer: Served) -> None:
        smoothing = layer.vector("mul_scale", layer.k, x.type)
        codes, row_scale, _ = _calls.dynamic_quant(backend, x, Type.int8, smoothing)
        n, counts = layer.n, layer.counts
        weight = _calls.to_tiles(backend, layer.table(Type.int8, layer.k, n), 32)
        scale = layer.table(x.type, n)
        if not layer.experts:
            bias = layer.vector("bias", n, Type.float32)
            _calls.quant_matmul(backend, codes, weight, row_scale, scale, x.type, bias)
        elif layer.gates_expert:
            sums = _calls.grouped_matmul(backend, codes, weight, counts, Type.int32)
            scale = layer.table(Type.float32, n)
            _calls.dequant_swiglu_quant(backend, sums, _GLU, scale, row_scale, group_index=counts)
        else:
            tables = {"scale": scale, "per_token_scale": row_scale}
            _calls.grouped_matmul(backend, codes, weight, counts, x.type, **tables)


class OfCompressedTensors(W8A8Dynamic):
    name = "w8a8_dynamic_ct"
    container = "compressed-tensors"
    container_settings: ClassVar[dict[str, Any]] = {
        "format": "int-quantized",
        "weights": {"num_bits": 8, "type": "int", "symmetric": True},
        "strategies": ("channel",),
        "input_activations": INT8_BY_TOKEN,
    }
    optional_parts = ()

    def quantize_rows(self, rows: Array, half: np.dtype[Any], group_size: int) -> Tensors:
        return Gridded.quantize_rows(self, rows, half, group_size)

    def encode(self, codes: Array, grid: Grid, half: np.dtype[Any]) -> Tensors:
        return {"weight": codes.astype(np.int8), "weight_scale": grid.scale.astype(half)}


def by_channel(weight: Array, scale: Array) -> Tensors:
    """As msmodelslim stores a symmetric layer."""
    return {"weight": weight, "weight_scale": scale, "weight_offset": np.zeros_like(scale)}


def rounded_to(backend: Backend, scale: View, type: Type) -> View:
    """In float32 again. Frameworks round a scale to the model's type as they load it."""
    return _calls.cast(backend, _calls.as_type(backend, scale, type), Type.float32)


def _multiply_codes(
    backend: Backend, codes: View, row_scale: View, layer: Views, type: Type
) -> View:
    scale = rounded_to(backend, layer["scale"], type)
    bias = _calls.as_type(backend, layer.get("bias"), Type.float32)
    weight = layer["codes"].transposed()
    return _calls.quant_matmul(backend, codes, weight, row_scale, scale, type, bias)


def _sums(backend: Backend, codes: View, gate: View, up: View) -> View:
    """The gate's beside the other's: one matmul, while they lie as join() left them."""
    unused_scale = view_of("scale", np.ones(1, np.float32))

    def sums_of(weight: View) -> View:
        return _calls.quant_matmul(
            backend, codes, weight.transposed(), None, unused_scale, Type.int32
        )

    n, k = gate.size(0), gate.size(1)
    same_form = gate[1:4] == up[1:4] == (Type.int8, (n, k), (k, 1))
    if same_form and up.address == gate.address + n * k:
        return sums_of(gate._replace(shape=(2 * n, k), owner=(gate.owner, up.owner)))
    return _calls.side_by_side(backend, sums_of(gate), sums_of(up), Type.int32)


SCHEME = W8A8Dynamic()
FORMS = SCHEME, OfCompressedTensors()
