"""INT8 weights for each channel, and INT8 activations under one scale that calibration found."""

from collections.abc import Callable
from typing import Any, ClassVar

import ml_dtypes
import numpy as np

from foothill import _calls
from foothill._calls.backend import Backend
from foothill._calls.view import Type, View
from foothill.arrays._backend import Array, aligned
from foothill.schemes import w8a8_dynamic
from foothill.schemes.grid import Grid, Gridded
from foothill.schemes.scheme import (
    FLOATS,
    Form,
    PartError,
    Served,
    Sizes,
    Surroundings,
    Tensors,
    Views,
    half_for,
    require_zeros,
)

_ONE = Form(FLOATS, [(1,), ()])
_LARGEST_QUANT_BIAS, _LEAST_SCALE = 2**30, 2.0**-100


class W8A8(Gridded):
    name = "w8a8"
    container = "modelslim"
    parts: ClassVar[tuple[str, ...]] = (
        "weight",
        "deq_scale",
        "quant_bias",
        "input_scale",
        "input_offset",
    )
    # The older exporter's say nothing that deq_scale does not.
    optional_parts: ClassVar[tuple[str, ...]] = "weight_scale", "weight_offset", "mul_scale"
    packed = "codes", "scale", "quant_bias", "input_factor", "input_offset", "input_scale"
    applies = ()
    needs_calibration = holds_bias = True
    for_experts = wider = "w8a8_dynamic"

    def encode(self, codes: Array, grid: Grid, half: np.dtype[Any]) -> Tensors:
        return {"weight": codes.astype(np.int8), "weight_scale": grid.scale}

    def completed(self, stored: Tensors, around: Surroundings) -> Tensors:
        assert around.inputs is not None
        least, most = min(around.inputs[0], 0), max(around.inputs[1], 0)
        step = _invertible_above(max((most - least) / 255, 2.0**-14), around.half)
        offset = round(-128 - least / step)
        codes, scale = stored["weight"], stored["weight_scale"][:, 0] * np.float32(step)
        bias = np.zeros(len(codes)) if around.bias is None else around.bias.astype(np.float64)
        # quant_bias counts in units of the scale, so a row of nearly zeros is scaled by its bias.
        fitting = (np.abs(bias) / _LARGEST_QUANT_BIAS).astype(np.float32)
        rows = (fitting > scale) | ((fitting > _LEAST_SCALE) & ~codes.any(1))
        if rows.any():
            codes = codes.copy()
            codes[rows] = np.rint(codes[rows] * (scale[rows] / fitting[rows])[:, None])
            scale[rows] = fitting[rows]
        sums = np.rint(bias / scale - offset * codes.sum(1, np.int64))
        if np.abs(sums).max() >= 2**31:
            raise ValueError("has rows whose sums are too large for the 32 bits of quant_bias")
        tables = {
            "weight": codes,
            "deq_scale": _as_stored(scale, around.half),
            "quant_bias": sums.astype(np.int32),
            "input_scale": np.array([step], np.float32),
            "input_offset": np.array([offset], np.float32),
        }
        return super().completed(tables, around)

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        return w8a8_dynamic.SCHEME.forms(sizes) | {
            "deq_scale": Form(("F32", "I64"), [(sizes.n,)]),
            "quant_bias": Form(("I32",), [(sizes.n,)]),
            "input_scale": _ONE,
            "input_offset": _ONE._replace(dtypes=(*FLOATS, "I8")),
        }

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        require_zeros(stored, "weight_offset", self.name)
        if not stored["input_scale"] > 0:
            raise PartError("input_scale", f"is {stored['input_scale'].item()}; it must be above 0")
        if not np.isfinite(_scale_of(stored)).all():
            raise PartError("deq_scale", "holds the bits of NaN or Inf")
        return stored

    def pack(self, stored: Tensors, group_size: int) -> tuple[Sizes, Tensors]:
        half = np.dtype(np.float16 if stored["deq_scale"].dtype == np.int64 else ml_dtypes.bfloat16)
        step = stored["input_scale"].astype(np.float32).reshape(1)
        return Sizes(*stored["weight"].shape), {
            "codes": aligned(stored["weight"]),
            "scale": aligned(_scale_of(stored)),
            "quant_bias": aligned(stored["quant_bias"]),
            "input_factor": _inverse(step, half),
            "input_offset": stored["input_offset"].astype(half).reshape(1),
            "input_scale": step,
        }

    def unpack(self, packed: Tensors, sizes: Sizes) -> Tensors:
        return {
            "weight": packed["codes"],
            "deq_scale": _as_stored(packed["scale"], packed["input_factor"].dtype),
            "quant_bias": packed["quant_bias"],
            "input_scale": packed["input_scale"],
            "input_offset": packed["input_offset"].astype(np.float32),
        }

    def multiply(self, backend: Backend, x: View, layer: Views, sizes: Sizes) -> View:
        factor, offset = (
            _calls.as_type(backend, layer[f"input_{n}"], x.type) for n in ("factor", "offset")
        )
        codes, scale = _calls.static_quant(backend, x, factor, offset, Type.int8), layer["scale"]
        if x.type == Type.float16:
            scale = _calls.quant_param(backend, scale, None, round_mode=1)
        weight = layer["codes"].transposed()
        return _calls.quant_matmul(backend, codes, weight, None, scale, x.type, layer["quant_bias"])

    def serve(self, backend: Backend, x: View, layer: Served) -> None:
        table = View.described((layer.k,), x.type)
        codes = _calls.static_quant(backend, x, table, table, Type.int8)
        weight = _calls.to_tiles(backend, View.described((layer.k, layer.n), Type.int8), 32)
        scale = View.described((layer.n,), Type.int64 if x.type == Type.float16 else Type.float32)
        bias = View.described((layer.n,), Type.int32)
        _calls.quant_matmul(backend, codes, weight, None, scale, x.type, bias)

    def flaw_in_serving(self, layer: Served, type: Type) -> str | None:
        stored = layer.parts.get("deq_scale")
        if stored is None or (stored.dtype == "I64") == (type == Type.float16):
            return None
        return f"deq_scale is {stored.dtype}, which a server in {type.name} turns into nonsense"


class Mixed(w8a8_dynamic.W8A8Dynamic):
    """It runs as dynamic, as on any node that does more than decode. Experts do on every node."""

    name = "w8a8_mix"
    parts = *W8A8.parts, "weight_scale"
    is_written = False

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        return SCHEME.forms(sizes)

    def serve(self, backend: Backend, x: View, layer: Served) -> None:
        super().serve(backend, x, layer)
        if not layer.experts:
            SCHEME.serve(backend, x, layer)

    def flaw_in_serving(self, layer: Served, type: Type) -> str | None:
        return None if layer.experts else SCHEME.flaw_in_serving(layer, type)


class OfCompressedTensors(W8A8):
    name = "w8a8_ct"
    container = "compressed-tensors"
    container_settings: ClassVar[dict[str, Any]] = (
        w8a8_dynamic.OfCompressedTensors.container_settings
        | {
            "input_activations": {
                "num_bits": 8,
                "type": "int",
                "strategy": "tensor",
                "dynamic": False,
            }
        }
    )
    parts = "weight", "weight_scale", "input_scale"
    optional_parts = ("input_zero_point",)
    is_written = holds_bias = False

    def forms(self, sizes: Sizes) -> dict[str, Form]:
        return super().forms(sizes) | {
            "input_zero_point": _ONE._replace(dtypes=("I8", "I32", *FLOATS))
        }

    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        """As vllm-ascend, it multiplies the two scales in their own type."""
        scale, zero = (
            stored.pop("weight_scale").reshape(-1),
            stored.pop("input_zero_point", np.zeros(1)),
        )
        if not (-128 <= (value := float(zero.item())) <= 127 and value.is_integer()):
            raise PartError("input_zero_point", f"is {value}; it must be a whole -128 to 127")
        product = (scale * stored["input_scale"].astype(scale.dtype)).astype(np.float32)
        stored["deq_scale"] = _as_stored(product, half_for(scale.dtype))
        stored["quant_bias"] = stored["weight"].sum(1, np.int32) * np.int32(-value)
        return super().checked(stored | {"input_offset": zero}, sizes)

    def has_zero_points(self, read: Callable[[str], Array]) -> bool:
        return bool(read("input_zero_point").any())


def _as_stored(scale: Array, half: np.dtype[Any]) -> Array:
    return scale.view(np.uint32).astype(np.int64) if half == np.float16 else scale


def _scale_of(stored: Tensors) -> Array:
    scale = stored["deq_scale"]
    return scale.astype(np.uint32).view(np.float32) if scale.dtype == np.int64 else scale


def _inverse(step: Array, half: np.dtype[Any]) -> Array:
    """Frameworks round the scale to the model's type, and invert it there."""
    inverse: Array = (1 / step.astype(half).astype(np.float32)).astype(half)
    return inverse


def _invertible_above(step: float, half: np.dtype[Any]) -> float:
    """Of the next few values, the one whose inverse loses least in that."""
    steps = (step * np.linspace(1.004, 1.04, 10)).astype(half).astype(np.float32)
    return float(steps[np.abs(steps * _inverse(steps, half).astype(np.float32) - 1).argmin()])


SCHEME = W8A8()
FORMS = SCHEME, Mixed(), OfCompressedTensors()
