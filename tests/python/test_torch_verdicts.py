"""Calls that a chip takes, and calls that it does not, through torch_npu."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

import foothill
from emulation import error_of, integers, rough
from foothill import FoothillError, torch_npu
from foothill.torch_npu import Format

X = rough(16, 64, dtype=torch.float16)


def unpacked(words):
    nibbles = words[..., None] >> torch.arange(0, 32, 4) & 15
    return ((nibbles ^ 8) - 8).flatten(-2).double()


@pytest.mark.parametrize("soc", [None, "a2"])
@pytest.mark.parametrize("along_k", [True, False])
def test_int4_times_int4(along_k, soc):
    foothill.set_soc(soc)
    weight, scale = integers(-8, 7, 64, 40).int(), rough(40).abs()
    pack = torch_npu.npu_convert_weight_to_int4pack
    words = pack(weight.T.contiguous()).T if along_k else pack(weight)
    codes, row_scale = torch_npu.npu_dynamic_quant(X, dst_type=torch.quint4x2)

    def multiply(codes, words, scale, row_scale):
        return torch_npu.npu_quant_matmul(
            codes, words, scale, pertoken_scale=row_scale, output_dtype=torch.float16
        )

    operands = codes, words, scale, row_scale
    exact = unpacked(codes) @ weight.double() * scale * row_scale[:, None]
    assert error_of(multiply(*operands), exact) < 1e-3
    with FakeTensorMode() as mode:
        assert multiply(*map(mode.from_tensor, operands)).shape == (16, 40)


@pytest.mark.parametrize("soc", ["a2", "a3"])
@pytest.mark.parametrize(
    "call",
    [
        lambda: torch_npu.npu_dynamic_quant(X, dst_type=torch.float8_e4m3fn),
        lambda: torch_npu.npu_dynamic_quant(X, dst_type=torch_npu.hifloat8),
        lambda: torch_npu.npu_dynamic_mx_quant(X, dst_type=torch.float8_e5m2),
        lambda: torch_npu.npu_dtype_cast(X, torch.float8_e4m3fn),
        lambda: torch_npu.npu_format_cast(X.to(torch.float8_e4m3fn), 29),
        lambda: torch_npu.npu_weight_quant_batchmatmul(X, X.T.to(torch.float8_e4m3fn), X[0, :1]),
        lambda: foothill.cast(X.numpy(), "hifloat8"),
    ],
)
def test_only_the_950_has_8_bit_floats(call, soc):
    foothill.set_soc("950")
    call()
    foothill.set_soc(soc)
    with pytest.raises(FoothillError, match=f"{foothill.get_soc()}.*161002"):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch_npu.npu_dynamic_quant(X, quant_mode="pertensor"),
        lambda: torch_npu.npu_format_cast(X, Format.HWCN),
        lambda: torch_npu.npu_grouped_matmul([X], [X.T], group_type=-1, act_type=5),
    ],
)
def test_what_foothill_lacks_is_not_implemented(call):
    with pytest.raises(NotImplementedError, match="not implemented in Foothill") as caught:
        call()
    assert isinstance(caught.value, FoothillError) and caught.value.status == 561003


def test_tiling_against_the_config_warns(monkeypatch):
    monkeypatch.setattr(torch_npu.npu.config, "allow_internal_format", False)
    with pytest.warns(UserWarning, match="older toolkits leave it ND"):
        assert torch_npu.get_npu_format(torch_npu.npu_format_cast(X, 29)) == Format.FRACTAL_NZ


def test_swapped_scales_are_pointed_out():
    codes, level0, level1 = torch_npu.npu_dynamic_dual_level_mx_quant(X)
    weight = torch_npu.npu_format_cast(codes, 29)
    with pytest.raises(FoothillError, match="look swapped"):
        torch_npu.npu_dual_level_quant_matmul(codes, weight, level0, level1, level0.T, level1)
