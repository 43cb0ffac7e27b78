"""Makes "cuda" another word for "npu", and "nccl" for "hccl"."""

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from foothill.torch_npu import _compat, npu
from foothill.torch_npu._install import install


@functools.cache
def send_cuda_to_npu() -> None:
    install()
    _compat.load_cuda_users()
    for name in npu.__all__:
        if hasattr(torch.cuda, name) and callable(getattr(npu, name)) and name != "Device":
            setattr(torch.cuda, name, _taking_cuda(getattr(npu, name)))
    vars(torch.cuda)["get_device_properties"] = _taking_cuda(_properties)
    vars(torch.cuda.amp).update(autocast=npu.amp.autocast, GradScaler=npu.amp.GradScaler)
    for owner in torch.Tensor, torch.nn.Module:
        setattr(owner, "cuda", _taking_cuda(vars(owner)["npu"]))  # noqa: B010
    setattr(torch.Tensor, "is_cuda", vars(torch.Tensor)["is_npu"])  # noqa: B010
    for kind in torch.autocast, torch.amp.GradScaler:
        setattr(kind, "__init__", _translating(kind.__init__, _to_npu))  # noqa: B010
    vars(torch)["load"] = _translating(torch.load, _to_npu, "map_location")
    if dist.is_available():
        for name in "init_process_group", "new_group":
            setattr(dist, name, _translating(getattr(dist, name), _to_hccl))
    _compat.enter_in_every_thread(CudaIsNpu)


def _properties(device: npu.Device = None) -> SimpleNamespace:
    """With no compute capability, so that torch.compile does not try CUDA's Triton."""
    return SimpleNamespace(**vars(npu.get_device_properties(device)), major=0, minor=0)


def _to_npu(value: Any) -> Any:
    is_cuda = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return str(value).replace("cuda", "npu") if is_cuda else value


def _to_hccl(value: Any) -> Any:
    is_nccl = isinstance(value, str) and "nccl" in value
    return value.replace("cuda:", "npu:").replace("nccl", "hccl") if is_nccl else value


def _translating(
    function: Callable[..., Any], translate: Callable[[Any], Any], only: str | None = None
) -> Callable[..., Any]:
    @functools.wraps(function)
    def translated(*args: Any, **kwargs: Any) -> Any:
        kept = args[: bool(only)]  # A file may be named "cuda".
        named = {k: translate(v) if only in (None, k) else v for k, v in kwargs.items()}
        return function(*kept, *map(translate, args[len(kept) :]), **named)

    return translated


def _taking_cuda(function: Any) -> Any:
    return function if isinstance(function, type) else _translating(function, _to_npu)


class CudaIsNpu(_compat.OwnMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func is torch.device or func is torch.Tensor.to or func is _compat.PARSE_TO:
            args = [_to_npu(value) for value in args]
        for name in kwargs.keys() & {"device", "type"}:
            kwargs[name] = _to_npu(kwargs[name])
        return func(*args, **kwargs)
