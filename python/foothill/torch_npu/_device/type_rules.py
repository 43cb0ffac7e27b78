"""The types that are known to fail in torch's own operators on a chip: see native/type_rules.h."""

import warnings
from typing import NamedTuple

import torch

from foothill._error import refusal
from foothill.settings import ATLAS, EVERY_CHIP, get_soc, rule_applies
from foothill.torch_npu import _compat, _device

FP8 = torch.float8_e4m3fn, torch.float8_e5m2
_INTEGERS = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
_TO_FLOAT32 = "cast it to float32"

_LIBRARY = torch.library.Library("foothill", "FRAGMENT")


class TypeRule(NamedTuple):
    chips: str
    operators: str
    """Of aten, each with its in-place form."""
    argument: str
    types: tuple[torch.dtype, ...]
    fix: str
    flag: str = ""
    """An argument that must be True for the rule to hold."""


_IN_MATMULS = torch.float64, *_INTEGERS, *FP8
_FOR_MATMULS = "cast it to float32, or use npu_quant_matmul"
_AS_REAL = "work on its view_as_real"
_AS_INT64 = "work on its view as int64"

RULES = [
    TypeRule(ATLAS, "mm bmm", "self", _IN_MATMULS, _FOR_MATMULS),
    TypeRule(ATLAS, "addmm", "mat1", _IN_MATMULS, _FOR_MATMULS),
    TypeRule(ATLAS, "_scaled_mm", "self", FP8, "use npu_quant_matmul on int8"),
    TypeRule(ATLAS, "repeat_interleave", "self", (torch.float64,), _TO_FLOAT32),
    TypeRule(ATLAS, "index", "self", (torch.complex64,), _AS_REAL),
    TypeRule(ATLAS, "abs", "self", (torch.complex64,), _AS_REAL),
    TypeRule(ATLAS, "cat", "tensors", (torch.uint64,), _AS_INT64),
    TypeRule(ATLAS, "zero", "self", (torch.uint64,), _AS_INT64),
    TypeRule(ATLAS, "zero", "self", FP8, "work on its view as uint8"),
    TypeRule(ATLAS, "copy", "self", FP8, "cast on the host"),
    TypeRule(ATLAS, "copy", "src", FP8, "cast on the host"),
    TypeRule(ATLAS, "normal", "self", (torch.complex32,), _AS_REAL),
    TypeRule(ATLAS, "logaddexp logaddexp2", "self", (torch.float64,), _TO_FLOAT32),
    TypeRule(ATLAS, "neg", "self", (torch.uint8, torch.int16), "cast it to int32"),
    TypeRule(ATLAS, "cumprod", "self", (torch.bool,), "cast it to int32"),
    TypeRule(ATLAS, "addcmul", "tensor1", (torch.bool,), "cast it to the result's type"),
    TypeRule(ATLAS, "addcmul", "tensor2", (torch.bool,), "cast it to the result's type"),
    TypeRule(EVERY_CHIP, "masked_fill", "self", (torch.uint8,), "work on its view as int8"),
    TypeRule(EVERY_CHIP, "upsample_bilinear2d", "self", (torch.float64,), _TO_FLOAT32),
    TypeRule(EVERY_CHIP, "sort", "self", (torch.float64,), _TO_FLOAT32, flag="stable"),
]


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def register() -> None:
    _LIBRARY.define("judge_type(int rule, str name, ScalarType dtype) -> ()")
    _LIBRARY.impl("judge_type", _judge, "CompositeExplicitAutograd")
    _LIBRARY.define("narrows_float64() -> bool")
    _LIBRARY.impl("narrows_float64", _narrows_float64, "CompositeExplicitAutograd")
    for number, rule in enumerate(RULES):
        for name in rule.operators.split():
            for dtype in rule.types:
                for form in name, f"{name}_":
                    _device.native().watch_type(
                        f"aten::{form}", rule.argument, dtype, number, rule.flag
                    )


def _judge(number: int, name: str, dtype: torch.dtype) -> None:
    rule = RULES[number]
    if rule_applies(rule.chips):
        raise refusal(
            f"{name}: {rule.argument} is {name_of(dtype)}, which is not implemented for it on "
            f"{get_soc() or 'any chip'}; {rule.fix}"
        )


def _narrows_float64() -> bool:
    # Autograd insists that a float64 leaf gets a gradient of its own type.
    if narrows := rule_applies(EVERY_CHIP) and not _compat.is_in_backward():
        message = "Device do not support double dtype now, dtype cast replace with float."
        warnings.warn(f"{message} For float64, cast on the host.", stacklevel=1)
    return narrows
