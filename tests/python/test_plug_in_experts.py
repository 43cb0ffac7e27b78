"""vllm-ascend's own operators for mixtures, where they differ from torch_npu's."""

import pytest
import torch

import foothill
import sheet
from foothill.vllm_ascend.operators import experts


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"swiglu_mode": 1},
        {"swiglu_mode": 1, "clamp_limit": 2.0, "glu_alpha": 1.5, "glu_bias": 1},
    ],
)
def test_the_swiglu_of_shared_experts(options):
    foothill.set_soc("a2")
    torch.manual_seed(0)
    x = torch.randint(-900, 900, (5, 128), dtype=torch.int32)
    columns, rows = torch.rand(128) / 50, torch.rand(5) + 0.5
    codes, scales = experts.npu_dequant_swiglu_quant(
        x, weight_scale=columns, activation_scale=rows, activate_left=True, quant_mode=1, **options
    )
    gate, up = (x.double() * columns * rows[:, None]).chunk(2, 1)
    limit = options.get("clamp_limit", torch.inf)
    gate, up = gate.clamp(max=limit), up.clamp(-limit, limit) + options.get("glu_bias", 0)
    expected = gate * (options.get("glu_alpha", 1) * gate).sigmoid() * up
    assert torch.allclose(scales.double(), expected.abs().amax(1) / 127, rtol=1e-5)
    assert (codes - expected / scales[:, None]).abs().max() < 0.501


def test_a_limit_in_the_grouped_swiglu_is_not_ignored():
    with pytest.raises(Exception, match=r"swiglu_limit is 7.*not implemented"):
        experts.grouped_matmul_swiglu_quant_weight_nz(*[torch.empty(0)] * 5, swiglu_limit=7.0)


@pytest.mark.parametrize("limit", [0.0, 1.5])
def test_the_swiglu_that_gives_mx_codes(limit):
    torch.manual_seed(0)
    x = 3 * torch.randn(5, 256).bfloat16()
    options = {"topk_weight": None, "group_index": None, "quant_mode": 2, "clamp_value": limit}
    codes, scales, _ = experts.npu_swiglu_group_quant(x, dst_type=torch.float8_e4m3fn, **options)
    gate, up = x.double().chunk(2, 1)
    if limit:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    powers = 2.0 ** (scales.view(torch.uint8).flatten(1).double() - 127)
    expected = sheet.mxfp8((gate * gate.sigmoid() * up).bfloat16())
    assert torch.equal(codes.double() * powers.repeat_interleave(32, 1), expected)
