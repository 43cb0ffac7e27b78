"""The operators, in the same families as the library's."""

from foothill.torch_npu.ops import (
    attention,
    fused,
    grouped,
    layout,
    matmul,
    norm,
    quantize,
    routing,
)
from foothill.torch_npu.ops.attention import *
from foothill.torch_npu.ops.fused import *
from foothill.torch_npu.ops.grouped import *
from foothill.torch_npu.ops.layout import *
from foothill.torch_npu.ops.matmul import *
from foothill.torch_npu.ops.norm import *
from foothill.torch_npu.ops.quantize import *
from foothill.torch_npu.ops.routing import *

__all__ = []
__all__ += attention.__all__
__all__ += fused.__all__
__all__ += grouped.__all__
__all__ += layout.__all__
__all__ += matmul.__all__
__all__ += norm.__all__
__all__ += quantize.__all__
__all__ += routing.__all__
