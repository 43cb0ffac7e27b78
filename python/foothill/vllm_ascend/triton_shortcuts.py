"""The two Triton kernels that run for every token in every layer, in torch's operators.

The interpreter takes milliseconds for each token, and a server starts by running thousands. A
shortcut is taken only for the very source that releases.toml names, so an edited kernel is
interpreted. Each takes the kernel's arguments by name, and returns False to decline.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from foothill.torch_npu.ops.attention.rotary import rotated_by_pairs


def _rows(tensor: Tensor, count: int, pitch: int, *shape: int) -> Tensor:
    """As a kernel reads them, from the tensor's first element."""
    rows = tensor.as_strided((count, torch.Size(shape).numel()), (pitch, 1))
    return torch.unflatten(rows, 1, shape)


def _rope(given: dict[str, Any]) -> bool:
    count, width = given["num_tokens"], given["rope_dim"]
    if given["USE_COS_SIN"]:
        if width != given["pad_rope_dim"]:
            return False  # The releases read different sines.
        cache, pitch = given["cos_sin_ptr"], given["cos_sin_row_stride"]
        positions = given["pos_ptr"].as_strided((count,), (1,))
        cos, sin = _rows(cache, len(cache), pitch, 1, width)[positions].chunk(2, 2)
    else:
        cos, sin = (
            _rows(given[f"{name}_ptr"], count, given[f"{name}_row_stride"], 1, width // 2)
            for name in ("cos", "sin")
        )
    mode = "half" if given["IS_NEOX_STYLE"] else "interleave"
    for name in "qk":
        shape = given[f"n_{name}h"], given["hd"]
        x = _rows(given[f"{name}_ptr"], count, given[f"{name}_row_stride"], *shape)
        x.copy_(rotated_by_pairs(x, cos, sin, mode))
    return True


def _split_norm_and_rope(given: dict[str, Any]) -> bool:
    joined, cache = given["input_gm_ptr"], given["cos_sin_cache_gm_ptr"]
    if {joined.dtype, cache.dtype} != {torch.bfloat16}:
        return False
    count, size, width = given["batch_size"], given["HEAD_DIM"], given["ROPE_DIM"]
    positions = given["positions_gm_ptr"].as_strided((count,), (1,))
    cos, sin = _rows(cache, len(cache), width, 1, width)[positions].chunk(2, 2)
    heads = given["q_head_num"], given["kv_head_num"], given["kv_head_num"]
    parts = _rows(joined, count, given["total_hidden_size"], sum(heads), size).split(heads, 1)
    for name, x in zip("qkv", parts, strict=True):
        if name != "v":
            wide = x.float()
            wide = wide * (wide.square().mean(2, True) + given["eps"]).rsqrt()
            wide = wide * given[f"{name}_weight_ptr"]
            wide = wide + given[f"{name}_bias_ptr"] if given["BIAS"] else wide
            x = rotated_by_pairs(wide.bfloat16(), cos, sin, "half")
        _rows(given[f"{name}_gm_ptr"], count, x.shape[1] * size, *x.shape[1:]).copy_(x)
    return True


SHORTCUTS: dict[str, Callable[[dict[str, Any]], bool]] = {
    "_triton_rope": _rope,
    "split_qkv_rmsnorm_rope_kernel": _split_norm_and_rope,
}
