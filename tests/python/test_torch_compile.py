import pytest
import torch

import foothill
from emulation import scales
from foothill import torch_npu
from samples import SAMPLES, WEIGHT, X, dual_level_operands


def test_every_operator_has_a_sample():
    operators = {name for name in torch_npu.__all__ if name.lstrip("_").startswith("npu_")}
    other_spellings = {"npu_format_cast_", "_npu_format_cast"}
    with_results = {name for name in operators - other_spellings if "workspace" not in name}
    assert {name for name, _, _ in SAMPLES} == with_results


@pytest.mark.parametrize(("name", "args", "kwargs"), SAMPLES, ids=[each[0] for each in SAMPLES])
def test_opcheck(name, args, kwargs):
    results = torch.library.opcheck(getattr(torch.ops.foothill, name).default, args, kwargs)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_whole_graph_compiles_and_keeps_its_tiles(backend, capfd):
    _, codes, _, w0, _, w1 = dual_level_operands(X)
    up = torch.nn.Parameter(torch_npu.npu_format_cast(WEIGHT, 29), requires_grad=False)
    scale = scales(16)

    def block(x):
        q, l0, l1 = torch_npu.npu_dynamic_dual_level_mx_quant(x)
        first = torch_npu.npu_dual_level_quant_matmul(q, codes, l0, w0, l1, w1)
        q, row_scale = torch_npu.npu_dynamic_quant(x)
        sums = torch_npu.npu_quant_matmul(q, up, scale, output_dtype=torch.int32)
        second = torch_npu.npu_dequant_swiglu_quant(
            sums, weight_scale=scale, activation_scale=row_scale, quant_mode=1
        )
        return first, *second, torch_npu.npu_dtype_cast(x, torch.float16)

    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend=backend)
    for rows in (6, 3):
        assert all(map(torch.equal, compiled(X[:rows]), block(X[:rows])))
    foothill.set_log(True)
    capfd.readouterr()
    compiled(X)
    matmuls = [line for line in capfd.readouterr().err.splitlines() if "Matmul" in line]
    assert [" NZ" in line for line in matmuls] == [True, True]


def test_tiling_inside_a_graph():
    def tile_and_pack(w):
        return torch_npu.npu_convert_weight_to_int4pack(torch_npu.npu_format_cast(w, 29))

    packed = torch.compile(tile_and_pack, fullgraph=True, backend="aot_eager")(WEIGHT.int())
    assert torch.equal(packed, tile_and_pack(WEIGHT.int()))
    ask = torch.compile(torch_npu.get_npu_format, backend="eager")
    assert (ask(packed), ask(packed.clone())) == (29, 2)


def inference(q, n):
    lengths = {"actual_seq_lengths": [n - 1, n], "actual_seq_lengths_kv": [2, n]}
    return torch_npu.npu_fused_infer_attention_score(q, q, q, input_layout="TND", **lengths)[0]


def training(q, n):
    lengths = {"actual_seq_qlen": [n - 1, n], "actual_seq_kvlen": [2, n]}
    return torch_npu.npu_fusion_attention(q, q, q, 1, "TND", **lengths)[0]


def grouped(q, n):
    weights = q[:16, 0].repeat(2, 1, 1)
    return torch_npu.npu_grouped_matmul([q[:, 0]], [weights], group_list=[2, n], split_item=2)[0]


@pytest.mark.parametrize("call", [inference, training, grouped])
def test_other_lengths_need_no_other_graph(call):
    q = X.view(36, 1, 16).clone().requires_grad_(call is training)
    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(q, 20)
    with torch.compiler.set_stance("fail_on_recompile"):
        for n in range(3, 36, 3):
            assert torch.equal(compiled(q, n), call(q, n))
