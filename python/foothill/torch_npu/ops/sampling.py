"""What a server's sampler calls."""

from torch import Tensor

from foothill.torch_npu._backends import backend_for, tensor_of
from foothill.torch_npu._dispatch.registry import operator

__all__ = ["npu_top_k_top_p"]


@operator
def npu_top_k_top_p(logits: Tensor, p: Tensor | None = None, k: Tensor | None = None) -> Tensor:
    """Sets to -inf each row's logits below its k-th largest, and then those outside its top p."""
    backend = backend_for(logits)
    x = backend.view("logits", logits)
    out = backend.allocate(x.shape, x.type)
    backend.call("aclnnApplyTopKTopP", x, backend.view("p", p), backend.view("k", k), out)
    return tensor_of(out)
