"""Between torch and NumPy without a copy, for the dtypes that torch's own bridge lacks too."""

import numpy as np
import torch

from foothill.arrays._backend import Array


def to_array(tensor: torch.Tensor) -> Array:
    flat = tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8)
    # Unlike .numpy(), DLPack leaves the tensor's storage resizable.
    raw = np.from_dlpack(flat)
    return raw.view(str(tensor.dtype).removeprefix("torch.")).reshape(tensor.shape)


def to_tensor(array: Array) -> torch.Tensor:
    dtype = getattr(torch, array.dtype.name)
    if array.size == 0:
        return torch.empty(array.shape, dtype=dtype)
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return torch.from_numpy(raw).view(dtype).reshape(array.shape)
