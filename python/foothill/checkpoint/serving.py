"""Would a chip load this checkpoint?

Each layer's calls, as a serving framework makes them, go through the library's first phase. The
chips' rules stay there and the calls in the schemes; this file knows how frameworks split a layer.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from foothill._calls.backend import Backend
from foothill._calls.view import Type, View
from foothill._error import FoothillError
from foothill.checkpoint.contents import Problem
from foothill.checkpoint.fusion import fused_with, leaves_of, mixed_fusions
from foothill.checkpoint.layer import StoredLayer, headers_of
from foothill.checkpoint.outline import Outline
from foothill.checkpoint.reader import Checkpoint
from foothill.schemes import SCHEMES
from foothill.schemes.scheme import Header, Scheme, Served, Sizes

_SPLIT_ALONG_N = re.compile(
    r"(^|\.)((q|k|v|qkv|q_b|kv_b|gate|up|gate_up)_proj|to_[qkv]|c_attn|c_fc|fc1|w[13])$"
)
_SPLIT_ALONG_K = re.compile(r"(^|\.)((o|out|down|c)_proj|to_out(\.0)?|fc2|w2)$")
_KEY_OR_VALUE = re.compile(r"(^|\.)[kv]_proj$")
_EXPERT = re.compile(r"(experts\.\d+|shared_experts?)\.(?P<gate>gate_proj$|w1$)?")
_TOKENS = 16
_TP_SIZES = range(1, 17)
_EASY_SIZE = 1024
_USUAL_GROUP_SIZES = (32, 64, 128)


class Server:
    """Under the chip profile in force, for activations of `dtype`."""

    def __init__(self, checkpoint: Checkpoint, outline: Outline, dtype: Type) -> None:
        self._checkpoint, self._outline, self._dtype = checkpoint, outline, dtype
        self._float_shapes = {
            name.removesuffix(".weight"): entry.shape
            for name, entry in checkpoint.unquantized.items()
            if name.endswith(".weight") and len(entry.shape) == 2
        }

    def problems(self, tp: int) -> dict[Problem, list[str]]:
        """Each with its layers. One of the whole model has none."""
        layers = self._checkpoint.layers
        found: dict[Problem, list[str]] = {each: [] for each in self._checkpoint.problems}
        if flaw := self._flaw_in_heads(tp):
            sizes = [size for size in _TP_SIZES if not self._flaw_in_heads(size)]
            found[Problem(flaw, f"use a tensor-parallel size of {_listed(sizes)}")] = []
        schemes = dict.fromkeys(self._float_shapes) | {n: each.scheme for n, each in layers.items()}
        for problem, name in mixed_fusions(schemes):
            found.setdefault(problem, []).append(name)
        for name, layer in layers.items():
            for problem in self._problems_of(layer, tp):
                found.setdefault(problem, []).append(name)
        for name, (n, k) in self._float_shapes.items():
            if self._outline.is_language(name) and (flaw := self._uneven(name, n, k, tp)):
                sizes = [size for size in _TP_SIZES if not self._uneven(name, n, k, size)]
                found.setdefault(Problem(flaw, self._tp_advice(sizes)), []).append(name)
        return found

    def _flaw_in_heads(self, tp: int) -> str | None:
        heads, shared = self._outline.heads, self._outline.key_value_heads
        if heads and heads % tp != 0:
            return f"there are {heads} attention heads, which {tp} ranks cannot share equally"
        if shared and shared % tp != 0 and tp % shared != 0:
            return (
                f"there are {shared} key-value heads, which {tp} ranks can neither share nor copy"
            )
        return None

    def _shares(self, name: str, tp: int) -> tuple[int, int]:
        """Into how many N and K are cut. Ranks beyond the key-value heads hold copies."""
        if _SPLIT_ALONG_K.search(name):
            return 1, tp
        shared = self._outline.key_value_heads
        if shared and tp % shared == 0 and _KEY_OR_VALUE.search(name):
            return shared, 1
        return tp if _SPLIT_ALONG_N.search(name) else 1, 1

    def _uneven(self, name: str, n: int, k: int, tp: int) -> str | None:
        for axis, size, shares in zip("NK", (n, k), self._shares(name, tp), strict=True):
            if size % shares != 0:
                return f"{axis} is {size}, which {tp} ranks cannot share equally"
        return None

    def _cut_group(self, layer: StoredLayer, tp: int) -> str | None:
        k, shares = layer.k, self._shares(layer.name, tp)[1]
        group = SCHEMES[layer.scheme].split_unit(layer.sizes)
        if shares > 1 and k // shares % group != 0:
            return f"K is {k}, so each of {tp} ranks gets {k // tp}, which cuts a group of {group}"
        return None

    def _flaw_in_split(self, layer: StoredLayer, tp: int) -> str | None:
        return self._uneven(layer.name, layer.n, layer.k, tp) or self._cut_group(layer, tp)

    def _problems_of(self, layer: StoredLayer, tp: int) -> Iterator[Problem]:
        if flaw := self._flaw_in_split(layer, tp):
            fix = self._tp_advice([n for n in _TP_SIZES if not self._flaw_in_split(layer, n)])
            # A float layer must divide too.
            if not self._uneven(layer.name, layer.n, layer.k, tp):
                fix += f", or {self._skip_advice(layer)}"
            yield Problem(flaw, fix)
            tp = 1
        refusal = _refusal_of(SCHEMES[layer.scheme], self._calls_of(layer, tp), self._dtype)
        if refusal is not None:
            yield Problem(refusal.message, self._advice(layer, tp), refusal.status)

    def _calls_of(self, layer: StoredLayer, tp: int) -> list[Served]:
        """A rank's share of the layer, as it is loaded and then as it runs with its neighbours."""
        layers, expert = self._checkpoint.layers, _EXPERT.search(layer.name)
        along_n, along_k = self._shares(layer.name, tp)
        n, k = layer.n // along_n, layer.k // along_k
        own = Served(layer.sizes, headers_of(layer.parts), n, k, bool(expert and expert["gate"]))
        group = [layers[name] for name in fused_with(layer.name, layers)]
        if expert or len(group) == 1:
            return [own]
        return [
            own,
            replace(own, n=sum(each.n // self._shares(each.name, tp)[0] for each in group)),
        ]

    def _advice(self, layer: StoredLayer, tp: int) -> str:
        """Tries other settings on the library, rather than reason about its rules or messages."""
        scheme, calls = SCHEMES[layer.scheme], self._calls_of(layer, tp)
        if not _chip_has(scheme):
            others = " or ".join(name for name, each in SCHEMES.items() if _chip_has(each))
            return f"quantize with --scheme {others}, or serve on a chip that has it"
        if self._dtype != Type.bfloat16 and _refusal_of(scheme, calls, Type.bfloat16) is None:
            return "serve the model in bfloat16"

        def passes(changed: list[Served]) -> bool:
            return _refusal_of(scheme, changed, self._dtype) is None

        def regrouped(size: int) -> list[Served]:
            whole = layer.sizes._replace(group_size=size)
            parts = {**calls[0].parts, **_usual_parts(scheme, whole)}
            return [replace(each, whole=whole, parts=parts) for each in calls]

        ways = []
        if sizes := [
            size
            for size in _TP_SIZES
            if not self._flaw_in_split(layer, size) and passes(self._calls_of(layer, size))
        ]:
            ways.append(self._tp_advice(sizes))
        for remedies in zip(*map(scheme.remedies, calls), strict=True):
            if passes([changed for _, changed in remedies]):
                ways.append(remedies[0][0])
        k = calls[0].k
        if sizes := [
            size
            for size in (_USUAL_GROUP_SIZES if scheme.group_size else ())
            if (k == layer.k or k % size == 0) and passes(regrouped(size))
        ]:
            ways.append(f"quantize with a --group-size of {_listed(sizes)}")
        return ", or ".join([*ways, self._skip_advice(layer)])

    def _tp_advice(self, sizes: list[int]) -> str:
        advice = f"use a tensor-parallel size of {_listed(sizes)}"
        allowed = [size for size in sizes if not self._flaw_in_heads(size)]
        if allowed == sizes:
            return advice
        return f"{advice} (of which the attention heads allow {_listed(allowed or ['none'])})"

    def _skip_advice(self, layer: StoredLayer) -> str:
        leaves = leaves_of(fused_with(layer.name, self._checkpoint.layers))
        return f"keep it in float with --skip {' '.join(leaves)}"


def _refusal_of(scheme: Scheme, calls: list[Served], dtype: Type) -> FoothillError | None:
    for fused, share in enumerate(calls):
        try:
            scheme.serve(Backend(), View.described((_TOKENS, share.k), dtype), share)
        except FoothillError as error:
            cause = f"servers fuse it with its neighbours, to {share.n} outputs; " if fused else ""
            return FoothillError(error.status, cause + error.message)
    return None


def _usual_parts(scheme: Scheme, sizes: Sizes) -> dict[str, Header]:
    return {
        part: Header(form.dtypes[0], form.shapes[0]) for part, form in scheme.forms(sizes).items()
    }


def _chip_has(scheme: Scheme) -> bool:
    sizes = Sizes(_EASY_SIZE, _EASY_SIZE, scheme.group_size)
    easy = Served(sizes, _usual_parts(scheme, sizes), sizes.n, sizes.k)
    return _refusal_of(scheme, [easy], Type.bfloat16) is None


def _listed(items: list[int] | list[str]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} or {last}" if others else last
