"""`x.data = y` between the host and the device, which loaders of weights rely on."""

import torch
from torch import Tensor

from foothill.torch_npu import _compat


def register() -> None:
    _compat.allow_assigning_data(_are_dense)


def _are_dense(target: Tensor, source: Tensor) -> bool:
    """torch allows it among its own dense devices only."""
    return all(
        each.device.type in ("cpu", "npu")
        and each.layout is torch.strided
        and not (each.is_quantized or each.is_nested)
        and type(each).__torch_dispatch__ is Tensor.__torch_dispatch__
        for each in (target, source)
    )
