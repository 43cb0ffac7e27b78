"""torch.npu. Work is done when a call returns, so there is never anything to wait for."""

from enum import Enum
from types import SimpleNamespace
from typing import TYPE_CHECKING

from foothill.torch_npu import _device
from foothill.torch_npu._compat import refuse_inductor
from foothill.torch_npu._missing import missing
from foothill.torch_npu.npu import amp, devices, graphs, memory, random, streams
from foothill.torch_npu.npu.devices import *
from foothill.torch_npu.npu.graphs import *
from foothill.torch_npu.npu.memory import *
from foothill.torch_npu.npu.random import *
from foothill.torch_npu.npu.streams import *

__all__ = ["CubeMathType", "amp", "config", "matmul", "memory", "random"]
__all__ += devices.__all__
__all__ += graphs.__all__
__all__ += memory.__all__
__all__ += random.__all__
__all__ += streams.__all__

config = SimpleNamespace(allow_internal_format=True)
"""npu_format_cast always tiles, and warns if this forbids it."""
matmul = SimpleNamespace(allow_hf32=False, cube_math_type=None)
"""float32 matmuls here always keep their precision."""


class CubeMathType(Enum):
    KEEP_DTYPE = 0


def _is_in_bad_fork() -> bool:
    """torch asks before it seeds the device."""
    return _device.is_installed and _device.native().is_in_bad_fork()


def _lazy_init() -> None:
    """torch calls it before the first use."""


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "Scheduling":  # Inductor looks for it once, as it starts.
            refuse_inductor()
        raise missing("torch.npu", name)
