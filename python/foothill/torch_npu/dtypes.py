"""The vendor's dtype numbers: aclDataType + 256, or below that a torch ScalarType."""

import torch

from foothill._calls.view import Type
from foothill._error import refusal
from foothill.torch_npu._backends import DTYPES

__all__ = [
    "bfloat16",
    "complex64",
    "complex128",
    "float4_e1m2fn_x2",
    "float4_e2m1fn_x2",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "hifloat8",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]

DType = torch.dtype | int

_FIRST_ACL_NUMBER = 256

bfloat16 = _FIRST_ACL_NUMBER + Type.bfloat16
complex128 = _FIRST_ACL_NUMBER + Type.complex128
complex64 = _FIRST_ACL_NUMBER + Type.complex64
float16 = _FIRST_ACL_NUMBER + Type.float16
float32 = _FIRST_ACL_NUMBER + Type.float32
float64 = _FIRST_ACL_NUMBER + Type.float64
int16 = _FIRST_ACL_NUMBER + Type.int16
int32 = _FIRST_ACL_NUMBER + Type.int32
int64 = _FIRST_ACL_NUMBER + Type.int64
int8 = _FIRST_ACL_NUMBER + Type.int8
uint16 = _FIRST_ACL_NUMBER + Type.uint16
uint32 = _FIRST_ACL_NUMBER + Type.uint32
uint64 = _FIRST_ACL_NUMBER + Type.uint64
uint8 = _FIRST_ACL_NUMBER + Type.uint8
int4 = _FIRST_ACL_NUMBER + Type.int4
hifloat8 = _FIRST_ACL_NUMBER + Type.hifloat8
float8_e5m2 = _FIRST_ACL_NUMBER + Type.float8_e5m2
float8_e4m3fn = _FIRST_ACL_NUMBER + Type.float8_e4m3fn
float8_e8m0fnu = _FIRST_ACL_NUMBER + Type.float8_e8m0fnu
float4_e2m1fn_x2 = _FIRST_ACL_NUMBER + Type.float4_e2m1fn
float4_e1m2fn_x2 = _FIRST_ACL_NUMBER + Type.float4_e1m2fn

# The dispatcher turns a dtype into its number, which torch does not otherwise expose.
SCALAR_TYPES = {
    torch.uint8: 0,
    torch.int8: 1,
    torch.int16: 2,
    torch.int32: 3,
    torch.int64: 4,
    torch.float16: 5,
    torch.float32: 6,
    torch.float64: 7,
    torch.complex64: 9,
    torch.complex128: 10,
    torch.bool: 11,
    torch.qint8: 12,
    torch.quint8: 13,
    torch.qint32: 14,
    torch.bfloat16: 15,
    torch.quint4x2: 16,
    torch.float8_e5m2: 23,
    torch.float8_e4m3fn: 24,
    torch.uint16: 27,
    torch.uint32: 28,
    torch.uint64: 29,
    torch.float8_e8m0fnu: 44,
    torch.float4_e2m1fn_x2: 45,
}

_OF_TORCH = {dtype: each for each, dtype in DTYPES.items()} | {
    torch.qint8: Type.int8,
    torch.quint8: Type.uint8,
    torch.qint32: Type.int32,
    torch.quint4x2: Type.int4,
    torch.float4_e2m1fn_x2: Type.float4_e2m1fn,
}
_TYPES: dict[DType, Type] = {_FIRST_ACL_NUMBER + each: each for each in Type}
for _dtype, _type in _OF_TORCH.items():
    _TYPES[_dtype] = _TYPES[SCALAR_TYPES[_dtype]] = _type


def type_of(name: str, dtype: DType) -> Type:
    if dtype not in _TYPES:
        raise refusal(
            f"{name} is {dtype}; it must be a torch dtype that the chip has, "
            "or one of torch_npu's, such as torch_npu.hifloat8"
        )
    return _TYPES[dtype]


def code_type_of(name: str, dtype: DType | None) -> Type:
    """Of a quantizer's result: int8 by default, and INT4 as int32 words."""
    type = Type.int8 if dtype is None else type_of(name, dtype)
    return Type.int32 if type == Type.int4 else type
