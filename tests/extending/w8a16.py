"""An example of a whole scheme: INT8 weights for each channel, and 16-bit activations."""

from typing import Any

import numpy as np

from foothill import _calls
from foothill._calls.backend import Backend
from foothill._calls.view import Type, View
from foothill.arrays._backend import Array, aligned
from foothill.schemes.scheme import FLOATS, Form, Scheme, Served, Sizes, Tensors, Views, nonzero


class Example(Scheme):
    name = "w8a16_example"
    container = "modelslim"
    parts = "weight", "weight_scale"
    packed = "codes", "scale"

    def quantize_rows(self, rows: Array, half: np.dtype[Any], group_size: int) -> Tensors:
        scale = nonzero(np.abs(rows).max(1) / np.float32(127))
        return {"weight": np.rint(rows / scale[:, None]).astype(np.int8), "weight_scale": scale}

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        weight = Form(("I8",), [(sizes.n, sizes.k)])
        return {"weight": weight, "weight_scale": Form(FLOATS, [(sizes.n,)])}

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        return stored

    def pack(self, stored: Tensors, group_size: int) -> tuple[Sizes, Tensors]:
        codes, scale = aligned(stored["weight"]), aligned(stored["weight_scale"])
        return Sizes(*codes.shape), {"codes": codes, "scale": scale}

    def unpack(self, packed: Tensors, sizes: Sizes) -> Tensors:
        return {"weight": packed["codes"], "weight_scale": packed["scale"]}

    def multiply(self, backend: Backend, x: View, layer: Views, sizes: Sizes) -> View:
        scale = _calls.as_type(backend, layer["scale"], x.type)
        bias = _calls.as_type(backend, layer.get("bias"), _bias_type(x))
        return _calls.weight_quant_matmul(backend, x, layer["codes"].transposed(), scale, bias=bias)

    def serve(self, backend: Backend, x: View, layer: Served) -> None:
        weight = _calls.to_tiles(backend, View.described((layer.k, layer.n), Type.int8), 32)
        scale, bias = (
            View.described((layer.n,), x.type),
            layer.vector("bias", layer.n, _bias_type(x)),
        )
        _calls.weight_quant_matmul(backend, x, weight, scale, bias=bias)


def _bias_type(x: View) -> Type:
    return Type.float16 if x.type == Type.float16 else Type.float32


FORMS = (Example(),)
