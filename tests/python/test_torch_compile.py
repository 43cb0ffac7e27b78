import copy
import re
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode

import foothill
from emulation import integers, rough, scales
from foothill import torch_npu

X = rough(6, 96, dtype=torch.bfloat16)
CODES, WEIGHT = integers(-9, 9, 6, 96), integers(-8, 7, 96, 16, seed=1)


def dual_level_operands(x):
    q, l0, l1 = torch_npu.npu_dynamic_dual_level_mx_quant(x)
    w, w0, w1 = torch_npu.npu_dynamic_dual_level_mx_quant(X[:5])
    return q, torch_npu.npu_format_cast(w, 29), l0, w0.T.contiguous(), l1, w1


SAMPLES = [
    ("npu_dequant_swiglu_quant", (X,), {"quant_mode": 1, "dst_type": 296}),
    (
        "npu_dequant_swiglu_quant",
        (X,),
        {"quant_scale": scales(1), "group_index": torch.tensor([4])},
    ),
    ("npu_convert_weight_to_int4pack", (WEIGHT.int(),), {}),
    ("npu_weight_quant_batchmatmul", (X.clone().requires_grad_(), WEIGHT, X[0, :16]), {}),
    ("npu_dual_level_quant_matmul", dual_level_operands(X), {"bias": scales(5)}),
    ("npu_dynamic_dual_level_mx_quant", (X,), {"smooth_scale": X[0]}),
    ("npu_dynamic_mx_quant", (X,), {"axis": 0}),
    ("npu_dynamic_quant", (X,), {"dst_type": 16}),
    ("npu_dynamic_quant_asymmetric", (X.T,), {}),
    ("npu_quant_matmul", (CODES, WEIGHT, scales(16)), {}),
    ("npu_swiglu", (X.clone().requires_grad_(),), {}),
    ("npu_dtype_cast", (X, 296), {}),
    ("npu_dtype_cast", (X.clone().requires_grad_(), 6), {}),
    ("npu_format_cast", (X.clone().requires_grad_(), 29), {}),
]


class Sampler(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "namespace", None) == "foothill":
            SAMPLES.append((func.overloadpacket.__name__, *copy.deepcopy((args, kwargs or {}))))
        return func(*args, **kwargs or {})


# The example on an operator's page is a sample too, so a new operator need not be listed here.
for page in sorted((Path(__file__).parents[2] / "docs/operators").glob("*.md")):
    with Sampler():
        exec("\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)), {})


def test_every_operator_has_a_sample():
    operators = {name for name in torch_npu.__all__ if name.startswith("npu_")}
    assert {name for name, _, _ in SAMPLES} == operators - {"npu_format_cast_"}  # It is no kernel.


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
    log = capfd.readouterr().err
    assert log.count(" NZ") == 2 and "FormatCast" not in log


def test_tiling_inside_a_graph():
    def tile_and_pack(w):
        return torch_npu.npu_convert_weight_to_int4pack(torch_npu.npu_format_cast(w, 29))

    packed = torch.compile(tile_and_pack, fullgraph=True, backend="aot_eager")(WEIGHT.int())
    assert torch.equal(packed, tile_and_pack(WEIGHT.int()))
    ask = torch.compile(torch_npu.get_npu_format, backend="eager")
    assert (ask(packed), ask(packed.clone())) == (29, 2)
