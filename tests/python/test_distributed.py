"""Two gloo ranks share a column-parallel and a row-parallel layer."""

from datetime import timedelta

import torch
import torch.distributed as dist

from emulation import error_of, integers, rough, scales
from foothill import torch_npu

M, K, H, N = 5, 96, 256, 40


def block(rank, ranks):
    """W8A8 split along N, and then INT4 split along K: the hidden values and a partial sum."""
    x, row_scale = torch_npu.npu_dynamic_quant(rough(M, K, dtype=torch.bfloat16))
    up = torch_npu.npu_format_cast(integers(-128, 127, K, H).chunk(ranks, 1)[rank], 29)
    hidden = torch_npu.npu_quant_matmul(
        x, up, scales(H).chunk(ranks)[rank], pertoken_scale=row_scale, output_dtype=torch.float16
    )
    down = integers(-8, 7, H, N, dtype=torch.int32).chunk(ranks)[rank]
    scale = scales(H // 32, N, dtype=torch.float16).chunk(ranks)[rank]
    packed = torch_npu.npu_convert_weight_to_int4pack(down)
    y = torch_npu.npu_weight_quant_batchmatmul(hidden, packed, scale, antiquant_group_size=32)
    return hidden, y.float()


def run_rank(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(minutes=2), 2, rank)
    hidden, y = block(rank, 2)
    parts = [torch.empty_like(hidden) for _ in range(2)]
    dist.all_gather(parts, hidden)
    dist.all_reduce(y)
    torch.save((torch.cat(parts, 1), y), folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_two_ranks_agree_with_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)
    whole_hidden, whole_y = block(0, 1)
    for rank in range(2):
        hidden, y = torch.load(tmp_path / f"{rank}.pt")
        assert torch.equal(hidden, whole_hidden)
        assert error_of(y, whole_y) < 2**-10
