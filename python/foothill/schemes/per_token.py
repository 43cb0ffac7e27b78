"""Weights by channel and activations by token, both in INT4 or both in FP8. Only read."""

from typing import Any, ClassVar

import numpy as np

from foothill import _calls
from foothill._calls.backend import Backend
from foothill._calls.view import Type, View
from foothill.arrays._backend import Array, aligned
from foothill.schemes import nibbles, w8a8_dynamic
from foothill.schemes.scheme import (
    Form,
    GroupingScheme,
    PartError,
    Served,
    Sizes,
    Tensors,
    Views,
    dense_bytes,
    require_zeros,
)


class PerToken(GroupingScheme):
    type: ClassVar[Type]
    parts = "weight", "weight_scale"
    packed = "codes", "scale"
    applies = ()
    is_written = False

    def quantize_rows(self, rows: Array, half: np.dtype[Any], group_size: int) -> Tensors:
        raise NotImplementedError(f"{self.name} is only read")

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        return w8a8_dynamic.SCHEME.forms(sizes)

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        return stored

    def pack(self, stored: Tensors, group_size: int) -> tuple[Sizes, Tensors]:
        weight, scale = stored["weight"], stored["weight_scale"].astype(np.float32).reshape(-1)
        codes = nibbles.paired(weight) if self.type == Type.int4 else weight
        return Sizes(*weight.shape), {"codes": aligned(codes), "scale": scale}

    def unpack(self, packed: Tensors, sizes: Sizes) -> Tensors:
        codes = packed["codes"]
        weight = nibbles.signed(nibbles.split(codes)) if self.type == Type.int4 else codes
        return {"weight": weight, "weight_scale": packed["scale"][:, None]}

    def multiply(self, backend: Backend, x: View, layer: Views, sizes: Sizes) -> View:
        return self._product(backend, x, self._weight(layer, sizes), layer["scale"], None)

    def multiply_experts(
        self, backend: Backend, x: View, stack: Views, counts: View, sizes: Sizes
    ) -> View:
        weight = self._weight(stack, sizes, counts.size(0))
        return self._product(backend, x, weight, stack["scale"], counts)

    def serve(self, backend: Backend, x: View, layer: Served) -> None:
        if self.type == Type.int4:
            _calls.int4_pack(backend, View.described((layer.n, layer.k), Type.int32))
        weight, scale = layer.table(self.type, layer.n, layer.k), layer.table(Type.float32, layer.n)
        self._product(
            backend, x, weight.transposed(), scale, layer.counts if layer.experts else None
        )

    def _weight(self, layer: Views, sizes: Sizes, *experts: int) -> View:
        if self.type != Type.int4:
            return layer["codes"].transposed()
        pairs = dense_bytes(layer, "codes", (*experts, sizes.n, sizes.k // 2))
        return pairs.relabelled(Type.int4).transposed()

    def _product(
        self, backend: Backend, x: View, weight: View, scale: View, counts: View | None
    ) -> View:
        codes, row_scale, _ = _calls.dynamic_quant(backend, x, self.type)
        if counts is not None:
            tables = {"scale": scale, "per_token_scale": row_scale}
            return _calls.grouped_matmul(backend, codes, weight, counts, x.type, **tables)
        # vllm-ascend asks for float16 from INT4, whatever the model's type.
        type = Type.float16 if self.type == Type.int4 else x.type
        return _calls.quant_matmul(backend, codes, weight, row_scale, scale, type)


class W4A4(PerToken):
    name = "w4a4_dynamic"
    container = "modelslim"
    optional_parts = "weight_offset", "mul_scale"
    type = Type.int4

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        require_zeros(stored, "weight_offset", self.name)
        if nibbles.require_int4(stored["weight"]).shape[1] % 2:
            raise PartError("weight", f"has {sizes.k} inputs; {self.name} needs an even number")
        return stored


class Fp8(PerToken):
    name = "w8a8_fp8_ct"
    container = "compressed-tensors"
    container_settings: ClassVar[dict[str, Any]] = {
        "format": "float-quantized",
        "weights": {"num_bits": 8, "type": "float", "symmetric": True},
        "strategies": ("channel",),
        "input_activations": w8a8_dynamic.INT8_BY_TOKEN | {"type": "float"},
    }
    type = Type.float8_e4m3fn

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        return super().forms(sizes) | {"weight": Form(("F8_E4M3",), [(sizes.n, sizes.k)])}


class Fp8OfModelslim(Fp8):
    name = "w8a8_fp8"
    container = "modelslim"
    container_settings: ClassVar[dict[str, Any]] = {"label": "WFP8AFP8_DYNAMIC"}
    optional_parts = "weight_offset", "mul_scale"

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        require_zeros(stored, "weight_offset", self.name)
        return stored


class Fp8OfVllmAscend(Fp8OfModelslim):
    """The same, under the label that the server knows."""

    name = "w8a8fp8_dynamic"
    container_settings: ClassVar[dict[str, Any]] = {}


FORMS = W4A4(), Fp8(), Fp8OfModelslim(), Fp8OfVllmAscend()
