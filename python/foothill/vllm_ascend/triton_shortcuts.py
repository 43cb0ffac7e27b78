"""Triton's rotary embeddings, which run for every token in every layer, as library calls.

The interpreter takes milliseconds for each token, and a server starts by running thousands. A
shortcut is taken only for the very source that releases.toml names, so an edited kernel is
interpreted. Each takes the kernel's arguments and its `grid` by name, and returns False to decline.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from foothill._calls.view import Shape, Type, View
from foothill.torch_npu._backends import backend_for
from foothill.torch_npu._dispatch.operands import require
from foothill.vllm_ascend.triton_slots import map_slots, map_slots_of_groups, room_from


def _reader(given: dict[str, Any], model: Tensor) -> Callable[[str, Shape, Shape], View]:
    """Views tensors as a kernel reads them: from the first element, by the kernel's own strides."""
    backend = backend_for(model)

    def read(name: str, shape: Shape, strides: Shape) -> View:
        tensor: Tensor = given[name]
        view = backend.view(name, tensor)
        last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        require(
            0 in shape or last < room_from(tensor), name, tensor.shape, f"have {last + 1} elements"
        )
        return view._replace(shape=shape, strides=strides)

    return read


def _rope(given: dict[str, Any]) -> bool:
    count, width, query = given["num_tokens"], given["rope_dim"], given["q_ptr"]
    read = _reader(given, query)
    positions = sin = None
    if given["USE_COS_SIN"]:
        if width != given["pad_rope_dim"]:
            return False  # The releases read different sines.
        positions, shape = read("pos_ptr", (count,), (1,)), (len(given["cos_sin_ptr"]), width)
        table = read("cos_sin_ptr", shape, (given["cos_sin_row_stride"], 1))
    else:
        table, sin = (
            read(f"{name}_ptr", (count, width // 2), (given[f"{name}_row_stride"], 1))
            for name in ("cos", "sin")
        )
    q, k = (
        read(f"{x}_ptr", (count, given[f"n_{x}h"] * given["hd"]), (given[f"{x}_row_stride"], 1))
        for x in "qk"
    )
    if (
        k.type != q.type
        or table.type not in (q.type, Type.float32)
        or (sin or table).type != table.type
    ):
        return False
    options = given["hd"], bool(given["IS_NEOX_STYLE"])
    backend_for(query).call("foothillRopeInPlace", positions, q, k, table, sin, *options)
    return True


def _rope_of_one(given: dict[str, Any]) -> bool:
    """A query, and a key without heads."""
    both = {f"{x}_{part}": given[f"qk_{part}"] for x in "qk" for part in ("ptr", "row_stride")}
    return _rope(given | both | {"n_qh": given["n_h"], "n_kh": 0})


def _gather_angles(given: dict[str, Any]) -> bool:
    """The first of the 950's two kernels copies each token's row of the table."""
    positions, cache = given["positions_gm_ptr"], given["cos_sin_cache_gm_ptr"]
    if not (positions.is_contiguous() and positions.dim() == 1 and cache.is_contiguous()):
        return False
    given["out_cos_sin_gm_ptr"].copy_(cache.index_select(0, positions[: given["batch_size"]]))
    return True


def _split_norm_and_rope_by_token(given: dict[str, Any]) -> bool:
    """The second has a row of the table for each token."""
    table = given["cos_sin_precomputed_ptr"]
    positions = torch.arange(given["batch_size"], device=table.device)
    return _split_norm_and_rope(
        given | {"cos_sin_cache_gm_ptr": table, "positions_gm_ptr": positions}
    )


def _split_norm_and_rope(given: dict[str, Any]) -> bool:
    joined, cache = given["input_gm_ptr"], given["cos_sin_cache_gm_ptr"]
    table_dtype = torch.float32 if "cos_sin_precomputed_ptr" in given else torch.bfloat16
    if (joined.dtype, cache.dtype) != (torch.bfloat16, table_dtype):
        return False
    read, count, size = _reader(given, joined), given["batch_size"], given["HEAD_DIM"]

    def rows(name: str, length: int, width: int) -> View:
        return read(f"{name}_gm_ptr", (length, width), (width, 1))

    backend_for(joined).call(
        "foothillSplitRmsNormRope",
        rows("input", count, given["total_hidden_size"]),
        read("positions_gm_ptr", (count,), (1,)),
        rows("cos_sin_cache", len(cache), given["ROPE_DIM"]),
        *(read(f"{x}_weight_ptr", (size,), (1,)) for x in "qk"),
        *(read(f"{x}_bias_ptr", (size,), (1,)) if given["BIAS"] else None for x in "qk"),
        given["eps"],
        rows("q", count, given["q_head_num"] * size),
        *(rows(x, count, given["kv_head_num"] * size) for x in "kv"),
    )
    return True


SHORTCUTS: dict[str, Callable[[dict[str, Any]], bool]] = {
    "_triton_rope": _rope,
    "split_qkv_rmsnorm_rope_kernel": _split_norm_and_rope,
    "_triton_rope_siso": _rope_of_one,
    "precompute_rope_cos_sin_kernel": _gather_angles,
    "split_qkv_rmsnorm_rope_simt_kernel": _split_norm_and_rope_by_token,
    "_compute_slot_mapping_kernel": map_slots,
    "_compute_slot_mappings_kernel": map_slots_of_groups,
}
