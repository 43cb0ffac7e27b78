"""The plug-in's own operators, torch.ops._C_ascend, in terms of ours.

Their schemas are inferred from the plug-in's calls and tests.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from foothill._error import lacking
from foothill.torch_npu._dispatch.signature import Signature
from foothill.torch_npu.ops import norm

Function = TypeVar("Function", bound=Callable[..., Any])

_LIBRARY = torch.library.Library("_C_ascend", "FRAGMENT")
_TABLE: list[Callable[..., Any]] = []
# The plug-in registers kernels for these, whether or not a model has LoRA adapters.
_ONLY_NAMED = "bgmv_expand", "sgmv_expand"


def _custom(function: Function) -> Function:
    _TABLE.append(function)
    return function


def register() -> None:
    for function in _TABLE:
        name = function.__name__
        _LIBRARY.define(name + Signature(function).schema)
        _LIBRARY.impl(name, function, "PrivateUse1")
        torch.library.register_fake(f"_C_ascend::{name}", function, lib=_LIBRARY)
    for name in _ONLY_NAMED:
        _LIBRARY.define(f"{name}(Tensor x, ...) -> Tensor")
        _LIBRARY.impl(name, _refusing(name), "PrivateUse1")
    for name, kind in ("device_print", "str"), ("device_print_tensor", "Tensor"):
        _LIBRARY.define(f"{name}({kind} value) -> ()")
        _LIBRARY.impl(name, print, "CompositeExplicitAutograd")


def _refusing(name: str) -> Callable[..., None]:
    def refuse(*args: object) -> None:
        raise lacking(f"vllm-ascend's operator {name}")

    return refuse


@_custom
def npu_add_rms_norm_bias(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None = None, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    y, rstd, total = norm.npu_add_rms_norm(x1, x2, gamma, epsilon)
    return y if beta is None else y + beta, rstd, total


@_custom
def get_masked_input_and_mask(
    input: Tensor,
    org_vocab_start_index: int,
    org_vocab_end_index: int,
    num_org_vocab_padding: int,
    added_vocab_start_index: int,
    added_vocab_end_index: int,
) -> tuple[Tensor, Tensor]:
    """Each token's row in this rank's part of the embedding, and which tokens it does not have."""
    is_original = (input >= org_vocab_start_index) & (input < org_vocab_end_index)
    is_added = (input >= added_vocab_start_index) & (input < added_vocab_end_index)
    first_added = org_vocab_end_index - org_vocab_start_index + num_org_vocab_padding
    added_row = torch.where(is_added, input - added_vocab_start_index + first_added, 0)
    rows = torch.where(is_original, input - org_vocab_start_index, added_row)
    return rows, ~(is_original | is_added)
