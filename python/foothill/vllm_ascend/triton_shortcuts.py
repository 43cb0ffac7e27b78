"""The Triton kernels that cost a server most, each as one library call or a few of torch's.

The interpreter takes milliseconds for each token, and a server starts by running thousands. A
shortcut is taken only for the very source that releases.toml names, so an edited kernel is
interpreted. Each takes the kernel's arguments by name, and `grid`, and returns False to decline.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from foothill._calls.view import Shape, Type, View
from foothill.torch_npu._backends import backend_for
from foothill.torch_npu._device import capture
from foothill.torch_npu._dispatch.operands import require


def _reader(given: dict[str, Any], model: Tensor) -> Callable[[str, Shape, Shape], View]:
    """Views tensors as a kernel reads them: from the first element, by the kernel's own strides."""
    backend = backend_for(model)

    def read(name: str, shape: Shape, strides: Shape) -> View:
        tensor: Tensor = given[name]
        view = backend.view(name, tensor)
        room = tensor.untyped_storage().nbytes() // tensor.itemsize - tensor.storage_offset()
        last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        require(0 in shape or last < room, name, tensor.shape, f"have {last + 1} elements")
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


def _split_norm_and_rope(given: dict[str, Any]) -> bool:
    joined, cache = given["input_gm_ptr"], given["cos_sin_cache_gm_ptr"]
    if {joined.dtype, cache.dtype} != {torch.bfloat16}:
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


def _slot_mapping(given: dict[str, Any]) -> bool:
    """vLLM's own, which it launches in every step with a program for each request."""
    count, size, requests = given["num_tokens"], given["block_size"], given["grid"][0] - 1
    if given["TOTAL_CP_WORLD_SIZE"] != 1 or capture.state.tasks is not None:
        return False
    starts = given["query_start_loc_ptr"][: requests + 1].tolist()
    if starts != sorted(starts) or (starts[0], starts[-1]) != (0, count):
        return False
    positions, slots = given["positions_ptr"][:count], given["slot_mapping_ptr"]
    places = positions.div(size, rounding_mode="trunc")
    for request, (start, end) in enumerate(pairwise(starts[1:]), 1):
        places[start:end] += request * given["block_table_stride"]
    blocks = given["block_table_ptr"].view(-1).index_select(0, places)
    slots[:count] = positions.fmod(size).add_(blocks, alpha=size)
    slots[count : given["max_num_tokens"]] = given["PAD_ID"]
    return True


SHORTCUTS: dict[str, Callable[[dict[str, Any]], bool]] = {
    "_compute_slot_mapping_kernel": _slot_mapping,
    "_triton_rope": _rope,
    "split_qkv_rmsnorm_rope_kernel": _split_norm_and_rope,
}
