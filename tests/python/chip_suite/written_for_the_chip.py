"""A suite as its authors would write it for an NPU. test_install.py runs it under --foothill."""

import io
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch_npu
from torch_npu import npu_dynamic_quant


def test_ways_to_reach_the_device():
    assert torch.npu.is_available() and torch_npu.npu.device_count() == 1
    torch.npu.set_device("npu:0")
    device, x = torch.device("npu", torch.npu.current_device()), torch.arange(4.0)
    with torch.device("npu"):
        inside = torch.arange(4.0)
    file = io.BytesIO()
    torch.save(x, file)
    file.seek(0)
    for moved in (
        x.npu(),
        x.to("npu"),
        x.to("npu:0", torch.half),
        x.to(device=device),
        x.to(device="npu"),
        torch.arange(4.0, device="npu"),
        torch.tensor([0.0, 1, 2, 3], device="npu:0"),
        torch.load(file, map_location="npu:0"),
        inside,
    ):
        assert moved.is_npu and moved.device == device
        assert moved.cpu().tolist() == [0, 1, 2, 3]
    assert torch.nn.Linear(4, 2).npu().to("npu", torch.half)(x.half().npu()).shape == (2,)
    assert torch.randn(2, generator=torch.Generator(device), device="npu").is_npu
    with ThreadPoolExecutor() as pool:
        assert pool.submit(torch.ones, 2, device="npu").result().sum() == 2


def test_streams_seeds_and_memory():
    torch.npu.manual_seed_all(1)
    first = torch.randn(3, device="npu")
    torch.npu.manual_seed(1)
    start, end = (torch.npu.Event(enable_timing=True) for _ in range(2))
    side = torch.npu.Stream()
    with torch.npu.device(0), torch.npu.stream(side):
        assert torch.npu.current_stream() == side
        start.record()
        assert torch.equal(torch.randn(3, device="npu"), first)
        end.record()
    torch.npu.current_stream().wait_stream(side)
    torch.npu.synchronize()
    torch.npu.empty_cache()
    assert start.elapsed_time(end) > 0
    free, total = torch.npu.mem_get_info()
    assert 0 < free <= total == torch.npu.get_device_properties(0).total_memory


def test_operators():
    x = torch.tensor([[1.0, -3, 4, 0]], dtype=torch.half, device="npu")

    def quantize(x):
        return npu_dynamic_quant((x + torch.zeros(4, dtype=x.dtype, device="npu")).npu())

    for operator in (
        quantize,
        torch.ops.npu.npu_dynamic_quant,
        torch.compile(quantize, fullgraph=True, backend="aot_eager"),
    ):
        assert operator(x)[0].tolist() == [[32, -95, 127, 0]]
    weight = torch_npu.npu_format_cast(x, 29)
    assert torch_npu.get_npu_format(weight.npu().to("npu")) == torch_npu.Format.FRACTAL_NZ


def test_what_is_missing():
    with pytest.raises(AttributeError, match="Foothill does not implement"):
        torch_npu.npu_no_such(torch.ones(2), torch.ones(2))
    with mock.patch("torch_npu.npu_no_such", abs, create=True):
        assert torch_npu.npu_no_such(-1) == 1


def test_the_chip_is_an_a2():
    assert torch.npu.get_device_name() == "Ascend910B1"
    with pytest.raises(RuntimeError, match="does not have this operator"):
        torch_npu.npu_dynamic_dual_level_mx_quant(torch.ones(2, 64).half().npu())


def test_transformers_still_runs():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 8}
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=2)).to("npu")
    tokens = model.generate(torch.tensor([[1]]).npu(), min_new_tokens=2, max_new_tokens=2)
    assert tokens.shape == (1, 3)
