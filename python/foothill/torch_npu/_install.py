"""Makes code that was written for the chip find this module, and a device."""

import importlib.util
import os
import sys

import torch

from foothill.settings import set_soc
from foothill.torch_npu import _alias, _device, _mode, npu

_DEVICES = ("cpu", "npu")


def install(soc: str | None = None, device: str | None = None) -> None:
    """Makes `import torch_npu` give this module, for this process.

    With `device="npu"`, "npu" is a device of its own, here and in child processes. With "cpu" it
    means the CPU. The default is FOOTHILL_DEVICE, else "cpu". `soc` also selects a chip profile.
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
    chosen = _chosen_device(device, is_installed=present is package)
    if soc is not None:
        set_soc(soc)
    if present is not package:
        (_device if chosen == "npu" else _alias).install()
        _publish()
    if _mode.on_device:
        os.environ.update({"FOOTHILL_DEVICE": "npu"} | ({"FOOTHILL_SOC": soc} if soc else {}))


def _find_another() -> object:
    spec = importlib.util.find_spec("torch_npu")
    return None if spec is None or spec.origin == "foothill" else spec


def _chosen_device(device: str | None, is_installed: bool) -> str:
    name, value = "device", device
    if device is None:
        name, value = "FOOTHILL_DEVICE", os.environ.get("FOOTHILL_DEVICE", "").strip() or "cpu"
    if value not in _DEVICES:
        raise ValueError(f"{name} is {value!r}; it must be 'npu' or 'cpu'")
    current = _DEVICES[_mode.on_device]
    if is_installed and device not in (None, current):
        raise RuntimeError(
            f"device is {device!r}; it must be {current!r}, which this process has already "
            "installed, through install(), a pytest option or FOOTHILL_DEVICE"
        )
    return str(value)


def _publish() -> None:
    for name, module in list(sys.modules.items()):
        if name == "foothill.torch_npu" or name.startswith("foothill.torch_npu."):
            sys.modules[name.removeprefix("foothill.")] = module
        if name.startswith(npu.__name__):
            sys.modules[name.replace("foothill.torch_npu", "torch")] = module
    vars(torch)["npu"] = npu
