"""The operators that join an activation to other steps."""

import math

import torch
from torch import Tensor

from foothill import _calls
from foothill._calls.view import Type, replaced
from foothill._error import refusal
from foothill.torch_npu._backends import backend_for, tensor_of, zeroing_backend_for
from foothill.torch_npu._dispatch.gradients import Gradients
from foothill.torch_npu._dispatch.registry import operator, with_gradient
from foothill.torch_npu.dtypes import DType, type_of

__all__ = ["npu_dequant_swiglu_quant", "npu_swiglu", "npu_swiglu_quant"]

_QUANT_MODES = ("static", "dynamic")
_ROUND_MODES = ("rint", "round", "floor", "ceil", "trunc")


@operator
def npu_dequant_swiglu_quant(
    x: Tensor,
    *,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    bias: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: DType | None = None,
    round_mode: int | None = None,
    activate_dim: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Returns the codes and a scale for each row. What the chip leaves undefined is zero."""
    if not (0 < clamp_limit < math.inf and math.isfinite(glu_alpha) and math.isfinite(glu_bias)):
        raise refusal(
            f"clamp_limit is {clamp_limit}, glu_alpha {glu_alpha} and glu_bias {glu_bias}; "
            "all must be finite, and clamp_limit above 0"
        )
    if swiglu_mode not in (0, 1, 2):
        raise refusal(f"swiglu_mode is {swiglu_mode}; it must be 0, 1 or 2")
    glu = _calls.Glu(
        activate_left or swiglu_mode == 1,
        _numbered("quant_mode", quant_mode, _QUANT_MODES),
        Type.int8 if dst_type is None else type_of("dst_type", dst_type),
        _numbered("round_mode", round_mode or 0, _ROUND_MODES),
        -1 if activate_dim in (None, x.dim() - 1) else activate_dim or 0,
        swiglu_mode,
        clamp_limit,
        glu_alpha,
        glu_bias,
    )
    leaves_gaps = quant_mode == 0 or group_index is not None
    backend = zeroing_backend_for(x) if leaves_gaps else backend_for(x)
    y, scale = _calls.dequant_swiglu_quant(
        backend,
        backend.view("x", x),
        glu,
        backend.view("weight_scale", weight_scale),
        backend.view("activation_scale", activation_scale),
        backend.view("bias", bias),
        backend.view("quant_scale", quant_scale),
        backend.view("quant_offset", quant_offset),
        backend.view("group_index", group_index),
    )
    return y.owner, scale.owner


def _swiglu_gradients(gradients: list[Tensor], self: Tensor, dim: int) -> Gradients:
    gate, linear = self.float().tensor_split(2, dim)
    share = gate.sigmoid()
    of_gate = linear * share * (1 + gate * (1 - share))
    return {"self": torch.cat([gradients[0] * of_gate, gradients[0] * (gate * share)], dim)}


@operator
@with_gradient(_swiglu_gradients)
def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    """The swish of the first half times the second, in float32 and rounded once."""
    if self.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise refusal(f"self has dtype {self.dtype}; it must be float32, float16 or bfloat16")
    if not -self.dim() <= dim < self.dim() or self.shape[dim] % 2 != 0:
        raise refusal(f"dim is {dim}; it must name an axis of even size in {list(self.shape)}")
    backend = backend_for(self)
    x = backend.view("self", self)
    out = backend.empty(replaced(x.shape, dim, x.size(dim) // 2), x.type)
    backend.call("aclnnSwiGlu", x, dim, out)
    return tensor_of(out)


@operator
def npu_swiglu_quant(
    x: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    offsets: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    group_list_type: int = 0,
    dst_type: DType | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns int8 codes, INT4 ones in pairs, and in dynamic mode 127 over each row's peak."""
    mode = _numbered("quant_mode", quant_mode, _QUANT_MODES)
    type = Type.int8 if dst_type is None else type_of("dst_type", dst_type)
    backend = zeroing_backend_for(x)
    source = backend.view("x", x)
    width = source.size(-1) // (4 if type == Type.int4 else 2)
    y = backend.empty(replaced(source.shape, -1, width), Type.int8)
    scale = backend.empty(source.shape[:-1], Type.float32)
    tables = {"smooth_scales": smooth_scales, "offsets": offsets, "group_index": group_index}
    operands = [backend.view(name, each) for name, each in tables.items()]
    options = activate_left, mode, group_list_type, type
    backend.call("aclnnSwiGluQuantV2", source, *operands, *options, y, scale)
    return tensor_of(y), tensor_of(scale)


def _numbered(name: str, number: int, choices: tuple[str, ...]) -> str:
    if not 0 <= number < len(choices):
        listed = ", ".join(f"{index} ({choice})" for index, choice in enumerate(choices))
        raise refusal(f"{name} is {number}; it must be one of {listed}")
    return choices[number]
