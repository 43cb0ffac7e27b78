"""Makes code that was written for the chip find this module, and the CPU as its device."""

import importlib.util
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from foothill.settings import set_soc
from foothill.torch_npu import _compat, _registry, npu

_NPU = re.compile(r"npu(:\d+)?")


def install(soc: str | None = None) -> None:
    """Makes `import torch_npu` give this module, and "npu" mean the CPU, for this process.

    `soc` also selects a chip profile. Raises RuntimeError rather than hide another torch_npu.
    """
    package = sys.modules["foothill.torch_npu"]
    present = sys.modules.get("torch_npu") or importlib.util.find_spec("torch_npu")
    if present is not None and present is not package:
        origin = getattr(present, "origin", None) or present
        raise RuntimeError(
            f"torch_npu is already present ({origin}), and Foothill will not hide it. "
            "Remove it if it is a mock; else import foothill.torch_npu under its own name"
        )
    if soc is not None:
        set_soc(soc)
    if present is package:
        return

    sys.modules.update({"torch_npu": package, "torch_npu.npu": npu, "torch.npu": npu})
    vars(torch)["npu"] = npu
    for name in _registry.NAMES:
        setattr(torch.ops.npu, name, getattr(torch.ops.foothill, name))
    for owner, name, value in (
        (torch.Tensor, "npu", _tensor_to_npu),
        (torch.Tensor, "is_npu", property(lambda tensor: tensor.is_cpu)),
        (torch.nn.Module, "npu", lambda module, device=None: module.cpu()),
    ):
        setattr(owner, name, value)
    torch.serialization.register_package(5, lambda storage: None, _load_on_cpu)
    _compat.enter_in_every_thread(_NpuIsCpu)


def _is_npu(value: object) -> bool:
    return isinstance(value, str) and value.startswith("npu") and bool(_NPU.fullmatch(value))


class _NpuIsCpu(_compat.OwnMode):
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
