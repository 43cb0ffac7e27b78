"""Linear layers whose weights stay packed. They are for inference, on the CPU."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from foothill import _calls
from foothill._backend import Backend
from foothill._numpy import DTYPES, Array, view_of
from foothill._torch import TYPES
from foothill._view import Type, View, ceil_div
from foothill.checkpoint.schemes import DUAL_LEVEL, INT4_BIAS, W4A16, W8A8, Tensors
from foothill.layouts import NZ, from_nz, matrix_view, to_nz
from foothill.nn._arrays import aligned, to_array, to_tensor
from foothill.nn.packed import Operands, Packed


class QuantizedLinear(Packed):
    """Made from a layer's tensors as a checkpoint names them, which is also its state_dict.

    They are not buffers, so that `model.to(dtype)` cannot round the scales.
    """

    scheme: ClassVar[str]

    def __init__(self, tensors: Tensors, half_dtype: torch.dtype = torch.bfloat16) -> None:
        super().__init__()
        if TYPES.get(half_dtype) not in (Type.bfloat16, Type.float16):
            raise ValueError(f"half_dtype is {half_dtype}; it must be bfloat16 or float16")
        self.half_dtype = half_dtype
        self._adopt(tensors)

    @abstractmethod
    def _pack(self, tensors: Tensors) -> Tensors:
        """Sets the layer's sizes, and returns the weight and scales as the kernel reads them."""

    @abstractmethod
    def _unpack(self) -> Tensors: ...

    def _adopt(self, tensors: Tensors) -> None:
        self.arrays = self._pack(tensors)
        for name in tensors.keys() & {"bias", "mul_scale"}:
            self.arrays[name] = tensors[name].astype(np.float32).reshape(-1)

    def stored(self) -> Tensors:
        extras = {name: self.arrays[name] for name in ("bias", "mul_scale") if name in self.arrays}
        return self._unpack() | extras

    @property
    def nbytes(self) -> int:
        """As a checkpoint stores it."""
        return sum(array.nbytes for array in self.stored().values())

    def _extras(self, type: Type, bias_type: Type = Type.float32) -> Operands:
        return {
            name: view_of(name, self.arrays[name].astype(DTYPES[wanted]))
            for name, wanted in (("bias", bias_type), ("mul_scale", type))
            if name in self.arrays
        }

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={'bias' in self.arrays}"

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *_: Any) -> None:
        destination.update({prefix + name: to_tensor(a) for name, a in self.stored().items()})

    def _load_from_state_dict(
        self,
        state: dict[str, Tensor],
        prefix: str,
        metadata: object,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        tensors = self.stored()
        given = {key.removeprefix(prefix) for key in state if key.startswith(prefix)}
        missing += [prefix + name for name in tensors.keys() - given]
        unexpected += [prefix + name for name in given - tensors.keys()]
        for name in given & tensors.keys():
            old, new = tensors[name], to_array(state[prefix + name])
            if (new.dtype, new.shape) == (old.dtype, old.shape):
                tensors[name] = new
            else:
                errors.append(
                    f"{prefix}{name} is {new.dtype} {new.shape}, not {old.dtype} {old.shape}"
                )
        self._adopt(tensors)
        Packed.outdate_all()


class DualLevelLinear(QuantizedLinear):
    """FP4 weights and activations, with two levels of scales."""

    scheme = DUAL_LEVEL

    def _pack(self, tensors: Tensors) -> Tensors:
        codes, exponents = tensors["weight"].view(np.uint8), tensors["weight_scale"]
        self.out_features, self.in_features = len(codes), 2 * codes.shape[1]
        pairs = np.pad(exponents, ((0, 0), (0, exponents.shape[1] % 2)))
        level0 = tensors["weight_dual_scale"].astype(np.float32).reshape(len(codes), -1)
        return {
            "tiles": aligned(to_nz(codes).tiles),
            "level0": aligned(level0.T),
            "level1": aligned(pairs.reshape(len(codes), -1, 2)),
        }

    def _tiled(self) -> NZ:
        return NZ(self.arrays["tiles"], (self.out_features, self.in_features // 2))

    def _unpack(self) -> Tensors:
        exponents = self.arrays["level1"].reshape(self.out_features, -1)
        return {
            "weight": from_nz(self._tiled()),
            "weight_scale": exponents[:, : ceil_div(self.in_features, _calls.BLOCK)],
            "weight_dual_scale": self.arrays["level0"].T[..., None],
        }

    def _prepare(self, type: Type) -> Operands:
        return self._extras(type) | {
            "codes": matrix_view("weight", self._tiled()),
            "level0": view_of("level0", self.arrays["level0"]),
            "level1": view_of("level1", self.arrays["level1"]).relabelled(Type.float8_e8m0fnu),
        }

    def _multiply(self, backend: Backend, x: View, operands: Operands) -> View:
        codes = _calls.dual_level_quant(backend, x, operands.get("mul_scale"))
        weight = operands["codes"], operands["level0"], operands["level1"]
        return _calls.dual_level_matmul(backend, codes, weight, operands.get("bias"), x.type)


class W4A16Linear(QuantizedLinear):
    """INT4 weights in groups, and 16-bit activations. A `group_size` of 0 is per channel."""

    scheme = W4A16

    def __init__(
        self, tensors: Tensors, half_dtype: torch.dtype = torch.bfloat16, *, group_size: int
    ) -> None:
        if group_size % _calls.BLOCK != 0:
            raise ValueError(f"has groups of {group_size}; the chips need a multiple of 32")
        super().__init__(tensors, half_dtype)
        self.group_size = group_size

    def _pack(self, tensors: Tensors) -> Tensors:
        self.out_features, self.in_features = tensors["weight_shape"].tolist()
        codes = aligned(tensors["weight_packed"]).view(np.uint8)
        codes ^= INT4_BIAS
        return {"codes": codes, "scale": aligned(tensors["weight_scale"].T)}

    def _unpack(self) -> Tensors:
        return {
            "weight_packed": (self.arrays["codes"] ^ np.uint8(INT4_BIAS)).view(np.int32),
            "weight_scale": self.arrays["scale"].T,
            "weight_shape": np.array([self.out_features, self.in_features], np.int32),
        }

    def _prepare(self, type: Type) -> Operands:
        codes = view_of("weight", self.arrays["codes"]).relabelled(Type.int4)
        return self._extras(type, type if type == Type.float16 else Type.float32) | {
            "codes": codes._replace(shape=(self.out_features, self.in_features)).transposed(),
            "scale": view_of("scale", self.arrays["scale"].astype(DTYPES[type], copy=False)),
        }

    def _multiply(self, backend: Backend, x: View, operands: Operands) -> View:
        group_size = self.group_size if self.group_size < self.in_features else 0
        codes, scale, bias = operands["codes"], operands["scale"], operands.get("bias")
        return _calls.weight_quant_matmul(
            backend, x, codes, scale, bias=bias, group_size=group_size
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, group_size={self.group_size}"


class W8A8Linear(QuantizedLinear):
    """INT8 weights for each channel, and INT8 activations for each token."""

    scheme = W8A8

    def _pack(self, tensors: Tensors) -> Tensors:
        self.out_features, self.in_features = tensors["weight"].shape
        scale = tensors["weight_scale"].astype(np.float32).reshape(-1)
        return {"codes": aligned(tensors["weight"]), "scale": scale}

    def _unpack(self) -> Tensors:
        scale = self.arrays["scale"][:, None]
        codes = self.arrays["codes"]
        return {"weight": codes, "weight_scale": scale, "weight_offset": np.zeros_like(scale)}

    def served_scale(self, type: Type) -> Array:
        """Frameworks round the scale to the model's type as they load it."""
        return self.arrays["scale"].astype(DTYPES[type]).astype(np.float32)

    def _prepare(self, type: Type) -> Operands:
        return self._extras(type) | {
            "codes": view_of("weight", self.arrays["codes"]).transposed(),
            "scale": view_of("scale", self.served_scale(type)),
        }

    def _multiply(self, backend: Backend, x: View, operands: Operands) -> View:
        codes, row_scale, _ = _calls.dynamic_quant(backend, x, Type.int8, operands.get("mul_scale"))
        return self.multiply_codes(backend, codes, row_scale, x.type)

    def multiply_codes(self, backend: Backend, codes: View, row_scale: View, type: Type) -> View:
        operands = self.operands(type)
        weight, scale, bias = operands["codes"], operands["scale"], operands.get("bias")
        return _calls.quant_matmul(backend, codes, weight, row_scale, scale, type, bias)


def make_linear(
    scheme: str, tensors: Tensors, half_dtype: torch.dtype, group_size: int
) -> QuantizedLinear:
    if scheme == W4A16:
        return W4A16Linear(tensors, half_dtype, group_size=group_size)
    return (DualLevelLinear if scheme == DUAL_LEVEL else W8A8Linear)(tensors, half_dtype)
