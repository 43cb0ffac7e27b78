"""Skipping by the number of devices."""

from collections.abc import Callable

from foothill.torch_npu import npu
from foothill.torch_npu.testing.common_utils import Test, skipping


def skipIfUnsupportMultiNPU(count: int) -> Callable[[Test], Test]:  # noqa: N802
    reason = f"needs {count} devices; set FOOTHILL_DEVICE_COUNT={count}"
    return skipping(lambda: reason if npu.device_count() < count else None)
