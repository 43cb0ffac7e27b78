"""The operators that only move values."""

import torch
from torch import Tensor

from foothill.torch_npu._device.capture import reads_values
from foothill.torch_npu._dispatch.operands import (
    INDICES,
    has_values,
    require,
    require_like,
    require_tensors,
)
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
@reads_values
def _npu_scatter_nd_rows_(self: InPlace, indices: Tensor, updates: Tensor) -> None:
    require_tensors(self, (self.dtype,), range(1, 9), self=self)
    require_tensors(self, INDICES, range(2, 9), indices=indices)
    depth = indices.shape[-1]
    require(0 < depth <= self.dim(), "indices", indices.shape, f"end in 1 to {self.dim()}")
    require_like(self, self.dtype, indices.shape[:-1] + self.shape[depth:], updates=updates)
    if not has_values(self):
        return
    places = map(tuple, indices.flatten(0, -2).tolist())
    rows = {place: row for row, place in enumerate(places) if min(place) >= 0}
    sizes = list(self.shape[:depth])
    for place in rows:
        if any(index >= size for index, size in zip(place, sizes, strict=True)):
            require(False, "a row of indices", list(place), f"be below {sizes}")
    chosen = torch.tensor([*rows.values()], dtype=torch.int64, device=self.device)
    targets = indices.flatten(0, -2)[chosen].long().unbind(1)
    self.detach()[targets] = updates.flatten(0, indices.dim() - 2)[chosen]
