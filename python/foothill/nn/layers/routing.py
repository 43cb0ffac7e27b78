"""Sorting tokens by expert and adding their results up, with the library's routing operators.

torch_npu's functions for these refuse host tensors after install(), and a model may be on either.
"""

from torch import Tensor

from foothill._calls.view import Type
from foothill.torch_npu._backends import Fake, Torch, tensor_of
from foothill.torch_npu._compat import is_fake
from foothill.torch_npu._dispatch.registry import inner_operator

# From activeNum to rowIdxType, less expertNum: every choice, a count for each expert, plain rows.
_KEEP_ALL, _COUNTS = (-1, -1), (0, 1, True, -1, None, 0)


@inner_operator
def sort_by_expert(x: Tensor, experts: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The rows for int32 choices [tokens, k], each choice's row, and each expert's count."""
    backend, choices = _backend_for(x), experts.numel()
    tokens = backend.view("x", x)
    rows, index = (
        backend.empty((choices, x.shape[1]), tokens.type),
        backend.empty((choices,), Type.int32),
    )
    counts, unused_scales = (
        backend.empty((count,), Type.int64),
        backend.empty((choices,), Type.float32),
    )
    given = tokens, backend.view("experts", experts), None, None, *_KEEP_ALL, count, *_COUNTS
    backend.call("aclnnMoeInitRoutingV3", *given, rows, index, counts, unused_scales)
    return tensor_of(rows), tensor_of(index), tensor_of(counts)


@inner_operator
def sum_of_experts(rows: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """Each token's weighted sum, in float32 with one rounding."""
    backend = _backend_for(rows)
    given = (
        backend.view("rows", rows),
        backend.view("index", index),
        backend.view("weights", weights),
    )
    out = backend.empty((weights.shape[0], rows.shape[1]), given[0].type)
    backend.call("aclnnMoeTokenUnpermute", *given, False, None, out)
    return tensor_of(out)


def _backend_for(tensor: Tensor) -> Torch:
    return (Fake if is_fake(tensor) or tensor.is_meta else Torch)(tensor.device)
