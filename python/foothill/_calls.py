"""Each operator's result shapes and C arguments, shared by NumPy, torch and checkpoint checks.

Nothing is validated here: a malformed input gets some result shape, and the library refuses it.
"""

from itertools import zip_longest
from typing import NamedTuple

from foothill._backend import Backend
from foothill._error import refusal
from foothill._view import BITS, NIBBLES, Shape, Type, View, ceil_div, replaced, tiled_shape

BLOCK = 32
LEVEL0_BLOCK = 512


def cast(backend: Backend, x: View, type: Type) -> View:
    out = backend.empty(x.shape, type)
    backend.call("aclnnCast", x, type, out)
    return out


def holding(backend: Backend, name: str, x: View, type: Type, axis: int = -1) -> View:
    """Bytes as the values of `type` that they hold, 4-bit ones in pairs along `axis`."""
    if x.type == type:
        return x
    if BITS[x.type] != 8 or BITS[type] > 8 or x.type == Type.bool:
        wanted = f"{type.name}, or uint8 that holds it" if BITS[type] <= 8 else type.name
        raise refusal(f"{name} has dtype {x.type.name}; it must be {wanted}")
    if type not in NIBBLES:
        return x.relabelled(type)
    if not x.shape:
        raise refusal(f"{name} has no axis; packed 4-bit values need one")
    if x.strides[axis] != 1 and x.shape[axis] > 1 and not x.tiles:
        x = x.relabelled(Type.uint8)
        if axis == -1:
            x = cast(backend, x, x.type)
        else:
            x = cast(backend, x.transposed(), x.type).transposed()
    return x.relabelled(type, axis)


def packed_axis(matrix: View, k: int | None = None) -> int:
    """The axis along which bytes hold pairs: the one of stride 1. A weight's K breaks ties."""
    if len(matrix.shape) < 2 or matrix.strides[-2] != 1:
        return -1
    if matrix.strides[-1] != 1 and matrix.shape[-1] != 1:
        return -2
    return -2 if k is not None and matrix.shape[-2] != k else -1


def to_tiles(backend: Backend, x: View, width: int) -> View:
    tiles = tiled_shape(x.shape, width) if len(x.shape) >= 2 else (1,)
    out = backend.empty_tiles(x.shape, x.type, tiles)
    backend.call("aclnnNpuFormatCast", x, out)
    return out


def from_tiles(backend: Backend, x: View) -> View:
    out = backend.empty(x.shape, x.type)
    backend.call("aclnnNpuFormatCast", x, out)
    return out


def int4_pack(backend: Backend, weight: View, tile_width: int | None = None) -> View:
    """Words of eight values. `tile_width` counts values."""
    shape = replaced(weight.shape, -1, weight.size(-1) // 8)
    if tile_width is None or len(shape) < 2:
        out = backend.empty(shape, weight.type)
    else:
        out = backend.empty_tiles(shape, weight.type, tiled_shape(shape, tile_width // 8))
    backend.call("aclnnConvertWeightToINT4Pack", weight, out)
    return out


class Glu(NamedTuple):
    """The SwiGLU's options, in the order of its prototype."""

    activate_left: bool = True
    quant_mode: str = "dynamic"
    type: Type = Type.int8
    round_mode: str = "rint"
    axis: int = -1
    mode: int = 0
    limit: float = 7.0
    alpha: float = 1.702
    bias: float = 1.0


def dequant_swiglu_quant(
    backend: Backend,
    x: View,
    glu: Glu,
    weight_scale: View | None = None,
    activation_scale: View | None = None,
    bias: View | None = None,
    quant_scale: View | None = None,
    quant_offset: View | None = None,
    group_index: View | None = None,
) -> tuple[View, View]:
    y = backend.empty(replaced(x.shape, glu.axis, x.size(glu.axis) // 2), glu.type)
    scale = backend.empty(y.shape[:-1], Type.float32)
    tables = weight_scale, activation_scale, bias, quant_scale, quant_offset, group_index
    operator = "foothillDequantSwigluQuant" if glu.mode == 2 else "aclnnDequantSwigluQuantV2"
    backend.call(operator, x, *tables, *glu, y, scale)
    return y, scale


def dynamic_quant(
    backend: Backend,
    x: View,
    type: Type = Type.int8,
    smooth_scale: View | None = None,
    group_ends: View | None = None,
    asymmetric: bool = False,
) -> tuple[View, View, View | None]:
    """int32 stands for words of eight INT4."""
    shape = replaced(x.shape, -1, x.size(-1) // 8) if type == Type.int32 else x.shape
    y = backend.empty(shape, type)
    scale = backend.empty(x.shape[:-1], Type.float32)
    offset = backend.empty(x.shape[:-1], Type.float32) if asymmetric else None
    backend.call("aclnnDynamicQuantV2", x, smooth_scale, group_ends, type, y, scale, offset)
    return y, scale, offset


def _mx_scale_shape(x: View, axis: int, block_size: int) -> Shape:
    return (*replaced(x.shape, axis, ceil_div(x.size(axis), 2 * max(block_size, 1))), 2)


def mx_quant(
    backend: Backend,
    x: View,
    axis: int,
    round_mode: str,
    type: Type,
    block_size: int,
    algorithm: int,
    target_peak: float,
    least_peak: float,
) -> tuple[View, View]:
    y = backend.empty(x.shape, type)
    scale = backend.empty(_mx_scale_shape(x, axis, block_size), Type.float8_e8m0fnu)
    options = axis, round_mode, type, block_size, algorithm, target_peak, least_peak
    backend.call("aclnnDynamicMxQuantV3", x, *options, y, scale)
    return y, scale


def dual_level_quant(
    backend: Backend, x: View, smooth_scale: View | None = None, round_mode: str = "rint"
) -> tuple[View, View, View]:
    y = backend.empty(x.shape, Type.float4_e2m1fn)
    level0 = backend.empty((*x.shape[:-1], ceil_div(x.size(-1), LEVEL0_BLOCK)), Type.float32)
    level1 = backend.empty(_mx_scale_shape(x, -1, BLOCK), Type.float8_e8m0fnu)
    options = round_mode, LEVEL0_BLOCK, BLOCK
    backend.call("aclnnDynamicDualLevelMxQuant", x, smooth_scale, *options, y, level0, level1)
    return y, level0, level1


def dual_level_matmul(
    backend: Backend,
    x: tuple[View, View, View],
    weight: tuple[View, View, View],
    bias: View | None,
    type: Type,
) -> View:
    """Each operand is its codes, level-0 scale and level-1 scale."""
    out = backend.empty((x[0].size(0), weight[0].size(0)), type)
    operands = x[0], weight[0], x[1], weight[1], x[2], weight[2], bias
    backend.call(
        "aclnnDualLevelQuantMatmulWeightNz", *operands, False, True, LEVEL0_BLOCK, BLOCK, out
    )
    return out


def _product_shape(x: View, weight: View, columns: int) -> Shape:
    pairs = zip_longest(x.shape[-3::-1], weight.shape[-3::-1], fillvalue=1)
    batch = [other if size == 1 else size for size, other in pairs]
    return (*reversed(batch), x.size(-2), columns)


def weight_quant_matmul(
    backend: Backend,
    x: View,
    weight: View,
    scale: View,
    offset: View | None = None,
    quant_scale: View | None = None,
    quant_offset: View | None = None,
    bias: View | None = None,
    group_size: int = 0,
    inner_precise: int = 0,
) -> View:
    words_along_n = BITS[weight.type] == 32 and weight.size(-2) == x.size(-1)
    shape = _product_shape(x, weight, weight.size(-1) * (8 if words_along_n else 1))
    y = backend.empty(shape, x.type if quant_scale is None else Type.int8)
    arguments = x, weight, scale, offset, quant_scale, quant_offset, bias, group_size
    if inner_precise == 0:
        backend.call("aclnnWeightQuantBatchMatmulV2", *arguments, y)
    else:
        backend.call("aclnnWeightQuantBatchMatmulV3", *arguments, inner_precise, y)
    return y


def quant_matmul(
    backend: Backend,
    x: View,
    weight: View,
    x_scale: View | None,
    weight_scale: View,
    type: Type,
    bias: View | None = None,
    offset: View | None = None,
    y_scale: View | None = None,
    group_size: int = 0,
) -> View:
    out = backend.empty(_product_shape(x, weight, weight.size(-1)), type)
    operator = "aclnnQuantMatmulWeightNz" if weight.tiles else "aclnnQuantMatmulV5"
    tables = x_scale, weight_scale, y_scale, None, offset, None, bias
    backend.call(operator, x, weight, *tables, False, False, group_size, out)
    return out


def quant_param(backend: Backend, scale: View, offset: View | None, round_mode: int = 0) -> View:
    shape = scale.shape
    if offset is not None and scale.size(-1) == 1:
        shape = replaced(shape, -1, offset.size(-1))
    out = backend.empty(shape, Type.int64)
    backend.call("aclnnTransQuantParamV3", scale, offset, round_mode, out)
    return out


def with_encoded_scale(backend: Backend, scale: View, offset: View | None) -> View:
    """A float32 scale in the 64-bit form that int8 results need; any other as it is."""
    return quant_param(backend, scale, offset) if scale.type == Type.float32 else scale
