"""Attention, its cache and rotary embedding. They are written on torch, not on the library."""

from foothill.torch_npu.ops.attention import atb, cache, inference, rotary, training
from foothill.torch_npu.ops.attention.atb import *
from foothill.torch_npu.ops.attention.cache import *
from foothill.torch_npu.ops.attention.inference import *
from foothill.torch_npu.ops.attention.rotary import *
from foothill.torch_npu.ops.attention.training import *

__all__ = []
__all__ += atb.__all__
__all__ += cache.__all__
__all__ += inference.__all__
__all__ += rotary.__all__
__all__ += training.__all__
