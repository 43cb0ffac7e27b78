"""What would be refused in a checkpoint, each with fixes that were tried and break nothing else."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from foothill._calls.view import Type
from foothill.checkpoint.containers.contents import Problem
from foothill.checkpoint.containers.layer import headers_of
from foothill.checkpoint.outline import Outline
from foothill.checkpoint.reader import Checkpoint
from foothill.checkpoint.roles import (
    EXPERT,
    FUSED_INTO,
    NUMBER,
    STACKED_EXPERTS,
    float_matrices,
    fused_with,
    is_needed_in_float,
)
from foothill.schemes import SCHEMES, written_schemes
from foothill.schemes.scheme import Scheme, Sizes
from foothill.serving.deployment import Deployment, Flaw, Kind, on_chip
from foothill.serving.other_forms import other_layers, problems_beside_layers
from foothill.serving.servers import DIFFUSION_SERVER, SERVERS, Server
from foothill.settings import get_soc

_RANKS = range(1, 17)
_USUAL_GROUP_SIZES = (32, 64, 128)
_MOST_KINDS = 256
"""Trying fixes takes the square of it."""
_CHIPS = ("a2", "a3", "950")

Problems = dict[Problem, list[str]]
"""Each with its layers. One of the whole model has none."""
_Breach = tuple[Kind | None, str]
_Change = Callable[[Kind], Kind]


class Serving:
    def __init__(
        self, checkpoint: Checkpoint, outline: Outline, dtype: str, tp: int = 1, ep: int = 1
    ) -> None:
        self._checkpoint, layers = checkpoint, checkpoint.layers
        heads = outline.heads, outline.key_value_heads
        self.deployment = Deployment(
            Type[dtype], tp, ep, None, *heads, str(checkpoint.config.get("model_type"))
        )
        floats = float_matrices(checkpoint.unquantized, layers)
        self._schemes: dict[str, str | None] = dict.fromkeys(floats)
        self._schemes |= {name: each.scheme for name, each in layers.items()}
        self.others = other_layers(checkpoint)
        self._schemes |= {name: each.label for name, each in self.others.items()}
        self._experts: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for each in filter(None, map(EXPERT.fullmatch, self._schemes)):
            self._experts[each["block"]][each["leaf"]].append(each[0])
        self.has_experts = bool(self._experts) or any(
            "experts." in name for name in checkpoint.entries
        )

        self._kinds: dict[Kind, list[str]] = defaultdict(list)
        for name in self._schemes:
            expert = EXPERT.fullmatch(name)
            count = len(self._experts[expert["block"]][expert["leaf"]]) if expert else 0
            if name in self.others:
                kind = replace(self.others[name], experts=count or self.others[name].experts)
            elif name in layers:
                kind = self._kind_of(name, count)
            else:
                kind = Kind(NUMBER.sub("0", name), None, Sizes(*floats[name].shape), experts=count)
            self._kinds[kind].append(name)
        for name, entry in checkpoint.entries.items():
            stack = STACKED_EXPERTS.fullmatch(name)
            if stack and len(entry.shape) == 3 and stack["block"] not in self.others:
                # Either of its last axes may be the inner one.
                inner = entry.shape[1] * entry.shape[2] // (outline.width or entry.shape[1] or 1)
                member = NUMBER.sub("0", f"{stack['block']}.0.down_proj")
                kind = Kind(member, None, Sizes(1, inner), experts=entry.shape[0])
                self._kinds[kind].append(name)
        self._flaws_of = cache(lambda deployment, kind, soc: list(deployment.flaws_of(kind)))

    def _kind_of(self, name: str, experts: int) -> Kind:
        layers = self._checkpoint.layers
        layer, parts = layers[name], tuple(headers_of(layers[name].parts).items())
        fused = tuple((NUMBER.sub("0", each), layers[each].n) for each in fused_with(name, layers))
        # On a hub each of these is a request, so there the first expert stands for all.
        is_read = not (experts and layer.weight.remote) or ".experts.0." in name
        has_zero_points = is_read and layer.has_zero_points()
        return Kind(fused[0][0], layer.scheme, layer.sizes, parts, fused, experts, has_zero_points)

    def problems(self, server: Server | None = None, with_fixes: bool = True) -> Problems:
        server = self._rules_of(server)
        now = replace(self.deployment, server=server)
        found: Problems = defaultdict(list)
        lapses = (
            each
            for rule, each in self._checkpoint.lapses.items()
            if server and rule in server.lapses
        )
        found.update({each: [] for each in (*self._checkpoint.problems, *lapses)})
        has_head = any("lm_head." in name for name in self._checkpoint.entries)
        if server and now.model_type in server.never_tied and not has_head:
            message = f"{server} does not tie a {now.model_type}'s lm_head to its embeddings"
            fix = "save the model with its own lm_head.weight and tie_word_embeddings false"
            found[Problem(message, fix)] = []
        if server and server.models and self._class_name not in server.models:
            message = f"{server} may not load {self._class_name}, whose rules Foothill lacks"
            fix = f"none is known; the rules are for {_listed(server.models, 'and')}"
            found[Problem(message, fix)] = []
        for flaw in now.flaws_of_the_model():
            found[Problem(flaw.message, self._fix(now, None, flaw) if with_fixes else "")] = []
        for problem, name in self._problems_by_name(server):
            found[problem].append(name)
        for kind, names in self._kinds.items():
            for flaw in self._flaws_of(now, kind, get_soc()):
                fix = self._fix(now, kind, flaw) if with_fixes else ""
                found[Problem(flaw.message, fix, flaw.status)] += names
        return dict(found)

    def notes(self, server: Server | None) -> Iterator[str]:
        """What the verdict leaves out, and what the server does with the attention."""
        for label in sorted({str(each.label) for each in self.others.values()}):
            yield f"the calls of layers in {label} were not held against the chip's rules"
        for form in sorted({each.form for each in self._checkpoint.attention.values()}):
            advice = server and server.attention.get(form)
            yield f"the model has {form}" + f"; {server} loads it, but {advice}" * bool(advice)

    @property
    def _class_name(self) -> str:
        return str(self._checkpoint.config.get("_class_name"))

    def _rules_of(self, server: Server | None) -> Server | None:
        return server.for_diffusion if server and self._checkpoint.is_diffusion else server

    def _problems_by_name(self, server: Server | None) -> Iterator[tuple[Problem, str]]:
        yield from mixed_fusions(self._schemes)
        yield from self._mixed_experts(server)
        if server and (model := server.models.get(self._class_name)):
            yield from model.problems(self._checkpoint, server, self.deployment.tp)
        yield from problems_beside_layers(self._checkpoint, server)

    def verdicts(self, named: str | None = None) -> dict[str, dict[str, str | None]]:
        """By server and chip, a reason why it would refuse. A set chip is the only one.

        A release that is not the default is among them only if it is named.
        """
        chosen = get_soc()
        servers = {name: each for name, each in SERVERS.items() if name in (each.name, named)}
        verdicts: dict[str, dict[str, str | None]] = {name: {} for name in servers}
        for soc in [chosen] if chosen else _CHIPS:
            with on_chip(soc):
                for name, server in servers.items():
                    problems = self.problems(server, with_fixes=False)
                    own = [each for each in problems if each.message.startswith(server.name)]
                    verdicts[name][soc] = next((each.message for each in (*own, *problems)), None)
        return verdicts

    def first_without_new_flaws(
        self, server: Server | None, others: Iterable[Deployment]
    ) -> Deployment | None:
        server = self._rules_of(server)
        tolerated = self._breaches(replace(self.deployment, server=server))
        return next(
            (each for each in others if self._breaches(replace(each, server=server)) <= tolerated),
            None,
        )

    def _mixed_experts(self, server: Server | None) -> Iterator[tuple[Problem, str]]:
        for leaves in self._experts.values():
            groups = list(leaves.values())
            if server and server.experts_alike:
                groups = [[name for names in groups for name in names]]
            for names in groups:
                schemes = sorted({self._schemes[name] or "float" for name in names})
                if len(schemes) > 1:
                    message = (
                        f"{server or 'a server'} stacks a block's experts, and "
                        f"refuses a mix of {_listed(schemes, 'and')}"
                    )
                    yield from (
                        (Problem(message, "quantize them alike, or --skip experts"), name)
                        for name in names
                    )

    def _breaches(
        self, deployment: Deployment, change: _Change = lambda kind: kind
    ) -> set[_Breach]:
        breaches: set[_Breach] = {(None, flaw.rule) for flaw in deployment.flaws_of_the_model()}
        for kind in self._kinds:
            breaches |= {
                (kind, flaw.rule) for flaw in self._flaws_of(deployment, change(kind), get_soc())
            }
        return breaches

    def _fix(self, now: Deployment, kind: Kind | None, flaw: Flaw) -> str:
        """Tries other settings on the library, rather than reason about its rules or messages."""
        if flaw.rule == "diffusion":
            return f"serve it with {DIFFUSION_SERVER.name}"
        if flaw.rule == "pairs":
            return "store each value as F8_E4M3, as `foothill quantize` does"
        if len(self._kinds) > _MOST_KINDS:
            return f"none was tried, as the model has over {_MOST_KINDS} kinds of layer"
        tolerated = self._breaches(now) - {(kind, flaw.rule)}

        def cures(deployment: Deployment, change: _Change = lambda kind: kind) -> bool:
            return self._breaches(deployment, change) <= tolerated

        other = Type.float16 if now.dtype == Type.bfloat16 else Type.bfloat16
        if cures(replace(now, dtype=other)):
            return f"serve the model in {other.name}"
        ways = []
        if sizes := [size for size in _RANKS if cures(replace(now, tp=size))]:
            ways.append(f"use a tensor-parallel size of {_listed(sizes)}")
            alone = [
                size
                for size in _RANKS
                if kind and not self._flaws_of(replace(now, tp=size), kind, get_soc())
            ]
            if len(alone) > len(sizes):
                ways[-1] += f" (this layer alone takes a size of {_listed(alone)})"
        if self.has_experts and (
            sizes := [size for size in _RANKS if cures(replace(now, ep=size))]
        ):
            ways.append(f"use an expert-parallel size of {_listed(sizes)}")
        if kind and kind.scheme:
            ways += self._other_forms(now, kind, flaw, cures)
        elif kind and kind.label:
            ways += [*self._other_schemes(now, kind, cures)] or ["serve the float model"]
        return ", or ".join(ways) or "no one change of the ranks, the type or the scheme cures it"

    def _other_forms(
        self, now: Deployment, kind: Kind, flaw: Flaw, cures: Callable[[Deployment, _Change], bool]
    ) -> Iterator[str]:
        scheme, shares = SCHEMES[kind.scheme or ""], now.shares_of(kind)
        for remedies in zip(*map(scheme.remedies, shares), strict=True):
            if flaw.rule == "calls" and not any(
                now.flaws_in_calls(kind, [changed for _, changed in remedies])
            ):
                yield remedies[0][0]

        def regrouped(size: int) -> _Change:
            return lambda each: each.in_scheme(scheme, size) if each.scheme == scheme.name else each

        if (
            scheme.is_written
            and scheme.group_size
            and (sizes := [size for size in _USUAL_GROUP_SIZES if cures(now, regrouped(size))])
        ):
            yield f"quantize with a --group-size of {_listed(sizes)}"
        elif flaw.rule not in ("float", "experts"):
            yield from self._other_schemes(now, kind, cures)

        neighbours = {name for name, _ in kind.fused}

        def skipped(each: Kind) -> Kind:
            is_skipped = each.experts if kind.experts else each.name in neighbours
            return each.in_scheme(None, 0) if is_skipped else each

        alike = (each for each in self._kinds if each.scheme == kind.scheme and not each.experts)
        if kind.experts or not all(flaw in self._flaws_of(now, each, get_soc()) for each in alike):
            if cures(now, skipped) and any(skipped(each).scheme for each in self._kinds):
                yield f"keep it in float with --skip {' '.join(self._patterns_for(kind))}"
        elif cures(now, lambda each: each if each.experts else each.in_scheme(None, 0)):
            of_experts = {each.scheme for each in self._kinds if each.experts}
            for name in sorted(written_schemes().keys() & of_experts):
                yield f"quantize only the experts with --scheme float --expert-scheme {name}"

    def _other_schemes(
        self, now: Deployment, kind: Kind, cures: Callable[[Deployment, _Change], bool]
    ) -> Iterator[str]:
        if names := [
            name
            for name, each in written_schemes().items()
            if self._can_take(each, kind) and cures(now, self._requantized(each, kind))
        ]:
            what = "the float model " * (bool(kind.label) and kind.block == (1, 1))
            yield f"quantize {what}with --{'expert-' * bool(kind.experts)}scheme {_listed(names)}"

    def _can_take(self, scheme: Scheme, kind: Kind) -> bool:
        """For experts, beside the schemes of the other layers."""
        if scheme.obstacle(*kind.sizes[:2]) or (kind.experts and scheme.for_experts):
            return False
        others = {each.scheme for each in self._kinds if each.scheme and not each.experts}
        return not kind.experts or all(scheme.goes_with(SCHEMES[name]) for name in others)

    def _requantized(self, scheme: Scheme, kind: Kind) -> _Change:
        """--scheme also changes the experts."""

        def change(each: Kind) -> Kind:
            if not each.is_quantized or (kind.experts and not each.experts):
                return each
            new = SCHEMES[scheme.for_experts] if each.experts and scheme.for_experts else scheme
            is_kept = new.obstacle(*each.sizes[:2]) or is_needed_in_float(each.name)
            changed = each.in_scheme(None if is_kept else new, new.group_size)
            return changed.for_diffusion() if self._checkpoint.is_diffusion else changed

        return change

    def _patterns_for(self, kind: Kind) -> list[str]:
        if kind.experts:
            return ["experts"]
        names = [name for name, _ in kind.fused]
        # A bare down_proj would take the experts' too.
        return (
            [".".join(name.split(".")[-2:]) for name in names]
            if self._experts
            else _leaves_of(names)
        )


def _leaves_of(names: list[str]) -> list[str]:
    return [name.removesuffix(".0").rpartition(".")[2] for name in names]


def mixed_fusions(schemes: Mapping[str, str | None]) -> Iterator[tuple[Problem, str]]:
    """With each quantized layer that it concerns. A float layer's scheme is None."""
    for name, scheme in schemes.items():
        group = sorted(fused_with(name, schemes))
        if scheme is not None and len({schemes[each] for each in group}) > 1:
            leaves = _leaves_of(group)
            forms = (
                f"{leaf} in {schemes[n] or 'float'}" for leaf, n in zip(leaves, group, strict=True)
            )
            message = (
                f"servers fuse layers into {FUSED_INTO[leaves[0]]}, and refuse a mix of "
                f"{', '.join(forms)}"
            )
            skipped = "experts" if EXPERT.fullmatch(name) else " ".join(leaves)
            yield Problem(message, f"quantize them alike, or --skip {skipped}"), name


def in_a_line(verdicts: dict[str, dict[str, str | None]]) -> str:
    parts = []
    for name, reasons in verdicts.items():
        chips, server = [soc for soc, reason in reasons.items() if reason is None], SERVERS[name]
        reason = str(list(reasons.values())[-1])
        refusal = reason if reason.startswith(server.name) else f"{server} does not: {reason}"
        parts.append(f"{server} loads it on {_listed(chips, 'and')}" if chips else refusal)
    return f"Servers: {'; '.join(parts)}."


def _listed(items: Iterable[object], last_word: str = "or") -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} {last_word} {last}" if others else last
