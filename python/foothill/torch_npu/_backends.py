"""torch tensors as views."""

from typing import overload

import torch

from foothill._calls.backend import Backend, run
from foothill._calls.view import NIBBLES, Shape, Type, View
from foothill._error import refusal
from foothill.settings import _follow_threads, get_check
from foothill.torch_npu import _device
from foothill.torch_npu._compat import is_fake
from foothill.torch_npu._device import plans

DTYPES: dict[Type, torch.dtype] = {
    each: getattr(torch, each.name) for each in Type if each not in (*NIBBLES, Type.hifloat8)
}
TYPES = {dtype: each for each, dtype in DTYPES.items()} | {torch.float4_e2m1fn_x2: Type.uint8}
CPU = torch.device("cpu")


def tensor_of(view: View) -> torch.Tensor:
    tensor: torch.Tensor = view.owner
    return tensor


class Torch(Backend):
    """Runs on real tensors, whose bytes are the host's on either device."""

    has_data = True

    def __init__(self, device: torch.device = CPU) -> None:
        self.device = device

    def address(self, tensor: torch.Tensor) -> int:
        return tensor.data_ptr()

    @overload
    def view(self, name: str, tensor: torch.Tensor) -> View: ...
    @overload
    def view(self, name: str, tensor: torch.Tensor | None) -> View | None: ...
    def view(self, name: str, tensor: torch.Tensor | None) -> View | None:
        if tensor is None:
            return None
        type = self.type_of(name, tensor)
        if self.has_data and _device.tiling_of(tensor):
            tensor = tensor.clone()  # Its plain values.
        return View(self.address(tensor), type, tensor.shape, tensor.stride(), (), tensor)

    def type_of(self, name: str, tensor: torch.Tensor) -> Type:
        """Refuses a tensor that no operator can take."""
        type = TYPES.get(tensor.dtype)
        if type is None:
            raise refusal(f"{name} has dtype {tensor.dtype}, which no operator takes")
        if not (tensor.is_cpu if self.device is CPU else tensor.device == self.device):
            raise refusal(f"{name} is on {tensor.device}; it must be on {self.device}")
        return type

    def views(self, name: str, tensors: list[torch.Tensor] | None) -> list[View]:
        return [self.view(f"{name}[{place}]", each) for place, each in enumerate(tensors or ())]

    def allocate(self, shape: Shape, type: Type) -> View:
        tensor = torch.empty(size=shape, dtype=DTYPES.get(type, torch.uint8), device=self.device)
        return View(self.address(tensor), type, shape, tensor.stride(), (), tensor)

    def call(self, operator: str, *arguments: object) -> None:
        _follow_threads(torch.get_num_threads())
        if self.device is CPU or self.device == CPU:
            return run(operator, *arguments)
        plans.submit(operator, arguments)


class Zeroing(Torch):
    """For calls that leave part of a result unwritten. Checked mode poisons it instead."""

    def allocate(self, shape: Shape, type: Type) -> View:
        view = super().allocate(shape, type)
        if get_check():
            view.owner.view(-1).view(torch.uint8).fill_(0xFF)
        elif view.owner.nbytes < 4 << 20:
            view.owner.zero_()
        else:  # zero_ would hand the pages back to the system, just before they are written.
            view.owner.view(torch.uint8).fill_(0)
        return view


class Meta(Torch):
    """Tensors without data still get the first phase's refusals."""

    has_data = False

    def address(self, tensor: torch.Tensor) -> int:
        return 0

    def call(self, operator: str, *arguments: object) -> None:
        Backend.call(self, operator, *arguments)


class Fake(Meta):
    """A tracer's sizes may be symbols and its layouts are unknown, so refusals wait for the run."""

    def call(self, operator: str, *arguments: object) -> None:
        pass


TORCH, META = Torch(), Meta(torch.device("meta"))


def backend_for(tensor: torch.Tensor) -> Torch:
    """After install(), a host tensor gets one that will refuse it."""
    if tensor.is_meta:
        return Fake(tensor.device) if is_fake(tensor) else META
    if not _device.is_installed:
        return Fake(tensor.device) if is_fake(tensor) else TORCH
    device = tensor.device
    if device.type != "npu":
        device = torch.device("npu", torch.accelerator.current_device_index())
    return Fake(device) if is_fake(tensor) else Torch(device)


def zeroing_backend_for(tensor: torch.Tensor) -> Torch:
    backend = backend_for(tensor)
    return Zeroing(backend.device) if backend.has_data else backend
