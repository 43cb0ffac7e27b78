"""Those of sparse attention. The plug-in builds its own copies of torch_npu's."""

from torch import Tensor

from foothill.torch_npu._dispatch.signature import InPlace
from foothill.torch_npu.ops import memory
from foothill.torch_npu.ops.attention import sparse
from foothill.vllm_ascend.operators._table import custom

custom(sparse.npu_lightning_indexer)
custom(sparse.npu_sparse_flash_attention)


@custom
def npu_scatter_nd_update_sk(var: InPlace, indices: Tensor, update: Tensor) -> None:
    memory.npu_scatter_nd_update_(var, indices, update)
