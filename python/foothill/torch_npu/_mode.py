"""Whether "npu" is a device of its own, rather than another word for the CPU."""

from typing import Any

import torch

on_device = False
native: Any = torch.ops.foothill_device
"""The functions of _device/native, once it is loaded."""
