"""The quantizers' calls."""

from foothill._calls.backend import Backend
from foothill._calls.view import Shape, Type, View, ceil_div, replaced

BLOCK = 32
LEVEL0_BLOCK = 512


def dynamic_quant(
    backend: Backend,
    x: View,
    type: Type = Type.int8,
    smooth_scale: View | None = None,
    group_ends: View | None = None,
    asymmetric: bool = False,
    mode: str = "pertoken",
) -> tuple[View, View, View | None]:
    """int32 stands for words of eight INT4."""
    y = empty_codes(backend, x.shape, type)
    shape = x.shape[:-1] if mode == "pertoken" else (*x.shape[:-2], x.size(-1))
    scale = backend.empty(shape, Type.float32)
    offset = backend.empty(shape, Type.float32) if asymmetric else None
    operands = x, smooth_scale, group_ends, type
    if mode == "pertoken":
        backend.call("aclnnDynamicQuantV2", *operands, y, scale, offset)
    else:
        backend.call("aclnnDynamicQuantV3", *operands, not asymmetric, mode, y, scale, offset)
    return y, scale, offset


def static_quant(
    backend: Backend, x: View, scale: View, offset: View | None, type: Type, axis: int = -1
) -> View:
    """x times the scale, plus the offset."""
    y = empty_codes(backend, x.shape, type)
    backend.call("aclnnAscendQuantV3", x, scale, offset, False, "round", y.type, axis, y)
    return y


def empty_codes(backend: Backend, shape: Shape, type: Type) -> View:
    is_words = type == Type.int32 and len(shape) > 0
    return backend.empty(replaced(shape, -1, shape[-1] // 8) if is_words else shape, type)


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
