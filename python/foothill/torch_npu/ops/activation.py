"""The activations that have no gate."""

from torch import Tensor

from foothill.torch_npu._dispatch.operands import FLOATS, require_tensors
from foothill.torch_npu._dispatch.registry import composite_operator

__all__ = ["npu_fast_gelu"]


@composite_operator
def npu_fast_gelu(self: Tensor) -> Tensor:
    """x * sigmoid(1.702 * x), in float32 and rounded once."""
    require_tensors(self, FLOATS, range(9), self=self)
    x = self.float()
    return (x * (1.702 * x).sigmoid()).to(self.dtype)
