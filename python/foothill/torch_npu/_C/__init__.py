"""The private names of the vendor's extension that tests and servers use."""

from typing import TYPE_CHECKING

from torch import Tensor

from foothill._error import lacking, refusal
from foothill.torch_npu import _device, npu
from foothill.torch_npu._C import _distributed_c10d as _distributed_c10d
from foothill.torch_npu._device.capture import Tasks
from foothill.torch_npu._missing import missing

_INTERNAL_FORMAT = "ALLOW_INTERNAL_FORMAT"
_NPUTaskGroupHandle = Tasks


def _weak_ref_tensor(tensor: Tensor) -> Tensor:
    """The same memory, which a graph's pool may give to another tensor once `tensor` is gone."""
    alias: Tensor = _device.native().as_recorded(tensor)
    return alias


def _npu_getOption(name: str) -> bytes | None:  # noqa: N802
    """None for an option that was never set."""
    if name != _INTERNAL_FORMAT:
        return None
    return b"enable" if npu.config.allow_internal_format else b"disable"


def _npu_setOption(options: dict[str, str]) -> None:  # noqa: N802
    for name, value in options.items():
        if name != _INTERNAL_FORMAT:
            raise lacking(f"options has {name!r}; any option but {_INTERNAL_FORMAT}")
        if value not in ("enable", "disable"):
            raise refusal(f"{name} is {value!r}; it must be 'enable' or 'disable'")
    if options:
        npu.config.allow_internal_format = options[_INTERNAL_FORMAT] == "enable"


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise missing("torch_npu._C", name)
