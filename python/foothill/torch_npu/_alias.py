"""Makes "npu" another word for the CPU."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from foothill.torch_npu import _compat, _hccl, npu
from foothill.torch_npu._registry import OPERATORS

_NPU = re.compile(r"npu(:\d+)?")


def install() -> None:
    for entry in OPERATORS:
        if entry.space is not None:
            packet = getattr(torch.ops.foothill, entry.name)
            setattr(getattr(torch.ops, entry.space), entry.name, packet)
    for owner, name, value in (
        (torch.Tensor, "npu", _tensor_to_npu),
        (torch.Tensor, "is_npu", property(lambda tensor: tensor.is_cpu)),
        (torch.nn.Module, "npu", lambda module, device=None: module.cpu()),
    ):
        setattr(owner, name, value)
    torch.serialization.register_package(5, lambda storage: None, _load_on_cpu)
    _hccl.register("cpu")
    _compat.enter_in_every_thread(NpuIsCpu)


def _is_npu(value: object) -> bool:
    return isinstance(value, str) and value.startswith("npu") and bool(_NPU.fullmatch(value))


class NpuIsCpu(_compat.OwnMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.device and _is_npu(args[0] if args else kwargs.get("type")):
            return func("cpu")
        if func is torch.Tensor.to or func is _compat.PARSE_TO:
            args = ["cpu" if _is_npu(value) else value for value in args]
        if _is_npu(kwargs.get("device")):
            kwargs = {**kwargs, "device": "cpu"}
        return func(*args, **kwargs)


def _tensor_to_npu(
    tensor: torch.Tensor,
    device: npu.Device = None,
    non_blocking: bool = False,
    memory_format: torch.memory_format = torch.preserve_format,
) -> torch.Tensor:
    return tensor.cpu(memory_format=memory_format)


def _load_on_cpu(storage: Any, location: str) -> Any:
    return storage if _is_npu(location) else None
