"""Would a chip load this checkpoint?

Each layer's calls, as a serving framework makes them, go through the library's first phase. The
chips' rules stay there; this file knows only how frameworks split and call.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from foothill import _calls
from foothill._backend import Backend
from foothill._calls import BLOCK, LEVEL0_BLOCK
from foothill._error import FoothillError
from foothill._view import Type, View, ceil_div
from foothill.checkpoint.layer import StoredLayer
from foothill.checkpoint.schemes import DUAL_LEVEL, W4A16, W8A8

_SPLIT_ALONG_N = re.compile(
    r"(^|\.)((q|k|v|qkv|gate|up|gate_up)_proj|to_[qkv]|c_attn|c_fc|fc1|w[13])$"
)
_SPLIT_ALONG_K = re.compile(r"(^|\.)((o|out|down|c)_proj|to_out(\.0)?|fc2|w2)$")
_EXPERT_GATE = re.compile(r"(experts\.\d+|shared_experts?)\.(gate_proj|w1)$")
_TOKENS = 16
_LARGEST_TP = 16

_FIRST_PHASE = Backend()
_described = View.described


@dataclass(frozen=True)
class Problem:
    message: str
    fix: str
    status: int | None = None
    """None if the framework would fail before it calls the chip."""


def problems_of(layer: StoredLayer, tp: int, dtype: Type) -> Iterator[Problem]:
    """Under the chip profile in force, for activations of `dtype`."""
    flaw = _flaw_in_split(layer, tp)
    if flaw is not None:
        sizes = [size for size in range(1, _LARGEST_TP + 1) if not _flaw_in_split(layer, size)]
        fix = f"use a tensor-parallel size of {_listed(sizes)}"
        yield Problem(flaw, f"{fix}, or {_skip_advice(layer)}")
    refusal = _refusal_of(layer, 1 if flaw else tp, dtype)
    if refusal is not None:
        yield Problem(refusal.message, _advice(layer, tp, dtype, refusal), refusal.status)


def _flaw_in_split(layer: StoredLayer, tp: int) -> str | None:
    along_k = bool(_SPLIT_ALONG_K.search(layer.name))
    if tp == 1 or not (along_k or _SPLIT_ALONG_N.search(layer.name)):
        return None
    axis, size = ("K", layer.k) if along_k else ("N", layer.n)
    if size % tp != 0:
        return f"{axis} is {size}, which {tp} ranks cannot share equally"
    group = {DUAL_LEVEL: LEVEL0_BLOCK, W4A16: layer.group_size or 8, W8A8: 1}[layer.scheme]
    if along_k and size // tp % group != 0:
        return (
            f"K is {size}, so each of {tp} ranks gets {size // tp}, which cuts a group of {group}"
        )
    return None


def _refusal_of(layer: StoredLayer, tp: int, dtype: Type) -> FoothillError | None:
    n = layer.n // (tp if _SPLIT_ALONG_N.search(layer.name) else 1)
    k = layer.k // (tp if _SPLIT_ALONG_K.search(layer.name) else 1)
    serve = {DUAL_LEVEL: _serve_dual_level, W4A16: _serve_w4a16, W8A8: _serve_w8a8}[layer.scheme]
    try:
        serve(layer, _described((_TOKENS, k), dtype), n, k)
    except FoothillError as error:
        return error
    return None


def _optional(layer: StoredLayer, part: str, size: int, type: Type) -> View | None:
    return _described((size,), type) if part in layer.parts else None


def _serve_dual_level(layer: StoredLayer, x: View, n: int, k: int) -> None:
    codes = _calls.dual_level_quant(_FIRST_PHASE, x, _optional(layer, "mul_scale", k, x.type))
    if layer.weight.dtype == "F8_E4M3":
        _calls.cast(_FIRST_PHASE, _described((n, k), Type.float8_e4m3fn), Type.float4_e2m1fn)
    # Loaders halve the number of stored blocks to get pairs.
    blocks = layer.parts["weight_scale"].nbytes // layer.n * k // layer.k
    weight = (
        _calls.to_tiles(_FIRST_PHASE, _described((n, k // 2), Type.int8), 32),
        _described((ceil_div(k, LEVEL0_BLOCK), n), Type.float32),
        _described((n, blocks // 2, 2), Type.float8_e8m0fnu),
    )
    bias = _optional(layer, "bias", n, Type.float32)
    _calls.dual_level_matmul(_FIRST_PHASE, codes, weight, bias, x.type)


def _serve_w4a16(layer: StoredLayer, x: View, n: int, k: int) -> None:
    weight = _calls.int4_pack(_FIRST_PHASE, _described((k, n), Type.int32))
    scale = _described((ceil_div(k, layer.group_size or k), n), x.type)
    bias = _optional(layer, "bias", n, Type.float16 if x.type == Type.float16 else Type.float32)
    _calls.weight_quant_matmul(
        _FIRST_PHASE, x, weight, scale, scale, bias=bias, group_size=layer.group_size
    )


def _serve_w8a8(layer: StoredLayer, x: View, n: int, k: int) -> None:
    smoothing = _optional(layer, "mul_scale", k, x.type)
    codes, row_scale, _ = _calls.dynamic_quant(_FIRST_PHASE, x, Type.int8, smoothing)
    fused = bool(_EXPERT_GATE.search(layer.name))
    columns = 2 * n if fused else n
    weight = _calls.to_tiles(_FIRST_PHASE, _described((k, columns), Type.int8), 32)
    scale = _described((columns,), x.type)
    if not fused:
        bias = _optional(layer, "bias", n, Type.float32)
        _calls.quant_matmul(_FIRST_PHASE, codes, weight, row_scale, scale, x.type, bias)
        return
    sums = _calls.quant_matmul(_FIRST_PHASE, codes, weight, None, scale, Type.int32)
    scales, counts = _described((1, columns), Type.float32), _described((1,), Type.int64)
    _calls.dequant_swiglu_quant(
        _FIRST_PHASE, sums, _calls.Glu(), scales, row_scale, group_index=counts
    )


def _advice(layer: StoredLayer, tp: int, dtype: Type, refusal: FoothillError) -> str:
    """Tries other settings on the library, rather than reason about its rules."""
    if "does not have this operator" in refusal.message:
        return f"quantize with --scheme {W8A8} or {W4A16}, or serve on a chip that has it"
    if dtype != Type.bfloat16 and _refusal_of(layer, tp, Type.bfloat16) is None:
        return "serve the model in bfloat16"
    ways = []
    sizes = [
        size
        for size in range(1, _LARGEST_TP + 1)
        if not _flaw_in_split(layer, size) and _refusal_of(layer, size, dtype) is None
    ]
    if sizes:
        ways.append(f"use a tensor-parallel size of {_listed(sizes)}")
    if "x2Level1Scale" in refusal.message and ceil_div(layer.k, BLOCK) % 2 != 0:
        ways.append("have the loader pad weight_scale to an even number of blocks")
    if "antiquantGroupSize" in refusal.message:
        ways.append("quantize with a --group-size that the message allows")
    return ", or ".join([*ways, _skip_advice(layer)])


def _skip_advice(layer: StoredLayer) -> str:
    return f"keep it in float with --skip {layer.name.removesuffix('.0').rpartition('.')[2]}"


def _listed(sizes: list[int]) -> str:
    *others, last = map(str, sizes)
    return f"{', '.join(others)} or {last}" if others else last
