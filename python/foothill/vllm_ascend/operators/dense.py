"""Those that any model reaches."""

import torch
from torch import Tensor

from foothill.torch_npu.ops import norm
from foothill.vllm_ascend.operators._table import LIBRARY, custom, only_named

for _name in "bgmv_expand", "sgmv_expand":  # For LoRA adapters.
    only_named(_name)
for _name, _kind in ("device_print", "str"), ("device_print_tensor", "Tensor"):
    LIBRARY.define(f"{_name}({_kind} value) -> ()")
    LIBRARY.impl(_name, print, "CompositeExplicitAutograd")


@custom
def npu_add_rms_norm_bias(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None = None, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    y, rstd, total = norm.npu_add_rms_norm(x1, x2, gamma, epsilon)
    return y if beta is None else y + beta, rstd, total


@custom
def get_masked_input_and_mask(
    input: Tensor,
    org_vocab_start_index: int,
    org_vocab_end_index: int,
    num_org_vocab_padding: int,
    added_vocab_start_index: int,
    added_vocab_end_index: int,
) -> tuple[Tensor, Tensor]:
    """Each token's row in this rank's part of the embedding, and which tokens it does not have."""
    is_original = (input >= org_vocab_start_index) & (input < org_vocab_end_index)
    is_added = (input >= added_vocab_start_index) & (input < added_vocab_end_index)
    first_added = org_vocab_end_index - org_vocab_start_index + num_org_vocab_padding
    added_row = torch.where(is_added, input - added_vocab_start_index + first_added, 0)
    rows = torch.where(is_original, input - org_vocab_start_index, added_row)
    return rows, ~(is_original | is_added)
