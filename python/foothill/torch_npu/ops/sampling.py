"""What a server's sampler calls."""

import torch
from torch import Tensor

from foothill.torch_npu._dispatch.operands import FLOATS, require, require_tensors
from foothill.torch_npu._dispatch.registry import operator

__all__ = ["npu_top_k_top_p"]


@operator
def npu_top_k_top_p(logits: Tensor, p: Tensor | None = None, k: Tensor | None = None) -> Tensor:
    """Sets to -inf each row's logits below its k-th largest, and then those outside its top p."""
    require_tensors(logits, FLOATS, (2,), logits=logits)
    require_tensors(logits, (logits.dtype,), (1,), p=p)
    require_tensors(logits, (torch.int32,), (1,), k=k)
    require(p is not None or k is not None, "each of p and k", None, "not be both")
    for name, limits in ("p", p), ("k", k):
        if limits is not None:
            require(len(limits) == len(logits), name, limits.shape, f"be [{len(logits)}]")
    values, order = logits.float().sort(stable=True)
    count = logits.shape[1]
    if k is not None:
        least = values.gather(1, (count - k.long()).clamp(0, count - 1)[:, None])
        values = values.masked_fill(values < least, -torch.inf)
    if p is not None:
        is_outside = values.softmax(1).cumsum(1) <= 1 - p.float()[:, None]
        is_outside[:, -1].zero_()
        values = values.masked_fill(is_outside, -torch.inf)
    return torch.empty_like(values).scatter_(1, order, values).to(logits.dtype)
