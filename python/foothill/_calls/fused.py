"""The calls that join an activation to other steps."""

from typing import NamedTuple

from foothill._calls.backend import Backend
from foothill._calls.view import Type, View, replaced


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
    backend.call("foothillDequantSwigluQuant", x, *tables, *glu, y, scale)
    return y, scale
