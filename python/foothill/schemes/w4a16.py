"""INT4 weights in groups, and 16-bit activations."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from foothill import _calls
from foothill._calls import BLOCK
from foothill._calls.backend import Backend
from foothill._calls.view import Type, View, ceil_div
from foothill.arrays._backend import Array, aligned
from foothill.arrays.layout import cast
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
    nonzero,
)

INT4_BIAS = 0x88
"""Stored INT4 is value + 8, which in both halves of a byte flips these bits."""

_PER_WORD = 8


class W4A16(Scheme):
    name = "w4a16"
    container = "compressed-tensors"
    container_settings: ClassVar[dict[str, Any]] = {
        "format": "pack-quantized",
        "weights": {"num_bits": 4, "type": "int", "symmetric": True},
        "input_activations": None,
    }
    parts = "weight_packed", "weight_scale", "weight_shape"
    packed = "codes", "scale"
    group_size = 32

    def quantize(self, weight: Array, group_size: int) -> Tensors:
        shape = np.array(weight.shape, np.int32)
        return super().quantize(weight, group_size) | {"weight_shape": shape}

    def quantize_rows(self, rows: Array, half: np.dtype[Any], group_size: int) -> Tensors:
        n, k = rows.shape
        group_size = min(group_size, _in_whole_words(k))
        groups = np.pad(rows, ((0, 0), (0, -k % group_size))).reshape(n, -1, group_size)
        scale = nonzero((np.abs(groups).max(2) / np.float32(7)).astype(half))
        codes = np.rint(groups / scale.astype(np.float32)[..., None]).reshape(n, -1)
        codes[:, k:] = -8  # The padding of a word is stored as 0.
        packed = cast(codes[:, : _in_whole_words(k)], "int4") ^ np.uint8(INT4_BIAS)
        return {"weight_packed": packed.view(np.int32), "weight_scale": scale}

    def sizes_of(self, parts: Mapping[str, Header], group_sizes: tuple[int, ...]) -> Sizes:
        """K is rounded up to whole words, as only the data has the exact value."""
        n, words = parts["weight_packed"].shape
        k, columns = words * _PER_WORD, parts["weight_scale"].shape[-1:]
        fitting = [size for size in group_sizes if (ceil_div(k, size or k),) == columns]
        return Sizes(n, k, (*fitting, *group_sizes, 0)[0])

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        n, k, group_size = sizes
        return {
            "weight_packed": Form(("I32",), [(n, k // _PER_WORD)]),
            "weight_scale": Form(FLOATS, [(n, ceil_div(k, group_size or k))]),
            "weight_shape": Form(("I32", "I64"), [(2,)]),
        }

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        n, k = stored["weight_shape"].tolist()
        if (n, _in_whole_words(k)) != (sizes.n, sizes.k):
            words = list(stored["weight_packed"].shape)
            raise PartError("weight_shape", f"is {[n, k]}, but weight_packed has shape {words}")
        return stored

    def pack(self, stored: Tensors, group_size: int) -> tuple[Sizes, Tensors]:
        if group_size % BLOCK != 0:
            raise ValueError(f"has groups of {group_size}; the chips need a multiple of 32")
        n, k = stored["weight_shape"].tolist()
        codes = aligned(stored["weight_packed"]).view(np.uint8)
        codes ^= INT4_BIAS
        return Sizes(n, k, group_size), {"codes": codes, "scale": aligned(stored["weight_scale"].T)}

    def unpack(self, packed: Tensors, sizes: Sizes) -> Tensors:
        return {
            "weight_packed": (packed["codes"] ^ np.uint8(INT4_BIAS)).view(np.int32),
            "weight_scale": packed["scale"].T,
            "weight_shape": np.array([sizes.n, sizes.k], np.int32),
        }

    def multiply(self, backend: Backend, x: View, layer: Views, sizes: Sizes) -> View:
        n, k, group_size = sizes
        codes = dense_bytes(layer, "codes", (n, _in_whole_words(k) // 2)).relabelled(Type.int4)
        return _calls.weight_quant_matmul(
            backend,
            x,
            codes._replace(shape=(n, k)).transposed(),
            _calls.as_type(backend, layer["scale"], x.type),
            bias=_calls.as_type(backend, layer.get("bias"), _bias_type(x)),
            group_size=group_size if group_size < k else 0,
        )

    def serve(self, backend: Backend, x: View, layer: Served) -> None:
        n, k, group_size = layer.n, layer.k, layer.whole.group_size
        weight = _calls.int4_pack(backend, View.described((k, n), Type.int32))
        scale = View.described((ceil_div(k, group_size or k), n), x.type)
        bias = layer.vector("bias", n, _bias_type(x))
        _calls.weight_quant_matmul(
            backend, x, weight, scale, scale, bias=bias, group_size=group_size
        )

    def split_unit(self, sizes: Sizes) -> int:
        return sizes.group_size or _PER_WORD


def _in_whole_words(k: int) -> int:
    return _PER_WORD * ceil_div(k, _PER_WORD)


def _bias_type(x: View) -> Type:
    return Type.float16 if x.type == Type.float16 else Type.float32


SCHEME = W4A16()
