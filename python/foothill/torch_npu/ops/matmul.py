"""The quantized matmuls."""

import functools
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from foothill import _calls
from foothill._calls.view import BITS, NIBBLES, Type, View
from foothill._error import refusal
from foothill.torch_npu import _tiles
from foothill.torch_npu._backends import Torch, backend_for, tensor_of
from foothill.torch_npu._dispatch.registry import Function, operator
from foothill.torch_npu.dtypes import DType, float4_e2m1fn_x2, type_of
from foothill.torch_npu.ops.layout import has_known_layout, values_view

__all__ = ["npu_dual_level_quant_matmul", "npu_quant_matmul", "npu_weight_quant_batchmatmul"]

_FP8 = Type.float8_e4m3fn, Type.float8_e5m2


def needing_nz(name: str) -> Callable[[Function], Function]:
    """Refuses an ND weight, the second argument, before a compiler can copy an NZ one to ND."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def checking(*args: Any, **kwargs: Any) -> Any:
            weight: Any = args[1] if len(args) > 1 else kwargs.get(name)
            # Five axes are the tiles themselves.
            if has_known_layout(weight) and weight.dim() != 5 and _tiles.find(weight) is None:
                raise refusal(
                    f"{name} has format ND; it must be FRACTAL_NZ, from npu_format_cast({name}, 29)"
                )
            return function(*args, **kwargs)

        return cast(Function, checking)

    return decorate


@needing_nz("x2")
@operator
def npu_dual_level_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    x1_level0_scale: Tensor,
    x2_level0_scale: Tensor,
    x1_level1_scale: Tensor,
    x2_level1_scale: Tensor,
    *,
    bias: Tensor | None = None,
    output_dtype: DType = torch.bfloat16,
) -> Tensor:
    """x1 @ x2.T for FP4 bytes of [M, K/2] and, in NZ, [N, K/2]."""
    if x1_level1_scale.dtype == torch.float32 and x2_level0_scale.element_size() == 1:
        raise refusal(
            "x2_level0_scale holds bytes and x1_level1_scale float32, so the two look swapped; "
            "both level-0 scales, which must be float32, come before the level-1 scales"
        )
    backend = backend_for(x1)
    weight = _tiles.weight_view(backend, "x2", x2)
    # Compilers and opcheck are free to copy an input, and a copy is ND.
    if not weight.tiles:
        weight = _calls.to_tiles(backend, weight, 32)
    left = (
        _calls.holding(backend, "x1", backend.view("x1", x1), Type.float4_e2m1fn),
        backend.view("x1_level0_scale", x1_level0_scale),
        _exponents(backend, "x1_level1_scale", x1_level1_scale),
    )
    right = (
        weight,
        backend.view("x2_level0_scale", x2_level0_scale),
        _exponents(backend, "x2_level1_scale", x2_level1_scale),
    )
    type = type_of("output_dtype", output_dtype)
    out = _calls.dual_level_matmul(backend, left, right, backend.view("bias", bias), type)
    return tensor_of(out)


@operator
def npu_weight_quant_batchmatmul(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    bias: Tensor | None = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
    weight_dtype: DType | None = None,
) -> Tensor:
    """x @ ((weight + antiquant_offset) * antiquant_scale) + bias; int8 with `quant_scale`."""
    backend = backend_for(x)
    left = backend.view("x", x)
    out_scale = backend.view("quant_scale", quant_scale)
    out_offset = backend.view("quant_offset", quant_offset)
    y = _calls.weight_quant_matmul(
        backend,
        left,
        operand_view(backend, "weight", weight, weight_dtype, left.size(-1)),
        backend.view("antiquant_scale", antiquant_scale),
        backend.view("antiquant_offset", antiquant_offset),
        out_scale and _calls.with_encoded_scale(backend, out_scale, out_offset),
        out_offset,
        backend.view("bias", bias),
        antiquant_group_size,
        inner_precise,
    )
    return tensor_of(y)


@operator
def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: DType | None = None,
    x1_dtype: DType | None = None,
    x2_dtype: DType | None = None,
    pertoken_scale_dtype: DType | None = None,
    scale_dtype: DType | None = None,
    group_sizes: list[int] | None = None,
    y_scale: Tensor | None = None,
) -> Tensor:
    """The scaled product of integer or MX operands. Each `*_dtype` names what some bytes hold."""
    backend = backend_for(x1)
    type = Type.int8 if output_dtype is None else type_of("output_dtype", output_dtype)
    left = operand_view(backend, "x1", x1, x1_dtype, None)
    if x2.dtype == torch.float32 and x2.dim() > 1 and left.type in _FP8:
        x2, x2_dtype = _bytes_of_words(x2), float4_e2m1fn_x2 if x2_dtype is None else x2_dtype
    weight_scale, out_offset = (
        values_view(backend, "scale", scale, scale_dtype),
        backend.view("offset", offset),
    )
    row_scale = None
    if pertoken_scale is not None:
        row_scale = values_view(backend, "pertoken_scale", pertoken_scale, pertoken_scale_dtype)
    elif left.type in (Type.int8, Type.int4, Type.int32) and type in (Type.int8, Type.float16):
        weight_scale = _calls.with_encoded_scale(backend, weight_scale, out_offset)
    out = _calls.quant_matmul(
        backend,
        left,
        operand_view(backend, "x2", x2, x2_dtype, left.size(-1)),
        row_scale,
        weight_scale,
        type,
        backend.view("bias", bias),
        out_offset,
        backend.view("y_scale", y_scale),
        _packed_group_sizes(group_sizes),
    )
    return tensor_of(out)


def operand_view(
    backend: Torch, name: str, tensor: Tensor, dtype: DType | None, k: int | None
) -> View:
    """`k` is given for a weight, which may be NZ."""
    view = backend.view(name, tensor) if k is None else _tiles.weight_view(backend, name, tensor)
    type = type_of(f"{name}_dtype", tensor.dtype if dtype is None else dtype)
    is_words = BITS[view.type] == 32 and type in NIBBLES
    if type == view.type or (is_words and (view.type == Type.int32) == (type == Type.int4)):
        return view
    return _calls.holding(backend, name, view, type, _calls.packed_axis(view, k))


def _bytes_of_words(weight: Tensor) -> Tensor:
    """Words run along the axis of stride 1."""
    if weight.stride(-2) == 1 != weight.stride(-1):
        return weight.mT.view(torch.uint8).mT
    return (weight if weight.stride(-1) == 1 else weight.contiguous()).view(torch.uint8)


def _exponents(backend: Torch, name: str, tensor: Tensor) -> View:
    return _calls.holding(backend, name, backend.view(name, tensor), Type.float8_e8m0fnu)


def _packed_group_sizes(sizes: list[int] | None) -> int:
    if not sizes:
        return 0
    if len(sizes) != 3 or not all(0 <= size <= 0xFFFF for size in sizes):
        raise refusal(f"group_sizes is {sizes}; it must be three sizes of 0 to 65535: M, N and K")
    return sizes[0] << 32 | sizes[1] << 16 | sizes[2]
