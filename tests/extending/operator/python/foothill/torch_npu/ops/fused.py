from torch import Tensor

from foothill.torch_npu._backends import backend_for
from foothill.torch_npu._dispatch.registry import operator
from foothill.torch_npu._dispatch.signature import InPlace


@operator
def npu_scale_and_sum(
    x: list[Tensor], factors: list[int], total: InPlace, shift: float = 0.0
) -> Tensor:
    """Returns a row of x * factor + shift for each x, and adds them to `total`."""
    backend, out = backend_for(total), total.new_empty(len(x), *total.shape)
    members, rows = backend.views("x", x), backend.views("out", list(out))
    backend.call("aclnnScaleAndSum", members, factors, shift, backend.view("total", total), rows)
    return out


__all__ += ["npu_scale_and_sum"]  # noqa: F821 - this is added to the end of the family's file.
