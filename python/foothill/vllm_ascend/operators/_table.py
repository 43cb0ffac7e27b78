"""The table of torch.ops._C_ascend. Its schemas are inferred from the plug-in's calls and tests."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from foothill._error import lacking
from foothill.torch_npu._device import plans
from foothill.torch_npu._dispatch.signature import Signature

Function = TypeVar("Function", bound=Callable[..., Any])

LIBRARY = torch.library.Library("_C_ascend", "FRAGMENT")


def custom(function: Function) -> Function:
    """Its annotations give the schema, and it serves real and fake tensors alike."""
    name = function.__name__
    LIBRARY.define(name + Signature(function).schema)
    plans.implement(LIBRARY, name, function, has_autograd=False)
    torch.library.register_fake(f"_C_ascend::{name}", function, lib=LIBRARY)
    return function


def only_named(name: str) -> None:
    """For one that the plug-in looks up as it starts."""

    def refuse(*args: object) -> None:
        raise lacking(f"vllm-ascend's operator {name}")

    LIBRARY.define(f"{name}(Tensor x, ...) -> Tensor")
    LIBRARY.impl(name, refuse, "PrivateUse1")
