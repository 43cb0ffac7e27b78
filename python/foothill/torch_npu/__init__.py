"""The vendor's low-bit PyTorch operators, on the CPU and with real arithmetic.

Call install(), or run pytest with --foothill, to make `import torch_npu` give this module.
"""

import os
from typing import TYPE_CHECKING

import torch

from foothill.torch_npu import _C as _C
from foothill.torch_npu import dtypes, npu, ops, profiler
from foothill.torch_npu._dispatch.registry import name_overloads as _name_overloads
from foothill.torch_npu._install import install
from foothill.torch_npu._missing import missing
from foothill.torch_npu.dtypes import *
from foothill.torch_npu.ops import *

__version__ = torch.__version__.partition("+")[0]
"""The vendor's follows torch's."""

__all__ = ["install", "npu", "profiler"]
__all__ += dtypes.__all__
__all__ += ops.__all__

_name_overloads(globals())

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise missing("torch_npu", name)


if os.environ.get("FOOTHILL_DEVICE", "").strip():
    install()
