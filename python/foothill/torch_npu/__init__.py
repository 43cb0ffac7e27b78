"""The vendor's low-bit PyTorch operators, on the CPU and with real arithmetic.

Call install(), or run pytest with --foothill, to make `import torch_npu` give this module.
"""

import os
from typing import TYPE_CHECKING

import torch

from foothill.torch_npu import _C as _C
from foothill.torch_npu import dtypes, npu, profiler
from foothill.torch_npu._dispatch.registry import name_overloads as _name_overloads
from foothill.torch_npu._install import install
from foothill.torch_npu._missing import missing
from foothill.torch_npu.dtypes import *
from foothill.torch_npu.ops import (
    activation,
    fused,
    grouped,
    layout,
    matmul,
    memory,
    norm,
    quantize,
    routing,
    sampling,
)
from foothill.torch_npu.ops.activation import *
from foothill.torch_npu.ops.attention import atb, cache, inference, latent, rotary, sparse, training
from foothill.torch_npu.ops.attention.atb import *
from foothill.torch_npu.ops.attention.cache import *
from foothill.torch_npu.ops.attention.inference import *
from foothill.torch_npu.ops.attention.latent import *
from foothill.torch_npu.ops.attention.rotary import *
from foothill.torch_npu.ops.attention.sparse import *
from foothill.torch_npu.ops.attention.training import *
from foothill.torch_npu.ops.fused import *
from foothill.torch_npu.ops.grouped import *
from foothill.torch_npu.ops.layout import *
from foothill.torch_npu.ops.matmul import *
from foothill.torch_npu.ops.memory import *
from foothill.torch_npu.ops.norm import *
from foothill.torch_npu.ops.quantize import *
from foothill.torch_npu.ops.routing import *
from foothill.torch_npu.ops.sampling import *

__version__ = torch.__version__.partition("+")[0]
"""The vendor's follows torch's."""

__all__ = ["atb", "install", "npu", "profiler"]
for _module in dtypes, fused, grouped, layout, matmul, norm, quantize, routing, sampling:
    __all__ += _module.__all__
for _module in activation, atb, cache, inference, latent, memory, rotary, sparse, training:
    __all__ += _module.__all__

_name_overloads(globals())

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise missing("torch_npu", name)


if os.environ.get("FOOTHILL_DEVICE", "").strip():
    install()
