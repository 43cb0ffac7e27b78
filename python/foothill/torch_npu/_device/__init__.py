"""The npu device, on torch's PrivateUse1 backend.

torch lets only C++ register an allocator, a generator and more than one device, so that part,
native/, is compiled on first use.
"""

from typing import Any

import torch

is_installed = False


def native() -> Any:
    """The functions of native/."""
    if not is_installed:
        raise RuntimeError("there is no npu device yet; call foothill.torch_npu.install() first")
    return torch.ops.foothill_device


def tiling_of(tensor: torch.Tensor) -> list[int]:
    """Empty unless the tensor's bytes are NZ tiles. Those are never resizable."""
    if tensor.is_cpu or tensor.is_meta or tensor.untyped_storage().resizable():
        return []
    fields: list[int] = native().get_tiling(tensor)
    return fields
