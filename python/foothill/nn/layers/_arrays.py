"""Between torch and NumPy without a copy, for the dtypes that torch's own bridge lacks too."""

import numpy as np
import torch

from foothill.arrays._backend import Array


class _Memory:
    """A tensor's bytes. `.numpy()` would pin its storage's size, and DLPack may be read-only."""

    def __init__(self, flat: torch.Tensor) -> None:
        self.flat = flat
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": tuple(flat.shape),
            "data": (flat.data_ptr(), False),
        }


def to_array(tensor: torch.Tensor) -> Array:
    flat = tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8)
    raw = np.asarray(_Memory(flat)) if flat.numel() else np.empty(0, np.uint8)
    return raw.view(str(tensor.dtype).removeprefix("torch.")).reshape(tensor.shape)


def to_tensor(array: Array) -> torch.Tensor:
    dtype = getattr(torch, array.dtype.name)
    if array.size == 0:
        return torch.empty(array.shape, dtype=dtype)
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return torch.from_numpy(raw).view(dtype).reshape(array.shape)
