"""The operators that join an activation to other steps."""

import math

import torch
from torch import Tensor

from foothill import _calls
from foothill._calls.view import Type
from foothill._error import refusal
from foothill.torch_npu._backends import TORCH, ZEROING, backend_for
from foothill.torch_npu._registry import composite_operator, operator
from foothill.torch_npu.dtypes import DType, type_of

__all__ = ["npu_dequant_swiglu_quant", "npu_swiglu"]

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
    backend = backend_for(x)
    if backend is TORCH and (quant_mode == 0 or group_index is not None):
        backend = ZEROING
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


@composite_operator
def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    """The swish of the first half times the second, in float32 and rounded once."""
    if self.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise refusal(f"self has dtype {self.dtype}; it must be float32, float16 or bfloat16")
    if not -self.dim() <= dim < self.dim() or self.shape[dim] % 2 != 0:
        raise refusal(f"dim is {dim}; it must name an axis of even size in {list(self.shape)}")
    gate, linear = self.float().tensor_split(2, dim)
    return (torch.nn.functional.silu(gate) * linear).to(self.dtype)


def _numbered(name: str, number: int, choices: tuple[str, ...]) -> str:
    if not 0 <= number < len(choices):
        listed = ", ".join(f"{index} ({choice})" for index, choice in enumerate(choices))
        raise refusal(f"{name} is {number}; it must be one of {listed}")
    return choices[number]
