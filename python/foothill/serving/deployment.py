"""Would a chip and a server take these layers, split in this way?

Each layer's calls, as a serving framework makes them, go through the library's first phase. The
chips' rules stay there, the calls in the schemes and the servers' lists in servers.toml.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from foothill._calls import LEVEL0_BLOCK
from foothill._calls.backend import Backend
from foothill._calls.view import Type, View
from foothill._error import FoothillError
from foothill.checkpoint.roles import EXPERT, FOLLOWED_IN_FUSION, is_language, is_needed_in_float
from foothill.schemes import SCHEMES
from foothill.schemes.mx import BLOCK
from foothill.schemes.scheme import SLICES, Header, Scheme, Served, Sizes
from foothill.serving.diffusion import DiffusionModel
from foothill.serving.servers import DIFFUSION_SERVER, SERVERS, TRAITS, Server
from foothill.settings import _chip_rules, get_soc, set_soc, soc_family

_SPLIT_ALONG_N = re.compile(
    r"(^|\.)((q|k|v|qkv|q_b|kv_b|gate|up|gate_up)_proj|to_[qkv]|c_attn|c_fc|fc1|w[13]|in_proj_\w+"
    r"|add_[qkv]_proj|net\.0\.proj|proj_mlp)$"
)
_SPLIT_ALONG_K = re.compile(
    r"(^|\.)((o|out|down|c)_proj|to_out(\.0)?|fc2|w2|to_add_out|net\.2|\d\.proj_out)$"
)
_KEY_OR_VALUE = re.compile(r"(^|\.)[kv]_proj$")
_TOKENS = 16
_NARROW_FLOAT = re.compile(r"FP[468]", re.IGNORECASE)


@contextmanager
def on_chip(soc: str | None) -> Iterator[None]:
    """None keeps the profile in force."""
    previous = get_soc()
    set_soc(soc or previous)
    try:
        with _chip_rules(True):
            yield
    finally:
        set_soc(previous)


def needs_a_950(label: str) -> bool:
    """Which the chip in force is not."""
    return bool(_NARROW_FLOAT.search(label)) and soc_family() != "950"


@dataclass(frozen=True)
class Kind:
    """Stands for all the layers that differ only in their numbers."""

    name: str
    scheme: str | None
    sizes: Sizes
    parts: tuple[tuple[str, Header], ...] = ()
    fused: tuple[tuple[str, int], ...] = ()
    """The name and the outputs of each layer that it is joined with, itself first."""
    experts: int = 0
    """How many its block has, if it is an expert's."""
    has_zero_points: bool = False
    label: str | None = None
    """In place of a scheme, for a form whose calls are not known."""
    block: tuple[int, int] = (1, 1)
    """The outputs and inputs that share a scale in such a form."""

    @property
    def is_quantized(self) -> bool:
        return bool(self.scheme or self.label)

    @property
    def leaf(self) -> str:
        return self.name.rpartition(".")[2]

    def in_scheme(self, scheme: Scheme | None, group_size: int) -> "Kind":
        """As `quantize` would write it."""
        sizes = self.sizes._replace(group_size=group_size)
        parts = {part: header for part, header in self.parts if part == "bias"}
        for part, form in scheme.forms(sizes).items() if scheme else ():
            # Some are stored by the model's type, in which a new checkpoint would be served.
            if (
                scheme
                and part in scheme.parts
                and not (scheme.needs_calibration and len(form.dtypes) > 1)
            ):
                parts[part] = Header(form.dtypes[0], form.shapes[0])
        if "scale_bias" in parts and not _SPLIT_ALONG_K.search(self.name):
            parts["scale_bias"] = Header("F32", (sizes.n, 1))
        changes = {"sizes": sizes, "parts": tuple(parts.items()), "has_zero_points": False}
        return replace(self, scheme=scheme and scheme.name, label=None, **changes)  # type: ignore[arg-type]

    def for_diffusion(self) -> "Kind":
        """As `quantize` writes it for those models."""
        parts = dict(self.parts)
        if self.scheme and (dtype := SCHEMES[self.scheme].diffusion_dtype):
            parts["weight"] = Header(dtype, self.sizes[:2])
        return replace(self, parts=tuple(parts.items()))


@dataclass(frozen=True)
class Flaw:
    rule: str
    message: str
    status: int | None = None


@dataclass(frozen=True)
class Deployment:
    """Under the chip profile in force."""

    dtype: Type
    tp: int = 1
    ep: int = 1
    server: Server | None = None
    heads: int | None = None
    key_value_heads: int | None = None
    model_type: str = ""

    def flaws_of_the_model(self) -> Iterator[Flaw]:
        heads, shared, tp, ep = self.heads, self.key_value_heads, self.tp, self.ep
        if self.server and not self.server.linear:
            yield Flaw("diffusion", f"{self.server} does not serve diffusion models")
        if heads and heads % tp != 0:
            yield Flaw(
                "heads", f"there are {heads} attention heads, which {tp} ranks cannot share equally"
            )
        elif shared and shared % tp != 0 and tp % shared != 0:
            yield Flaw(
                "heads",
                f"there are {shared} key-value heads, which {tp} ranks can neither share nor copy",
            )
        ways = {"all": ep % tp == 0, "some": tp % ep == 0}
        if ep > 1 and not (ways[self.server.expert_ranks] if self.server else any(ways.values())):
            who = self.server or "a server"
            yield Flaw(
                "ranks", f"{who} cannot spread experts over {ep} ranks and other layers over {tp}"
            )

    def flaws_of(self, kind: Kind) -> Iterator[Flaw]:
        if kind.scheme and self.server and self.server.linear:
            yield from self.flaws_for_server(kind, kind.scheme, self.server)
        if kind.label:
            yield from self._flaws_of_label(kind, kind.label)
        if kind.experts % self.ep != 0:
            yield Flaw(
                "experts",
                f"there are {kind.experts} experts, which {self.ep} ranks cannot share equally",
            )
        flaw = self._flaw_in_split(kind) if kind.scheme or is_language(kind.name) else None
        if flaw:
            yield flaw
        if kind.scheme:
            yield from (replace(self, tp=1) if flaw else self).flaws_in_calls(kind)

    def _flaws_of_label(self, kind: Kind, label: str) -> Iterator[Flaw]:
        what = "experts" if kind.experts else "linear layers"
        servers = [self.server] if self.server else SERVERS.values()
        if needs_a_950(label):
            yield Flaw("scheme", f"the {what} are in {label}, which needs a 950")
        elif not any(
            each.loads_other(label, kind.experts > 0, self.model_type) for each in servers
        ):
            who = f"{self.server} does not load" if self.server else "no server loads"
            yield Flaw("scheme", f"{who} {what} in {label}")
        else:
            shares = self.splits_of(kind.name)
            for axis, length, count, size in zip(
                "NK", kind.sizes, shares, kind.block, strict=False
            ):
                is_followed = axis == "N" and kind.leaf in FOLLOWED_IN_FUSION
                if (count > 1 or is_followed) and length // count % size:
                    cause = f"a rank has {length // count} of {axis}, which cuts a block of {size}"
                    yield Flaw("split", cause)

    def flaws_for_server(self, kind: Kind, scheme: str, server: Server) -> Iterator[Flaw]:
        what = "experts" if kind.experts else "linear layers"
        if is_needed_in_float(kind.name) or kind.leaf in server.float_in.get(self.model_type, ()):
            yield Flaw("float", f"{server} needs {kind.leaf} in float")
        elif not (
            server.loads(scheme, kind.experts > 0)
            or server.loads_other(scheme, kind.experts > 0, self.model_type)
        ):
            yield Flaw("scheme", f"{server} does not load {what} in {scheme}")
        else:
            traits = self._traits_of(kind)
            for case in server.refused_cases(scheme):
                if all(traits[each] for each in case.split()):
                    how = "".join(TRAITS[each] for each in case.split())
                    yield Flaw(case, f"{server} does not load {scheme} {what}{how}")

    def _traits_of(self, kind: Kind) -> dict[str, bool]:
        (_, k, size), parts, shares = kind.sizes, dict(kind.parts), self.splits_of(kind.name)
        slices = SLICES if _SPLIT_ALONG_K.search(kind.name) else 1
        return {
            "linear": kind.experts == 0,
            "expert": kind.experts > 0,
            "groups": 0 < size < k,
            "channels": size == 0,
            "short_group": size > 0 and k % size != 0,
            "short_block": k % BLOCK != 0,
            "odd_blocks": k // shares[1] % (2 * BLOCK) == BLOCK,
            "short_outer_group": k // shares[1] % LEVEL0_BLOCK != 0,
            "pairs": "weight" in parts and parts["weight"].shape[1] < k,
            "zero_points": kind.has_zero_points,
            "smoothing": "mul_scale" in parts,
            "bias": "bias" in parts,
            "slices": "scale_bias" in parts and parts["scale_bias"].shape[1] != slices,
            "split": shares != (1, 1),
            "float16": self.dtype == Type.float16,
            "bfloat16": self.dtype == Type.bfloat16,
            "950": soc_family() == "950",
        }

    def splits_of(self, name: str) -> tuple[int, int]:
        """Into how many N and K are cut. Ranks beyond the key-value heads hold copies."""
        tp = max(self.tp // self.ep, 1) if EXPERT.fullmatch(name) else self.tp
        if _SPLIT_ALONG_K.search(name):
            return 1, tp
        shared = self.key_value_heads
        if shared and tp % shared == 0 and _KEY_OR_VALUE.search(name):
            return shared, 1
        return tp if _SPLIT_ALONG_N.search(name) else 1, 1

    def _flaw_in_split(self, kind: Kind) -> Flaw | None:
        shares, k = self.splits_of(kind.name), kind.sizes.k
        for axis, size, count in zip("NK", kind.sizes[:2], shares, strict=True):
            if size % count != 0:
                return Flaw("split", f"{axis} is {size}, which {count} ranks cannot share equally")
        unit, count = SCHEMES[kind.scheme].split_unit(kind.sizes) if kind.scheme else 1, shares[1]
        if count > 1 and k // count % unit != 0:
            return Flaw(
                "split",
                f"K is {k}, so each of {count} ranks gets "
                f"{k // count}, which cuts a group of {unit}",
            )
        return None

    def shares_of(self, kind: Kind) -> list[Served]:
        """A rank's share of the layer, as it is loaded and then as it runs with its neighbours."""
        along_n, along_k = self.splits_of(kind.name)
        own = Served(kind.sizes, dict(kind.parts), kind.sizes.n // along_n, kind.sizes.k // along_k)
        joined = sum(n // self.splits_of(name)[0] for name, n in kind.fused) or own.n
        if kind.experts:
            count = max(kind.experts // self.ep, 1)
            return [
                replace(
                    own, n=joined, experts=count, gates_expert=not _SPLIT_ALONG_K.search(kind.name)
                )
            ]
        return [own, replace(own, n=joined)][: 1 + (joined != own.n)]

    def flaws_in_calls(self, kind: Kind, shares: list[Served] | None = None) -> Iterator[Flaw]:
        scheme = SCHEMES[kind.scheme or ""]
        for is_fused, share in enumerate(shares or self.shares_of(kind)):
            try:
                scheme.serve(Backend(), View.described((_TOKENS, share.k), self.dtype), share)
            except FoothillError as error:
                cause = f"servers fuse it with its neighbours, to {share.n} outputs; " * is_fused
                yield Flaw("calls", cause + error.message, error.status)
                return
            if message := scheme.flaw_in_serving(share, self.dtype):
                yield Flaw("calls", message)
                return


def obstacle_in_diffusion(
    model: DiffusionModel, name: str, scheme: Scheme, n: int, k: int
) -> str | None:
    """Why a layer must stay in float for the model to be served."""
    server = DIFFUSION_SERVER
    if not model.can_quantize(name):
        return f"{server} needs it so"
    if not server.loads(scheme.name, False):
        return None
    kind = Kind(name, None, Sizes(n, k)).in_scheme(scheme, 0).for_diffusion()
    flaws = Deployment(Type.bfloat16).flaws_for_server(kind, scheme.name, server)
    return next((each.message for each in flaws), None)
