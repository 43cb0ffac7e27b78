"""torch's `mm` and `addmm` of 16-bit floats, where the library's kernels beat the CPU's."""

import math

import torch
from torch import Tensor

from foothill.settings import get_isa
from foothill.torch_npu import _device
from foothill.torch_npu._backends import Torch, tensor_of
from foothill.torch_npu._device import plans

_LIBRARY = torch.library.Library("foothill", "FRAGMENT")

# Beyond this, torch's kernels repay their packing.
_MOST_ROWS = 64
# For one row of BFLOAT16, torch 2.16 is faster beyond this K. 2.10 and 2.13 take twice our time.
_MOST_DEPTH_FOR_ONE_ROW = 2048 if torch.__version__ >= "2.16" else math.inf


def register() -> None:
    """native/types.h offers it each product of two such matrices."""
    _LIBRARY.define("few_rows_product(Tensor x, Tensor matrix, Tensor? bias) -> Tensor[]")
    plans.implement(_LIBRARY, "few_rows_product", _product, has_autograd=False)


def _product(x: Tensor, matrix: Tensor, bias: Tensor | None) -> list[Tensor]:
    """Empty for one that is left to torch, which also makes all refusals."""
    if not (_is_linear(x, matrix, bias) and _is_faster_here(x, matrix)):
        return []
    backend = Torch(x.device)
    rows, weight = backend.view("x", x), backend.view("weight", matrix).transposed()
    out = backend.empty((rows.size(0), weight.size(0)), rows.type)
    backend.call("foothillLinear", rows, weight, backend.view("bias", bias), out)
    return [tensor_of(out)]


def _is_linear(x: Tensor, matrix: Tensor, bias: Tensor | None) -> bool:
    return (
        x.dim() == matrix.dim() == 2
        and x.shape[1] == matrix.shape[0]
        and (bias is None or bias.shape == matrix.shape[1:])
        and all(
            (each.dtype, each.device) == (x.dtype, x.device)
            and each.numel() > 0
            and not (each.is_neg() or _device.tiling_of(each))
            for each in (x, matrix, bias)
            if each is not None
        )
    )


def _is_faster_here(x: Tensor, matrix: Tensor) -> bool:
    rows, depth = x.shape
    if rows == 1 and x.dtype == torch.bfloat16 and depth > _MOST_DEPTH_FOR_ONE_ROW:
        return False
    return rows <= _MOST_ROWS and matrix.stride(0) == 1 and get_isa() != "portable"
