"""`x.data = y` between the host and the device, which loaders of weights rely on."""

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("aten", "IMPL")


def register() -> None:
    for key in "PrivateUse1", "AutogradPrivateUse1":
        _LIBRARY.impl("_has_compatible_shallow_copy_type", _can_take, key)


def _can_take(target: Tensor, source: Tensor) -> bool:
    """torch allows it among its own dense devices only."""
    is_dense = all(
        each.device.type in ("cpu", "npu")
        and each.layout is torch.strided
        and not (each.is_quantized or each.is_nested)
        and type(each).__torch_dispatch__ is Tensor.__torch_dispatch__
        for each in (target, source)
    )
    return is_dense or torch.ops.aten._has_compatible_shallow_copy_type.default.decompose(
        target, source
    )
