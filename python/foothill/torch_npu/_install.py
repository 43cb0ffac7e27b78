"""Makes code that was written for the chip find this module, and a device."""

import ctypes
import importlib.util
import os
import sys

import torch

from foothill import _core
from foothill.settings import _revision, set_soc
from foothill.torch_npu import _compat, _device, npu
from foothill.torch_npu._device import assignment, hccl, linear, plans, races, recurrent, type_rules
from foothill.torch_npu._device.build import built_library
from foothill.torch_npu._dispatch.registry import OPERATORS, name_overloads
from foothill.vllm_ascend import installing


def install(soc: str | None = None, device: str | None = None) -> None:
    """Makes `import torch_npu` give this module, and "npu" a device, here and in child processes.

    `soc` also selects a chip profile. `device` can only be "npu".
    Raises RuntimeError rather than hide another torch_npu.
    """
    package = sys.modules["foothill.torch_npu"]
    present = sys.modules.get("torch_npu") or _find_another()
    if present is not None and present is not package:
        origin = getattr(present, "origin", None) or present
        raise RuntimeError(
            f"torch_npu is already present ({origin}), and Foothill will not hide it. "
            "Remove it if it is a mock; else import foothill.torch_npu under its own name"
        )
    variable = os.environ.get("FOOTHILL_DEVICE", "").strip() or None
    for name, value in ("device", device), ("FOOTHILL_DEVICE", variable):
        if value not in (None, "npu"):
            raise ValueError(f"{name} is {value!r}; it must be 'npu', or be left out")
    if soc is not None:
        set_soc(soc)
    is_first = not _device.is_installed
    if is_first:
        _start_device()
        name_overloads(vars(package))
    _publish()
    if is_first and installing.is_set_up():
        importlib.import_module("foothill.vllm_ascend.toolkit").install()
    os.environ.update({"FOOTHILL_DEVICE": "npu"} | ({"FOOTHILL_SOC": soc} if soc else {}))


def _find_another() -> object:
    spec = importlib.util.find_spec("torch_npu")
    return None if spec is None or spec.origin == "foothill" else spec


def _start_device() -> None:
    _compat.require_unclaimed_backend()
    count = npu.devices.starting_count()
    _core.memory_info()  # Refuses a bad setting by name.
    torch.ops.load_library(built_library())
    _device.is_installed = True
    _device.native().raise_device_count(count)
    _compat.name_backend(npu)
    functions = _core.capacity_function(), _core.check_function()
    _device.native().start(*functions, ctypes.addressof(_revision))
    plans.register()
    races.register()
    type_rules.register()
    assignment.register()
    linear.register()
    recurrent.register()
    hccl.register()
    for entry in OPERATORS:
        if entry.space is not None:
            entry.define_in(entry.space)


def _publish() -> None:
    for name, module in list(sys.modules.items()):
        if name == "foothill.torch_npu" or name.startswith("foothill.torch_npu."):
            sys.modules[name.removeprefix("foothill.")] = module
        if name.startswith(npu.__name__):
            sys.modules[name.replace("foothill.torch_npu", "torch")] = module
