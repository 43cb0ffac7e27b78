"""What a chip refuses in torch's own operators. test_device.py runs it under --foothill=a2."""

import os

import pytest
import torch
import torch_npu

import foothill
from foothill.torch_npu._device.type_rules import RULES

FP8 = torch.float8_e4m3fn


def on_device(dtype, *shape):
    return torch.ones(shape or (16, 16)).to(dtype).npu()


def floats():
    return on_device(torch.float32)


def scaled_mm(x):
    one = torch.ones(()).npu()
    return torch._scaled_mm(x, x.t(), one, one, out_dtype=torch.float32)


# A call on a tensor of the type that breaks each rule, in the table's order.
CALLS = [
    lambda x: x @ x,
    lambda x: torch.nn.functional.linear(x, x, x[0]),
    scaled_mm,
    lambda x: x.repeat_interleave(2, dim=1),
    lambda x: x[torch.tensor([1])],
    torch.abs,
    lambda x: torch.cat([x, x]),
    torch.zeros_like,
    torch.zeros_like,
    lambda x: floats().to(x.dtype),
    lambda x: x.float(),
    lambda x: x.normal_(),
    lambda x: torch.logaddexp2(x, x),
    lambda x: -x,
    lambda x: x.cumprod(0),
    lambda x: floats().addcmul_(x, floats()),
    lambda x: floats().addcmul_(floats(), x),
    lambda x: x.masked_fill(x > 0, 3),
    lambda x: torch.nn.functional.interpolate(x[None, None], scale_factor=2, mode="bilinear"),
    lambda x: x.argsort(stable=True),
]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize(("rule", "call"), list(zip(RULES, CALLS, strict=True)))
def test_a_type_fails_only_on_the_chips_that_lack_it(rule, call):
    for dtype in rule.types:
        x, name = on_device(dtype), str(dtype).removeprefix("torch.")
        for soc in "a2", "a3", "950", None:
            foothill.set_soc(soc)
            if "950" in rule.chips or soc in ("a2", "a3"):
                with pytest.raises(RuntimeError, match=f"{rule.argument} is {name}, .*{rule.fix}"):
                    call(x)
            elif dtype == rule.types[0]:
                assert call(x).is_npu


def test_float64_and_fp8_can_be_made_and_moved():
    foothill.set_soc("a2")
    x = torch.arange(3, dtype=torch.float64, device="npu")
    assert torch.outer(x, x).cos().dtype == x.cpu().npu().double().dtype == torch.float64
    assert x.sort(descending=True).values.tolist() == [2, 1, 0]
    assert on_device(FP8).clone().cpu().float().sum() == 256


def test_a_cast_to_float64_gives_float32():
    x = torch.ones(2, dtype=torch.float16, device="npu", requires_grad=True)
    with pytest.warns(UserWarning, match="do not support double"):
        y = x.double()
    y.sum().backward()
    assert y.dtype == torch.float32 and x.grad.tolist() == [1, 1]
    assert x.to("cpu", torch.float64).dtype == torch.float64
    wide = torch.ones(1, dtype=torch.float64, device="npu", requires_grad=True)
    wide.float().backward()
    assert wide.grad.dtype == torch.float64


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_keeps_the_host_and_loses_the_device():
    x = torch.ones(2).npu()
    if (child := os.fork()) == 0:
        status = 1
        try:
            torch.manual_seed(0)
            for use in torch.ones(2).npu, x.neg:
                with pytest.raises(RuntimeError, match="forked subprocess"):
                    use()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0 and x.sum() == 2


def test_an_exempt_call_leaves_no_plan_for_others():
    foothill.set_soc(None)
    x = torch.ones(1, 16384).half().npu()
    for _ in range(2):
        with foothill.without_chip_rules():
            assert torch_npu.npu_swiglu_quant(x, quant_mode=1)[0].shape == (1, 8192)
        with pytest.raises(RuntimeError, match=r"at most 8192\. So no chip takes this call"):
            torch_npu.npu_swiglu_quant(x, quant_mode=1)
