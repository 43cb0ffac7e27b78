"""Checks for the operators that are written on torch's own, which the library never sees."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from foothill._calls.view import View
from foothill._error import lacking, refusal
from foothill.torch_npu._backends import backend_for
from foothill.torch_npu._compat import is_fake

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32)
INDICES = (torch.int32, torch.int64)


def require(holds: object, name: str, value: object, rule: str) -> None:
    if not holds:
        shown = list(value) if isinstance(value, torch.Size) else value
        verb = "has shape" if isinstance(value, torch.Size) else "is"
        raise refusal(f"{name} {verb} {shown!r}; it must {rule}")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    require(value in choices, name, value, f"be one of {', '.join(map(repr, choices))}")


def require_tensors(
    model: Tensor, dtypes: Sequence[torch.dtype], ranks: Sequence[int], **tensors: Tensor | None
) -> None:
    """Each is on the operator's device, which `model` names, with one of these dtypes and ranks."""
    for name, tensor in tensors.items():
        if tensor is None:
            continue
        backend_for(model).type_of(name, tensor)
        if tensor.dtype not in dtypes:
            listed = " or ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
            raise refusal(f"{name} has dtype {tensor.dtype}; it must be {listed}")
        rule = f"have {' or '.join(map(str, ranks))} axes"
        require(tensor.dim() in ranks, name, tensor.shape, rule)


def require_like(
    model: Tensor, dtype: torch.dtype, shape: Sequence[int], **tensors: Tensor | None
) -> None:
    """The same, with exactly this dtype and shape."""
    require_tensors(model, (dtype,), (len(shape),), **tensors)
    for name, tensor in tensors.items():
        if tensor is not None:
            require(tensor.shape == tuple(shape), name, tensor.shape, f"be {list(shape)}")


def require_none(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise lacking(f"{name} is given; that")


def write_back(views: Sequence[View], tensors: Sequence[Tensor]) -> None:
    """After a call that changed the views. That of a tensor in NZ tiles is a plain copy."""
    for view, tensor in zip(views, tensors, strict=True):
        if view.owner is not tensor:
            tensor.detach().copy_(view.owner)


def has_values(tensor: Tensor) -> bool:
    return not (tensor.is_meta or is_fake(tensor))
