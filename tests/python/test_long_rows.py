"""Rows that are cut into pieces, and outputs large enough to be written past the cache."""

import pytest
import torch

from emulation import integers, rough
from foothill import torch_npu

BF16 = torch.bfloat16


@pytest.mark.parametrize(("dtype", "highest"), [(torch.qint8, 127), (torch.quint4x2, 7)])
def test_static_scales_follow_a_long_row(dtype, highest):
    x, scale, offset = rough(3, 1096), 2.0 ** integers(0, 3, 1096), integers(-3, 3, 1096).float()
    codes = torch_npu.npu_quantize(x, scale, offset, dtype, -1, False)
    restored = torch_npu.npu_anti_quant(codes, 1 / scale, offset=-offset, dst_dtype=BF16)
    expected = (x * scale + offset).round().clamp(-highest - 1, highest)
    assert torch.equal(restored.float(), (expected - offset) / scale)


@pytest.fixture(scope="module", params=[2050, 2048], ids=["inside cache lines", "aligned"])
def x(request):
    return rough(8200, request.param, dtype=BF16)


def table(x):
    return torch.linspace(0.5, 9, x.shape[1]).to(BF16)


def sort(x, quant_mode):
    """The rows in the order of the slots."""
    experts = (x[:, :2] > 0).int() + torch.tensor([0, 2], dtype=torch.int32)
    rows, index, _, _ = torch_npu.npu_moe_init_routing_v2(
        x, experts, expert_num=4, expert_tokens_num_flag=True, quant_mode=quant_mode
    )
    return rows.view(torch.uint8)[index]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch_npu.npu_dynamic_quant(x)[0],
        lambda x: torch.cat(torch_npu.npu_add_rms_norm(x, x, x.new_ones(x.shape[1]))[::2], 1),
        lambda x: torch_npu.npu_swiglu(x),
        lambda x: torch_npu.npu_quantize(x, table(x), table(x), torch.qint8, -1, False),
        lambda x: torch_npu.npu_anti_quant(x.to(torch.int8), table(x), dst_dtype=BF16),
        lambda x: torch_npu.npu_add_rms_norm_quant(x, x, table(x), table(x), table(x))[0],
        lambda x: sort(x, -1),
        lambda x: sort(x, 1),
        lambda x: sort(x, 3),
    ],
)
def test_a_large_output_equals_its_parts(call, x):
    assert torch.equal(call(x), torch.cat([call(part) for part in x.split(1000)]))
