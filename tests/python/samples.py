"""A call of every torch_npu operator, on host tensors."""

import copy
import os
import re
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode

from emulation import integers, rough, scales
from foothill import torch_npu

ROOT = Path(os.environ.get("FOOTHILL_ROOT") or Path(__file__).parents[2])
X = rough(6, 96, dtype=torch.bfloat16)
CODES, WEIGHT = integers(-9, 9, 6, 96), integers(-8, 7, 96, 16, seed=1)
HEADS, PAGES = rough(1, 2, 16).half(), rough(2, 16, 2, 16).half()
ONE = torch.ones(1, dtype=torch.int32)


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
    ("npu_weight_quant_batchmatmul", (X, WEIGHT, X[0, :16]), {}),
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
    ("_npu_reshape_and_cache", (HEADS, HEADS + 1, PAGES + 1, PAGES + 2, ONE), {}),
    ("_npu_paged_attention", (HEADS, PAGES, PAGES + 1, 2, 2, 1.0, ONE[None], ONE, HEADS + 1), {}),
    (
        "_npu_flash_attention",
        (*(HEADS + i for i in range(3)), HEADS[0], ONE, 1.0, 2, 2, HEADS + 3),
        {},
    ),
    ("_npu_flash_attention_unpad", (*(HEADS + i for i in range(3)), ONE, 1.0, 2, 2, HEADS + 3), {}),
    ("_npu_rotary_embedding", (ONE, HEADS + 1, HEADS + 2, 16, HEADS[0], True), {}),
    ("_npu_matmul_add_fp32", (X, X[:, :5] + 1, torch.ones(96, 5)), {}),
    ("npu_top_k_top_p", (X[:1],), {"k": ONE + 4}),
]


class Sampler(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "namespace", None) in ("foothill", "npu", "atb"):
            SAMPLES.append((func.overloadpacket.__name__, *copy.deepcopy((args, kwargs or {}))))
        return func(*args, **kwargs or {})


# The example on an operator's page is a sample too, so a new operator need not be listed here.
for page in sorted((ROOT / "docs/operators").glob("*.md")):
    with Sampler():
        exec("\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)), {})
