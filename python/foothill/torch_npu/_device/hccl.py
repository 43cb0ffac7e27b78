"""The "hccl" backend of torch.distributed, over gloo."""

import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from foothill.torch_npu import _compat, _device, npu


def register() -> None:
    if not dist.is_available():
        return
    dist.Backend.register_backend("hccl", _connect, devices=["npu"])
    _compat.replace_collectives(_on_host)


def _connect(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Any:
    if "LOCAL_WORLD_SIZE" not in os.environ:
        npu.devices.provide(size)
    return dist.ProcessGroupGloo(store, rank, size, timeout)


def _on_host(collective: Any, *args: Any, **kwargs: Any) -> Any:
    """gloo gets host tensors on the same bytes, in a group of its own that takes those."""
    originals: dict[int, torch.Tensor] = {}

    def to_host(value: Any) -> Any:
        if isinstance(value, list):
            return [to_host(each) for each in value]
        if not isinstance(value, torch.Tensor):
            return _compat.as_host_group(value)
        if value.device.type != "npu":
            raise RuntimeError(f"a tensor of {collective} is on {value.device}; hccl needs npu")
        twin = _device.native().host_twin(value)
        originals[id(twin)] = value
        return twin

    def to_device(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(to_device, value))
        return originals.get(id(value), value)

    twins = to_host(list(args))
    return to_device(collective(*twins, **kwargs))
