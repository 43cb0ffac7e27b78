"""The vendor's low-bit PyTorch operators, on CPU tensors and with real arithmetic.

Call install(), or run pytest with --foothill, to make `import torch_npu` give this module.
"""

import sys
from typing import TYPE_CHECKING

from foothill.torch_npu import npu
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
from foothill.torch_npu.formats import (
    Format,
    get_npu_format,
    npu_convert_weight_to_int4pack,
    npu_dtype_cast,
    npu_format_cast,
)
from foothill.torch_npu.matmuls import (
    npu_dual_level_quant_matmul,
    npu_quant_matmul,
    npu_trans_quant_param,
    npu_weight_quant_batchmatmul,
)
from foothill.torch_npu.quantizers import (
    npu_dequant_swiglu_quant,
    npu_dynamic_dual_level_mx_quant,
    npu_dynamic_mx_quant,
    npu_dynamic_quant,
    npu_dynamic_quant_asymmetric,
    npu_swiglu,
)

__all__ = [
    "Format",
    "float4_e1m2fn_x2",
    "float4_e2m1fn_x2",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e8m0fnu",
    "get_npu_format",
    "hifloat8",
    "install",
    "int4",
    "npu",
    "npu_convert_weight_to_int4pack",
    "npu_dequant_swiglu_quant",
    "npu_dtype_cast",
    "npu_dual_level_quant_matmul",
    "npu_dynamic_dual_level_mx_quant",
    "npu_dynamic_mx_quant",
    "npu_dynamic_quant",
    "npu_dynamic_quant_asymmetric",
    "npu_format_cast",
    "npu_quant_matmul",
    "npu_swiglu",
    "npu_trans_quant_param",
    "npu_weight_quant_batchmatmul",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        return refuse_attribute("torch_npu", name, sys._getframe(1))
