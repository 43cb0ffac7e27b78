"""Ascend's low-bit operators on any CPU.

This module works on NumPy arrays. foothill.torch_npu stands in for the vendor's PyTorch plug-in,
and foothill.nn quantizes whole models.
"""

from foothill import _core
from foothill._error import FoothillError
from foothill.arrays.comparison import Comparison, compare
from foothill.arrays.fused import dequant_swiglu_quant
from foothill.arrays.layout import (
    cast,
    convert_weight_to_int4pack,
    decode,
    encode,
    pack_fp4,
    pack_int4,
    unpack_fp4,
    unpack_int4,
)
from foothill.arrays.matmul import dual_level_matmul, quant_matmul, weight_quant_matmul
from foothill.arrays.nz import NZ, from_nz, to_nz
from foothill.arrays.quantize import (
    DualLevel,
    dual_level_dequantize,
    dual_level_quantize,
    dynamic_quantize,
    dynamic_quantize_asymmetric,
    mx_dequantize,
    mx_quantize,
    quant_param,
)
from foothill.settings import (
    get_check,
    get_isa,
    get_log,
    get_num_threads,
    get_prefix,
    get_soc,
    set_check,
    set_isa,
    set_log,
    set_num_threads,
    set_soc,
    without_chip_rules,
)

__version__ = _core.version()

__all__ = [
    "NZ",
    "Comparison",
    "DualLevel",
    "FoothillError",
    "cast",
    "compare",
    "convert_weight_to_int4pack",
    "decode",
    "dequant_swiglu_quant",
    "dual_level_dequantize",
    "dual_level_matmul",
    "dual_level_quantize",
    "dynamic_quantize",
    "dynamic_quantize_asymmetric",
    "encode",
    "from_nz",
    "get_check",
    "get_isa",
    "get_log",
    "get_num_threads",
    "get_prefix",
    "get_soc",
    "mx_dequantize",
    "mx_quantize",
    "pack_fp4",
    "pack_int4",
    "quant_matmul",
    "quant_param",
    "set_check",
    "set_isa",
    "set_log",
    "set_num_threads",
    "set_soc",
    "to_nz",
    "unpack_fp4",
    "unpack_int4",
    "weight_quant_matmul",
    "without_chip_rules",
]
