"""The vendor's low-bit PyTorch operators, on CPU tensors and with real arithmetic.

Call install(), or run pytest with --foothill, to make `import torch_npu` give this module.
"""

import sys
from typing import TYPE_CHECKING

from foothill._moved import keep_path as _keep_path
from foothill.torch_npu import fused, grouped, layout, matmul, norm, npu, quantize, routing
from foothill.torch_npu._install import install
from foothill.torch_npu._missing import refuse_attribute
from foothill.torch_npu.dtypes import (
    float4_e1m2fn_x2,
    float4_e2m1fn_x2,
    float8_e4m3fn,
    float8_e5m2,
    float8_e8m0fnu,
    hifloat8,
    int4,
)
from foothill.torch_npu.fused import *
from foothill.torch_npu.grouped import *
from foothill.torch_npu.layout import *
from foothill.torch_npu.matmul import *
from foothill.torch_npu.norm import *
from foothill.torch_npu.quantize import *
from foothill.torch_npu.routing import *

__all__ = [
    "float4_e1m2fn_x2",
    "float4_e2m1fn_x2",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e8m0fnu",
    "hifloat8",
    "install",
    "int4",
    "npu",
]
__all__ += fused.__all__
__all__ += grouped.__all__
__all__ += layout.__all__
__all__ += matmul.__all__
__all__ += norm.__all__
__all__ += quantize.__all__
__all__ += routing.__all__

_keep_path(f"{__name__}.formats", layout.__name__)
_keep_path(f"{__name__}.matmuls", matmul.__name__, quantize.__name__)
_keep_path(f"{__name__}.quantizers", quantize.__name__, fused.__name__)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        return refuse_attribute("torch_npu", name, sys._getframe(1))
