"""A block's experts in a checkpoint, which holds them singly or stacked."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.containers.layer import StoredLayer
from foothill.checkpoint.files.shards import Entry
from foothill.checkpoint.roles import EXPERT, EXPERT_LEAVES, STACKED_EXPERTS
from foothill.nn.layers.expert_layout import (
    ROLES,
    FloatLayer,
    Layout,
    obstacle_to_experts,
    stacked_experts,
)
from foothill.nn.models.renaming import renamed
from foothill.schemes.scheme import FLOATS


@dataclass
class StoredExperts:
    prefix: str
    layout: Layout
    leaves: tuple[str, ...] = ROLES
    members: list[list[StoredLayer | tuple[Entry, Entry | None]]] = field(default_factory=list)
    """For each expert and role: a quantized layer, or a weight and a bias."""
    stacks: dict[str, Entry] = field(default_factory=dict)
    """In their place, by the names of the module's parts."""
    turned: set[str] = field(default_factory=set)
    """The stacks that the module holds transposed."""

    @property
    def quantized(self) -> list[StoredLayer]:
        return [each for layers in self.members for each in layers if isinstance(each, StoredLayer)]

    def entries(self, number: int | None = None) -> Iterator[Entry]:
        yield from self.stacks.values()
        for layers in self.members if number is None else self.members[number : number + 1]:
            for each in layers:
                yield from (
                    each.parts.values() if isinstance(each, StoredLayer) else filter(None, each)
                )

    def read(self, number: int) -> list[StoredLayer | FloatLayer]:
        if not self.stacks:
            layers = self.members[number]
            return [
                each if isinstance(each, StoredLayer) else read_floats(*each) for each in layers
            ]
        parts = {name: entry.member(number).read() for name, entry in self.stacks.items()}
        return [*self.layout.layers_of(parts | {name: parts[name].T for name in self.turned})]


def read_floats(weight: Entry, bias: Entry | None) -> FloatLayer:
    return weight.read(), None if bias is None else bias.read()


def find_experts(
    checkpoint: Checkpoint, skeleton: Any, wanted: Mapping[str, Any]
) -> dict[str, StoredExperts]:
    """By the model's names. Those that are stored in another way are left to transformers."""
    modules = {
        name: each
        for name, each in stacked_experts(skeleton).items()
        if not obstacle_to_experts(each)
    }
    blocks: dict[str, list[re.Match[str]]] = defaultdict(list)
    for name in checkpoint.entries if modules else ():
        match = STACKED_EXPERTS.fullmatch(name) or EXPERT.match(name)
        if match and (
            match.re is not EXPERT or any(match["leaf"] in each for each in EXPERT_LEAVES)
        ):
            blocks[f"{match['block']}.down_proj"].append(match)

    found: dict[str, StoredExperts] = {}
    for stored, own, converter in renamed(skeleton, wanted, list(blocks)):
        name, members = own.removesuffix(".down_proj"), blocks[stored]
        steps = [type(each).__name__ for each in converter.operations] if converter else []
        if name not in modules or (
            stored in checkpoint.entries and steps not in ([], ["Transpose"])
        ):
            continue
        experts = StoredExperts(members[0]["block"], Layout.of(modules[name]))
        if name in found or (stored in checkpoint.entries and len(members) > 1):
            raise CheckpointError(
                checkpoint.folder, f"has the experts of {name} twice; keep one form"
            )
        if stored in checkpoint.entries:
            _find_stacks(checkpoint, experts, modules[name], may_turn=bool(steps))
        else:
            _find_members(checkpoint, experts, members)
        found[name] = experts
    return found


def _find_stacks(
    checkpoint: Checkpoint, experts: StoredExperts, module: Any, may_turn: bool
) -> None:
    for part in experts.layout.parts:
        name, shape = f"{experts.prefix}.{part}", tuple(module.get_parameter(part).shape)
        # As transformers does, it turns only what does not fit.
        if (
            may_turn
            and len(shape) == 3
            and name in checkpoint.entries
            and checkpoint.entries[name].shape != shape
        ):
            experts.turned.add(part)
            shape = shape[0], shape[2], shape[1]
        experts.stacks[part] = _float_entry(checkpoint, name, shape)


def _find_members(
    checkpoint: Checkpoint, experts: StoredExperts, members: list[re.Match[str]]
) -> None:
    layout = experts.layout
    experts.leaves = next(leaves for leaves in EXPERT_LEAVES if members[0]["leaf"] in leaves)
    for member in members:
        if int(member["number"]) >= layout.count:
            cause = f"has no place for the tensor {member.string}"
            raise CheckpointError(checkpoint.config_path, cause)
    for number in range(layout.count):
        experts.members.append([])
        for leaf, (n, k) in zip(experts.leaves, layout.shapes, strict=True):
            name = f"{experts.prefix}.{number}.{leaf}"
            if layer := checkpoint.layers.get(name):
                layer.require_fit(n, k, layout.has_bias)
                experts.members[-1].append(layer)
            else:
                bias = _float_entry(checkpoint, f"{name}.bias", (n,)) if layout.has_bias else None
                experts.members[-1].append(
                    (_float_entry(checkpoint, f"{name}.weight", (n, k)), bias)
                )


def _float_entry(checkpoint: Checkpoint, name: str, shape: tuple[int, ...]) -> Entry:
    entry = checkpoint.entries.get(name)
    if entry is None:
        raise checkpoint.missing(name)
    if entry.shape != shape:
        raise entry.error(f"has shape {list(entry.shape)}; config.json needs {list(shape)}")
    if entry.dtype not in FLOATS:
        raise entry.error(f"is {entry.dtype}; it must be {' or '.join(FLOATS)}")
    return entry
