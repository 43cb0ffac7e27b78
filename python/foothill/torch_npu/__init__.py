"""The vendor's low-bit PyTorch operators, on the CPU and with real arithmetic.

Call install(), or run pytest with --foothill, to make `import torch_npu` give this module.
"""

import os
from typing import TYPE_CHECKING

import torch

from foothill._moved import keep_path as _keep_path
from foothill.torch_npu import _C as _C
from foothill.torch_npu import (
    atb,
    attention,
    cache,
    dtypes,
    fused,
    fusion_attention,
    grouped,
    layout,
    matmul,
    norm,
    npu,
    profiler,
    quantize,
    rotary,
    routing,
)
from foothill.torch_npu._install import install
from foothill.torch_npu._missing import missing
from foothill.torch_npu._registry import name_overloads as _name_overloads
from foothill.torch_npu.atb import *
from foothill.torch_npu.attention import *
from foothill.torch_npu.cache import *
from foothill.torch_npu.dtypes import *
from foothill.torch_npu.fused import *
from foothill.torch_npu.fusion_attention import *
from foothill.torch_npu.grouped import *
from foothill.torch_npu.layout import *
from foothill.torch_npu.matmul import *
from foothill.torch_npu.norm import *
from foothill.torch_npu.quantize import *
from foothill.torch_npu.rotary import *
from foothill.torch_npu.routing import *

__version__ = torch.__version__.partition("+")[0]
"""The vendor's follows torch's."""

__all__ = ["install", "npu", "profiler"]
__all__ += atb.__all__
__all__ += attention.__all__
__all__ += cache.__all__
__all__ += dtypes.__all__
__all__ += fused.__all__
__all__ += fusion_attention.__all__
__all__ += grouped.__all__
__all__ += layout.__all__
__all__ += matmul.__all__
__all__ += norm.__all__
__all__ += quantize.__all__
__all__ += rotary.__all__
__all__ += routing.__all__

_name_overloads(globals())

_keep_path(f"{__name__}.formats", layout.__name__)
_keep_path(f"{__name__}.matmuls", matmul.__name__, quantize.__name__)
_keep_path(f"{__name__}.quantizers", quantize.__name__, fused.__name__)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise missing("torch_npu", name)


if os.environ.get("FOOTHILL_DEVICE", "").strip():
    install()
