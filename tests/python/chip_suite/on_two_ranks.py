"""Run by torchrun, with FOOTHILL_DEVICE=npu."""

import os

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

rank = int(os.environ["LOCAL_RANK"])
torch.npu.set_device(rank)
dist.init_process_group("hccl")


def own(*values):
    return torch.tensor(values, dtype=torch.bfloat16, device="npu") + 10 * rank


x = own(1, 2)
assert x.device.index == rank and torch.npu.device_count() == 2
dist.all_reduce(x, async_op=True).wait()
assert x.tolist() == [12, 14]
dist.broadcast(x := own(1), 1)
assert x.tolist() == [11]
dist.all_gather(parts := [own(0), own(0)], own(1))
assert torch.cat(parts).tolist() == [1, 11]
dist.all_gather_into_tensor(x := own(0, 0), own(1))
assert x.tolist() == [1, 11]
dist.reduce_scatter_tensor(x := own(0), own(1, 2))
assert x.tolist() == [12 + 2 * rank]
dist.all_to_all_single(x := own(*[0] * (2 + 2 * rank)), own(1, 2, 3), [1 + rank] * 2, [1, 2])
assert x.tolist() == [[1, 11], [2, 3, 12, 13]][rank]
exchange = dist.P2POp(dist.isend, own(5), 1 - rank), dist.P2POp(dist.irecv, x := own(0), 1 - rank)
for work in dist.batch_isend_irecv(list(exchange)):
    work.wait()
assert x.tolist() == [15 - 10 * rank]
dist.all_gather_object(names := [None, None], f"rank {rank}", dist.new_group([0, 1]))
assert names == ["rank 0", "rank 1"]
with pytest.raises(RuntimeError, match="cpu"):
    dist.all_reduce(torch.ones(1))
dist.all_reduce(x := torch.ones(1), group=dist.new_group(backend="gloo"))
assert x.item() == 2

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 4)).npu()
batches = torch.randn(2, 3, 4).npu()
expected = model(batches)
(gradient,) = torch.autograd.grad(expected.sum() / 2, model[0].weight)
shared = torch.nn.parallel.DistributedDataParallel(model, [rank])
shared(batches[rank]).sum().backward()
torch.testing.assert_close(model[0].weight.grad, gradient)
plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
torch.testing.assert_close(
    parallelize_module(model, init_device_mesh("npu", (2,)), plan)(batches), expected
)

dist.barrier()
dist.destroy_process_group()
print("agreed")
