"""Makes "npu" a device of its own, through torch's PrivateUse1 backend.

torch lets only C++ register an allocator, a generator and more than one device, so that part is
compiled on first use.
"""

import sys

import torch

from foothill.torch_npu import _compat, _hccl, _mode, npu
from foothill.torch_npu._device import recurrent
from foothill.torch_npu._device.build import built_library
from foothill.torch_npu._registry import OPERATORS, name_overloads


def install() -> None:
    _compat.require_unclaimed_backend()
    count = npu.devices.starting_count()
    torch.ops.load_library(built_library())
    _mode.native.raise_device_count(count)

    _compat.name_backend(npu)
    _mode.native.start()
    _mode.on_device = True
    npu.use_device_streams()
    recurrent.register()
    for entry in OPERATORS:
        if entry.space is not None:
            entry.define_in(entry.space)
    name_overloads(vars(sys.modules["foothill.torch_npu"]))
    _hccl.register("npu")
