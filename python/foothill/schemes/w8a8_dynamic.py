"""INT8 weights for each channel, and INT8 activations for each token."""

from typing import Any

import numpy as np

from foothill import _calls
from foothill._calls.backend import Backend
from foothill._calls.view import Type, View
from foothill.arrays._backend import Array, aligned, view_of
from foothill.schemes.scheme import (
    FLOATS,
    Form,
    FusingScheme,
    PartError,
    Served,
    Sizes,
    Tensors,
    Views,
    nonzero,
)

_GLU = _calls.Glu()


class W8A8Dynamic(FusingScheme):
    name = "w8a8_dynamic"
    container = "modelslim"
    parts = "weight", "weight_scale"
    optional_parts = "weight_offset", "mul_scale"
    packed = "codes", "scale"

    def quantize_rows(self, rows: Array, half: np.dtype[Any], group_size: int) -> Tensors:
        scale = nonzero(np.abs(rows).max(1, keepdims=True) / np.float32(127))
        codes = np.rint(rows / scale).clip(-127, 127).astype(np.int8)
        return {"weight": codes, "weight_scale": scale, "weight_offset": np.zeros_like(scale)}

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        channels = Form(FLOATS, [(sizes.n, 1), (sizes.n,)])
        weight = Form(("I8",), [(sizes.n, sizes.k)])
        return {"weight": weight, "weight_scale": channels, "weight_offset": channels}

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        if "weight_offset" in stored and stored["weight_offset"].any():
            raise PartError("weight_offset", f"is not zero; {self.name} is symmetric")
        return stored

    def pack(self, stored: Tensors, group_size: int) -> tuple[Sizes, Tensors]:
        sizes = Sizes(*stored["weight"].shape)
        scale = self.checked(stored, sizes)["weight_scale"].astype(np.float32).reshape(-1)
        return sizes, {"codes": aligned(stored["weight"]), "scale": scale}

    def unpack(self, packed: Tensors, sizes: Sizes) -> Tensors:
        codes, scale = packed["codes"], packed["scale"][:, None]
        return {"weight": codes, "weight_scale": scale, "weight_offset": np.zeros_like(scale)}

    def multiply(self, backend: Backend, x: View, layer: Views, sizes: Sizes) -> View:
        smoothing = _calls.as_type(backend, layer.get("mul_scale"), x.type)
        codes, row_scale, _ = _calls.dynamic_quant(backend, x, Type.int8, smoothing)
        return _multiply_codes(backend, codes, row_scale, layer, x.type)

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
            bias = _as_row(_calls.side_by_side(backend, *halves, Type.float32))
        sums = _sums(backend, codes, gate["codes"], up["codes"])
        # A2 and A3 need groups, so all rows make one.
        counts = view_of("group_index", np.array(x.shape[:1], np.int64))
        tables = _as_row(scale), row_scale, bias
        hidden = _calls.dequant_swiglu_quant(backend, sums, _GLU, *tables, group_index=counts)
        return _multiply_codes(backend, *hidden, down, x.type)

    def serve(self, backend: Backend, x: View, layer: Served) -> None:
        smoothing = layer.vector("mul_scale", layer.k, x.type)
        codes, row_scale, _ = _calls.dynamic_quant(backend, x, Type.int8, smoothing)
        n = 2 * layer.n if layer.gates_expert else layer.n
        weight = _calls.to_tiles(backend, View.described((layer.k, n), Type.int8), 32)
        scale = View.described((n,), x.type)
        if not layer.gates_expert:
            bias = layer.vector("bias", n, Type.float32)
            _calls.quant_matmul(backend, codes, weight, row_scale, scale, x.type, bias)
            return
        sums = _calls.quant_matmul(backend, codes, weight, None, scale, Type.int32)
        scales, counts = View.described((1, n), Type.float32), View.described((1,), Type.int64)
        _calls.dequant_swiglu_quant(backend, sums, _GLU, scales, row_scale, group_index=counts)


def _multiply_codes(
    backend: Backend, codes: View, row_scale: View, layer: Views, type: Type
) -> View:
    # Frameworks round the scale to the model's type as they load it.
    scale = _calls.cast(backend, _calls.as_type(backend, layer["scale"], type), Type.float32)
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


def _as_row(vector: View) -> View:
    return vector._replace(shape=(1, *vector.shape), strides=(vector.size(0), *vector.strides))


SCHEME = W8A8Dynamic()
