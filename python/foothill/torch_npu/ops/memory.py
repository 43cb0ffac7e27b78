"""The operators that only move values."""

from torch import Tensor

from foothill.torch_npu._backends import backend_for
from foothill.torch_npu._dispatch.operands import require, require_tensors, write_back
from foothill.torch_npu._dispatch.registry import composite_operator, inner_operator, known_as
from foothill.torch_npu._dispatch.signature import InPlace

__all__ = ["npu_prefetch", "npu_scatter_nd_update_"]


@composite_operator
def npu_prefetch(self: Tensor, dependency: Tensor | None, max_size: int, offset: int = 0) -> None:
    """A hint for a chip's cache, which changes no value. Only its arguments are checked."""
    require_tensors(self, (self.dtype,), range(9), self=self)
    require(max_size > 0, "max_size", max_size, "be above 0")
    size = self.numel() * self.element_size()
    require(0 <= offset < size, "offset", offset, f"be from 0 to {size - 1}, the last byte of self")


@composite_operator
@known_as(
    "npu::npu_scatter_nd_update_", "(Tensor(a!) self, Tensor indices, Tensor updates) -> Tensor(a!)"
)
def npu_scatter_nd_update_(self: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """self[*indices[i]] = updates[i]. A negative index is skipped; of repeats the last wins."""
    _npu_scatter_nd_rows_(self, indices, updates)
    return self


@inner_operator
def _npu_scatter_nd_rows_(self: InPlace, indices: Tensor, updates: Tensor) -> None:
    backend = backend_for(self)
    target, places = backend.view("self", self), backend.view("indices", indices)
    backend.call("foothillScatterNd", target, places, backend.view("updates", updates))
    write_back([target], [self])
