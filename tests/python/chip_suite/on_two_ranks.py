"""Run by torchrun, with FOOTHILL_DEVICE=npu."""

import os
import warnings
from functools import partial

import pytest
import torch
import torch.distributed as dist
import torch_npu
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import foothill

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


def grid():
    return own(*range(8)).view(2, 4)


def others(values):
    return values + 10 * (1 - 2 * rank)


# Nothing but the elements that a collective was given may change.
with pytest.raises(RuntimeError, match="Tensors must be contiguous"):
    dist.all_reduce(grid()[:, :2])
dist.broadcast((x := grid())[:, ::2], 1)
assert torch.equal(x[:, 1::2], grid()[:, 1::2]) and x[:, ::2].tolist() == [[10, 12], [14, 16]]
dist.all_gather_into_tensor((x := grid())[:, 1], grid()[1, 2:3])
assert x[:, 1].tolist() == [6, 16] and torch.equal(x[:, 2:], grid()[:, 2:])
dist.all_gather([(x := grid())[:, 0], x[:, 3]], grid()[:, 1])
assert x[:, ::3].tolist() == [[1, 11], [5, 15]] and torch.equal(x[:, 1:3], grid()[:, 1:3])
dist.all_to_all_single((x := grid()).T, grid().T)
assert x.T.tolist() == [
    [10 * r + c + 2 * rank, 10 * r + c + 2 * rank + 4] for r in (0, 1) for c in (0, 1)
]
dist.reduce((x := grid())[:, :2], 0)
assert torch.equal(x[:, 2:], grid()[:, 2:])
assert torch.equal(x[:, :2], (grid() if rank else grid() + others(grid()))[:, :2])
dist.reduce(x := own(*range(64)), 1)
assert torch.equal(x, own(*range(64)) + (own(*range(64)) - 10 if rank else 0))
dist.reduce_scatter(x := own(0, 0, 0, 0), parts := list(grid()))
assert torch.equal(x, (grid() + others(grid()))[rank]) and torch.equal(torch.stack(parts), grid())
dist.reduce_scatter_tensor(y := own(0, 0, 0, 0), stack := grid())
assert torch.equal(y, x) and torch.equal(stack, grid())
dist.all_gather_into_tensor(stack, own(1, 2, 3, 4))
assert stack.tolist() == [[1, 2, 3, 4], [11, 12, 13, 14]]
dist.gather(own(3), parts := None if rank else [(x := grid())[0, :1], x[1, :1]], 0)
assert rank or x[:, 0].tolist() == [3, 13]
dist.scatter((x := grid())[:, 0], [own(1, 2), own(3, 4)] if rank else None, 1)
assert x[:, 0].tolist() == [11 + 2 * rank, 12 + 2 * rank] and torch.equal(x[:, 1:], grid()[:, 1:])

for dtype in torch.float8_e4m3fn, torch.int16, torch.uint16, torch.uint32:
    dist.all_to_all_single(x := own(0, 0).to(dtype), own(1, 2).to(dtype))
    assert x.float().tolist() == [1 + rank, 11 + rank]
dist.all_reduce(x := own(3).short() * 1000)
assert x.tolist() == [16000]
with pytest.raises(RuntimeError, match="cannot reduce"):
    dist.all_reduce(own(1).to(torch.float8_e4m3fn))

(result,) = dist.all_reduce(x := own(1), async_op=True).get_future().wait()
assert result is x and x.tolist() == [12]
(result,) = dist.broadcast((x := grid())[:, 0], 0, async_op=True).get_future().wait()
assert result.is_npu and result.tolist() == x[:, 0].tolist() == [0, 4]


def column_sums(weight):
    ones = torch.ones(1, 40, dtype=torch.int8).npu()
    return torch_npu.npu_quant_matmul(ones, weight, torch.ones(1).npu(), output_dtype=torch.int32)


# An NZ weight that is used while it is on its way. The sender's is ND.
sent = torch.arange(40 * 70).view(40, 70).to(torch.int8).npu()
weight = torch_npu.npu_format_cast(torch.ones_like(sent), 29)
if rank == 0:
    dist.recv(own(0), 1, tag=1)
    dist.send(sent, 1)
else:
    pending = dist.irecv(weight, 0)
    assert column_sums(weight).unique().item() == 40
    dist.send(own(0), 0, tag=1)
    pending.wait()
dist.broadcast(weight, 1)
assert torch.equal(column_sums(weight)[0], sent.sum(0).int()) and torch.equal(weight, sent)
assert torch_npu.get_npu_format(weight) == 29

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

foothill.set_soc("a2")
refused = (torch.float64, dist.ReduceOp.SUM), (torch.bfloat16, dist.ReduceOp.PRODUCT)
for dtype, op in refused[: 2 if torch.__version__ >= "2.10" else 1]:
    with pytest.raises(RuntimeError, match=f"Unsupported data type {dtype} on Ascend910B1"):
        dist.all_reduce(torch.ones(2, dtype=dtype).npu(), op)
with pytest.raises(RuntimeError, match="view as uint8"):
    dist.all_to_all_single(*(torch.ones(2).to(torch.float8_e4m3fn).npu() for _ in range(2)))
dist.broadcast(x := torch.full((1,), rank, dtype=torch.float64).npu(), 1)
assert x.item() == 1

# A collective follows its stream, and whichever stream waits for it follows the collective.
foothill.set_check(True)
dense, strided = own(1, 2), grid()[:, ::2]
for tensor, start in (dense, dist.all_reduce), (strided, partial(dist.broadcast, src=1)):
    with torch.npu.stream(side := torch.npu.Stream()):
        tensor.mul_(2)
    with pytest.raises(RuntimeError, match=r"aten::mul_ on stream .* may not have run yet"):
        start(tensor)
    with torch.npu.stream(side):
        work = start(tensor, async_op=True)
    work.wait()
    assert tensor.flatten().tolist()[:2] == ([24, 28] if tensor is dense else [20, 24])
with warnings.catch_warnings():  # The other rank may have waited, and said so.
    warnings.simplefilter("error")
    pinned = torch.ones(2).bfloat16().pin_memory()
    dist.all_reduce(dense.copy_(pinned, non_blocking=True))
    pinned.zero_()
    assert dense.tolist() == [2, 2]
foothill.set_check(False)

if rank == 1:
    with pytest.raises(RuntimeError, match="ranks 0 and 1 have the same device physic id, 0"):
        dist.all_reduce(torch.ones(1, device="npu:0"))

dist.barrier()
dist.destroy_process_group()
print("agreed")
