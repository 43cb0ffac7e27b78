"""The RMS norms."""

import torch
from torch import Tensor

from foothill import _calls
from foothill._calls.view import Type, View
from foothill._error import refusal
from foothill.torch_npu._backends import Torch, backend_for, tensor_of
from foothill.torch_npu._dispatch.gradients import Gradients
from foothill.torch_npu._dispatch.registry import operator, with_gradient
from foothill.torch_npu.dtypes import DType, code_type_of

__all__ = [
    "npu_add_rms_norm",
    "npu_add_rms_norm_dynamic_quant",
    "npu_add_rms_norm_quant",
    "npu_gemma_rms_norm",
    "npu_rms_norm",
    "npu_rms_norm_quant",
]


def _rms_norm_gradients(
    gradients: list[Tensor], self: Tensor, gamma: Tensor, epsilon: float
) -> Gradients:
    x, of_y, axes = self.float(), gradients[0].float(), list(range(-gamma.dim(), 0))
    rstd = (x.square().mean(axes, True) + epsilon).rsqrt()
    of_rstd = gradients[1] + (of_y * gamma * x).sum(axes, True)
    return {
        "self": of_y * gamma * rstd - of_rstd * rstd**3 * x / gamma.numel(),
        "gamma": (of_y * x * rstd).sum_to_size(gamma.shape),
    }


@operator
@with_gradient(_rms_norm_gradients)
def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-06) -> tuple[Tensor, Tensor]:
    """Returns the result, and the inverse of each root mean square."""
    return _rms_norm(self, gamma, epsilon)


@operator
def npu_gemma_rms_norm(
    self: Tensor, gamma: Tensor, epsilon: float = 1e-06
) -> tuple[Tensor, Tensor]:
    """The same, times 1 + gamma."""
    if gamma.dtype not in (self.dtype, torch.float32):
        raise refusal(f"gamma has dtype {gamma.dtype}; it must be {self.dtype} or torch.float32")
    return _rms_norm(self, 1 + gamma.float(), epsilon)


@operator
def npu_add_rms_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-06
) -> tuple[Tensor, Tensor, Tensor]:
    """Also returns x1 + x2."""
    backend = backend_for(x1)
    x = backend.view("x1", x1)
    y, total = backend.empty(x.shape, x.type), backend.empty(x.shape, x.type)
    rstd = _empty_rstd(backend, x, gamma.dim())
    operands = x, backend.view("x2", x2), backend.view("gamma", gamma)
    backend.call("aclnnAddRmsNorm", *operands, epsilon, y, rstd, total)
    return tensor_of(y), tensor_of(rstd), tensor_of(total)


@operator
def npu_rms_norm_quant(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    scale: Tensor,
    offset: Tensor,
    epsilon: float = 1e-06,
    *,
    dst_dtype: DType | None = None,
) -> Tensor:
    """The codes of (norm + beta) * scale + offset."""
    backend = backend_for(x)
    tensors = {"x": x, "gamma": gamma, "beta": beta, "scale": scale, "offset": offset}
    operands = [backend.view(name, each) for name, each in tensors.items()]
    y = _calls.empty_codes(backend, x.shape, code_type_of("dst_dtype", dst_dtype))
    backend.call("aclnnRmsNormQuant", *operands, epsilon, y)
    return tensor_of(y)


@operator
def npu_add_rms_norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    scales1: Tensor,
    zero_points1: Tensor | None,
    beta: Tensor | None = None,
    scales2: Tensor | None = None,
    zero_points2: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-06,
    div_mode: bool = True,
    dst_type: DType | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the codes for each of the two scales, and x1 + x2."""
    backend, type = backend_for(x1), code_type_of("dst_type", dst_type)
    tensors = {"x1": x1, "x2": x2, "gamma": gamma, "scales1": scales1, "scales2": scales2}
    tensors |= {"zero_points1": zero_points1, "zero_points2": zero_points2, "beta": beta}
    operands = [backend.view(name, each) for name, each in tensors.items()]
    first, second = (_calls.empty_codes(backend, x1.shape, type) for _ in range(2))
    total = backend.empty(x1.shape, backend.view("x1", x1).type)
    if scales2 is None:
        tensor_of(second).zero_()
    options = axis, epsilon, div_mode
    backend.call("aclnnAddRmsNormQuantV2", *operands, *options, first, second, total, None)
    return tensor_of(first), tensor_of(second), tensor_of(total)


@operator
def npu_add_rms_norm_dynamic_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    *,
    smooth_scale1: Tensor | None = None,
    smooth_scale2: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-06,
    output_mask: list[bool] | None = None,
    y_dtype: DType | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Returns each branch's codes, x1 + x2, and each branch's scales; 0-d for one that is off."""
    backend, type = backend_for(x1), code_type_of("y_dtype", y_dtype)
    tensors = {"x1": x1, "x2": x2, "gamma": gamma, "smooth_scale1": smooth_scale1}
    tensors |= {"smooth_scale2": smooth_scale2, "beta": beta}
    operands = [backend.view(name, each) for name, each in tensors.items()]
    mask = output_mask or [True, smooth_scale1 is not None and smooth_scale2 is not None]
    runs = [*mask, False][:2]
    codes = [_calls.empty_codes(backend, x1.shape if each else (), type) for each in runs]
    scales = [backend.empty(x1.shape[:-1] if each else (), Type.float32) for each in runs]
    total = backend.empty(x1.shape, backend.view("x1", x1).type)
    for each in (*codes, *scales):
        if not each.shape:
            tensor_of(each).zero_()
    backend.call("aclnnAddRmsNormDynamicQuantV2", *operands, epsilon, mask, *codes, total, *scales)
    first, second, first_scale, second_scale = map(tensor_of, (*codes, *scales))
    return first, second, tensor_of(total), first_scale, second_scale


def _rms_norm(tensor: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    backend = backend_for(tensor)
    x = backend.view("self", tensor)
    y, rstd = backend.empty(x.shape, x.type), _empty_rstd(backend, x, gamma.dim())
    backend.call("aclnnRmsNorm", x, backend.view("gamma", gamma), epsilon, y, rstd)
    return tensor_of(y), tensor_of(rstd)


def _empty_rstd(backend: Torch, x: View, axes: int) -> View:
    return backend.empty((*x.shape[: max(len(x.shape) - axes, 0)], *[1] * axes), Type.float32)
