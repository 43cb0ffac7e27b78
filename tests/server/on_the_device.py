"""Triton on the device. test_triton.py runs this under --foothill."""

import importlib

import pytest
import torch
import triton
import triton.language as tl

importlib.import_module("vllm_ascend.ops")
from vllm_ascend.ops.triton.linearnorm.split_qkv_rmsnorm_rope import (  # noqa: E402
    split_qkv_rmsnorm_rope_impl,
)
from vllm_ascend.ops.triton.linearnorm.split_qkv_rmsnorm_rope_simt import (  # noqa: E402
    split_qkv_rmsnorm_rope_simt_impl,
)
from vllm_ascend.ops.triton.rope import rope_forward_triton, rope_forward_triton_siso  # noqa: E402
from vllm_ascend.ops.triton.triton_utils import init_device_properties_triton  # noqa: E402

from foothill.vllm_ascend.installing import installed_version  # noqa: E402
from foothill.vllm_ascend.triton_shortcuts import SHORTCUTS  # noqa: E402

init_device_properties_triton()


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).bfloat16().npu()


@pytest.fixture
def both_ways(monkeypatch):
    """The results of a shortcut, which must be taken, and of the interpreter."""

    def run(name, work):
        taken, shortcut = [], SHORTCUTS[name]
        monkeypatch.setitem(SHORTCUTS, name, lambda given: not taken.append(shortcut(given)))
        quick = work()
        assert taken == [True]
        monkeypatch.setitem(SHORTCUTS, name, lambda given: False)
        return quick, work()

    return run


@pytest.mark.parametrize("is_neox_style", [True, False])
@pytest.mark.parametrize("width", [32, 64])
@pytest.mark.parametrize("has_cache", [True, False])
def test_the_rotary_shortcut_equals_its_kernel(is_neox_style, width, has_cache, both_ways):
    cache, positions = random(40, width), torch.tensor([3, 0, 39, 7, 7]).npu()
    cos, sin = cache[positions].chunk(2, 1)
    angles = {"cos_sin_cache": cache, "positions": positions} if has_cache else {}
    angles = angles or {"cos": cos.contiguous(), "sin": sin.contiguous()}

    def work():
        q, k = random(5, 9, 64, seed=1), random(5, 3, 64, seed=2)
        return rope_forward_triton(q, k, **angles, rope_dim=width, is_neox_style=is_neox_style)

    assert all(map(torch.equal, *both_ways("_triton_rope", work)))

    def alone():
        x = random(5, 3, 64, seed=1)
        return rope_forward_triton_siso(x, **angles, rope_dim=width, is_neox_style=is_neox_style)

    assert torch.equal(*both_ways("_triton_rope_siso", alone))


@pytest.mark.parametrize("width", [64, 128])
@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize(
    ("kernel", "function"),
    [
        ("split_qkv_rmsnorm_rope_kernel", split_qkv_rmsnorm_rope_impl),
        ("precompute_rope_cos_sin_kernel", split_qkv_rmsnorm_rope_simt_impl),
        ("split_qkv_rmsnorm_rope_simt_kernel", split_qkv_rmsnorm_rope_simt_impl),
    ],
)
def test_the_fused_shortcut_equals_its_kernel(kernel, function, width, has_bias, both_ways):
    biases = [random(128, seed=seed) for seed in (4, 5)] if has_bias else []
    operands = random(7, 9 * 128), random(40, width, seed=1).tanh(), torch.arange(7).npu() * 5
    operands += random(128, seed=2), random(128, seed=3), 5 * 128, 2 * 128, 128, 1e-6, *biases
    results = both_ways(kernel, lambda: function(*operands))
    # The first kernel rounds each product of the rotation to BFLOAT16, and the last not the norm.
    torch.testing.assert_close(*results, atol=0.04, rtol=0.02)


@pytest.mark.skipif(installed_version("vllm") != "0.23.0", reason="only it has this kernel")
@pytest.mark.parametrize("lengths", [[1], [1, 1, 1], [300, 0, 1, 1100]])
def test_the_slot_shortcut_equals_its_kernel(lengths, both_ways):
    from vllm.v1.worker.block_table import _compute_slot_mapping_kernel as kernel

    generator, count = torch.Generator().manual_seed(0), sum(lengths)
    starts = torch.tensor([0, *lengths, 9]).cumsum(0).int().npu()
    positions = torch.randint(2000, (count,), generator=generator).npu()
    table = torch.randint(1 << 26, (5, 17), generator=generator).int().npu()
    options = {"TOTAL_CP_WORLD_SIZE": 1, "TOTAL_CP_RANK": 0, "CP_KV_CACHE_INTERLEAVE_SIZE": 1}

    def work():
        slots = torch.full((2050,), 7).npu()
        operands = count, 2048, starts, positions, table, 17, 128, slots
        kernel[(len(lengths) + 1,)](*operands, **options, PAD_ID=-1, BLOCK_SIZE=1024)
        return slots

    assert torch.equal(*both_ways("_compute_slot_mapping_kernel", work))


@pytest.mark.skipif(installed_version("vllm") == "0.23.0", reason="its kernel is the one above")
def test_the_slots_of_groups_equal_their_kernel_s(both_ways):
    def ints(values, dtype=torch.int32):
        return torch.tensor(values, dtype=dtype).npu()

    starts = ints([0, 3, 3, 4, 9])
    positions = ints([14, 15, 16, 40, 30, 31, 32, 33, 34], torch.int64)
    tables = [torch.randperm(5 * width).view(5, width).int().npu() for width in (3, 6, 1)]

    def groups():
        from vllm_ascend.ops.triton.block_table import compute_slot_mappings

        out, addresses = ints([[77] * 14] * 3), ints([x.data_ptr() for x in tables], torch.uint64)
        compute_slot_mappings._compute_slot_mappings_kernel[(3, 5)](
            *(12, ints([4, 0, -1, 2]), starts, positions, addresses, ints([3, 6, 1], torch.int64)),
            *(ints([16, 8, 4]), out, 14, 0, 1, 1, -1, 8, 4, ints([1, 1, 1], torch.bool)),
            *(ints([1, 1, 0], torch.bool), True),
        )
        return out

    assert torch.equal(*both_ways("_compute_slot_mappings_kernel", groups))


@triton.jit
def _arithmetic(x, y, sums, count, size: tl.constexpr):
    places = tl.arange(0, size)
    values = tl.load(x + places, (places < count) & (places >= 0), 0)
    tl.store(y + places, values * values + values, places < count)
    tl.store(sums, tl.sum(values.to(tl.float32)))


def test_bfloat16_and_blocks_of_any_size_also_in_a_graph():
    x, y, sums = random(300), torch.zeros(300, dtype=torch.bfloat16).npu(), torch.zeros(1).npu()
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        _arithmetic[(1,)](x, y, sums, 290, 300)
    assert not y.any()
    graph.replay()
    assert torch.equal(y[:290], (x * x + x)[:290]) and not y[290:].any()
    torch.testing.assert_close(sums[0], x[:290].float().sum())
    with pytest.raises(RuntimeError, match="is on cpu"):
        _arithmetic[(1,)](x.cpu(), y, sums, 290, 300)
