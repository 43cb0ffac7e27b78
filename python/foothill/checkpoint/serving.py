"""Would a chip load this checkpoint?

Each layer's calls, as a serving framework makes them, go through the library's first phase. The
chips' rules stay there and the calls in the schemes; this file knows how frameworks split a layer.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from foothill._calls.backend import Backend
from foothill._calls.view import Type, View
from foothill._error import FoothillError
from foothill.checkpoint.layer import StoredLayer, headers_of
from foothill.schemes import SCHEMES
from foothill.schemes.scheme import Header, Scheme, Served, Sizes

_SPLIT_ALONG_N = re.compile(
    r"(^|\.)((q|k|v|qkv|gate|up|gate_up)_proj|to_[qkv]|c_attn|c_fc|fc1|w[13])$"
)
_SPLIT_ALONG_K = re.compile(r"(^|\.)((o|out|down|c)_proj|to_out(\.0)?|fc2|w2)$")
_EXPERT_GATE = re.compile(r"(experts\.\d+|shared_experts?)\.(gate_proj|w1)$")
_TOKENS = 16
_LARGEST_TP = 16
_EASY_SIZE = 1024
_USUAL_GROUP_SIZES = (32, 64, 128)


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
    tp = 1 if flaw else tp
    refusal = _refusal_of(SCHEMES[layer.scheme], _share_of(layer, tp), dtype)
    if refusal is not None:
        yield Problem(refusal.message, _advice(layer, tp, dtype), refusal.status)


def _flaw_in_split(layer: StoredLayer, tp: int) -> str | None:
    along_k = bool(_SPLIT_ALONG_K.search(layer.name))
    if tp == 1 or not (along_k or _SPLIT_ALONG_N.search(layer.name)):
        return None
    axis, size = ("K", layer.k) if along_k else ("N", layer.n)
    if size % tp != 0:
        return f"{axis} is {size}, which {tp} ranks cannot share equally"
    group = SCHEMES[layer.scheme].split_unit(layer.sizes)
    if along_k and size // tp % group != 0:
        return (
            f"K is {size}, so each of {tp} ranks gets {size // tp}, which cuts a group of {group}"
        )
    return None


def _share_of(layer: StoredLayer, tp: int) -> Served:
    n = layer.n // (tp if _SPLIT_ALONG_N.search(layer.name) else 1)
    k = layer.k // (tp if _SPLIT_ALONG_K.search(layer.name) else 1)
    return Served(layer.sizes, headers_of(layer.parts), n, k, bool(_EXPERT_GATE.search(layer.name)))


def _refusal_of(scheme: Scheme, share: Served, dtype: Type) -> FoothillError | None:
    try:
        scheme.serve(Backend(), View.described((_TOKENS, share.k), dtype), share)
    except FoothillError as error:
        return error
    return None


def _usual_parts(scheme: Scheme, sizes: Sizes) -> dict[str, Header]:
    return {
        part: Header(form.dtypes[0], form.shapes[0]) for part, form in scheme.forms(sizes).items()
    }


def _chip_has(scheme: Scheme) -> bool:
    sizes = Sizes(_EASY_SIZE, _EASY_SIZE, scheme.group_size)
    easy = Served(sizes, _usual_parts(scheme, sizes), sizes.n, sizes.k)
    return _refusal_of(scheme, easy, Type.bfloat16) is None


def _advice(layer: StoredLayer, tp: int, dtype: Type) -> str:
    """Tries other settings on the library, rather than reason about its rules or its messages."""
    scheme, share = SCHEMES[layer.scheme], _share_of(layer, tp)
    if not _chip_has(scheme):
        others = " or ".join(name for name, each in SCHEMES.items() if _chip_has(each))
        return f"quantize with --scheme {others}, or serve on a chip that has it"
    if dtype != Type.bfloat16 and _refusal_of(scheme, share, Type.bfloat16) is None:
        return "serve the model in bfloat16"

    def passes(changed: Served) -> bool:
        return _refusal_of(scheme, changed, dtype) is None

    def regrouped(size: int) -> Served:
        whole = layer.sizes._replace(group_size=size)
        return replace(share, whole=whole, parts={**share.parts, **_usual_parts(scheme, whole)})

    ways = []
    if sizes := [
        size
        for size in range(1, _LARGEST_TP + 1)
        if not _flaw_in_split(layer, size) and passes(_share_of(layer, size))
    ]:
        ways.append(f"use a tensor-parallel size of {_listed(sizes)}")
    ways += [advice for advice, changed in scheme.remedies(share) if passes(changed)]
    if sizes := [
        size
        for size in (_USUAL_GROUP_SIZES if scheme.group_size else ())
        if (share.k == layer.k or share.k % size == 0) and passes(regrouped(size))
    ]:
        ways.append(f"quantize with a --group-size of {_listed(sizes)}")
    return ", or ".join([*ways, _skip_advice(layer)])


def _skip_advice(layer: StoredLayer) -> str:
    return f"keep it in float with --skip {layer.name.removesuffix('.0').rpartition('.')[2]}"


def _listed(sizes: list[int]) -> str:
    *others, last = map(str, sizes)
    return f"{', '.join(others)} or {last}" if others else last
