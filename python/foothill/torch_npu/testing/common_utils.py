"""Test data, and skipping by chip."""

import functools
import unittest
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from foothill.torch_npu import npu
from foothill.torch_npu.ops.layout import npu_format_cast

Test = Callable[..., Any]


def get_npu_device() -> str:
    return "npu:0"


def create_common_tensor(
    item: Sequence[Any], low: float, high: float, device: str | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """`item` is a NumPy dtype, a format (-1 for none) and a shape. Gives the host's and a copy."""
    dtype, format, shape = item[:3]
    host = torch.from_numpy(np.asarray(np.random.uniform(low, high, shape)).astype(dtype))
    copy = host.to(device or get_npu_device(), copy=True)
    return host, copy if format == -1 else npu_format_cast(copy, format)


def skipping(reason: Callable[[], str | None]) -> Callable[[Test], Test]:
    """Decides when the test runs, since a fixture may choose the chip."""

    def decorate(test: Test) -> Test:
        if isinstance(test, type):
            return unittest.skipIf(reason(), reason() or "")(test)

        @functools.wraps(test)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            if why := reason():
                raise unittest.SkipTest(why)
            return test(*args, **kwargs)

        return guarded

    return decorate


def SupportedDevices(names: Sequence[str]) -> Callable[[Test], Test]:  # noqa: N802
    starts = (names,) if isinstance(names, str) else tuple(names)

    def reason() -> str | None:
        name = npu.get_device_name()
        return None if name.startswith(starts) else f"needs {' or '.join(starts)}, not {name}"

    return skipping(reason)


def SkipIfNotGteCANNVersion(base_version: str, module: str = "CANN") -> Callable[[Test], Test]:  # noqa: N802
    """Never skips, since Foothill follows the vendor's current manual."""
    return lambda test: test
