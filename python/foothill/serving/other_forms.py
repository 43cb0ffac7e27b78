"""What a checkpoint holds beside layers in a known scheme, as a server would take it."""

import re
from collections.abc import Iterator
from dataclasses import replace

from foothill.checkpoint.containers.contents import Problem
from foothill.checkpoint.reader import Checkpoint
from foothill.checkpoint.roles import NUMBER
from foothill.schemes.scheme import Header, Sizes
from foothill.serving.deployment import Kind, needs_a_950
from foothill.serving.servers import Server
from foothill.settings import soc_family

_NOMINAL = 6144


def other_layers(checkpoint: Checkpoint) -> dict[str, Kind]:
    """Those without a scheme. Unless the sizes are known, nominal ones serve to try schemes."""
    blocks = checkpoint.blocks
    labels = checkpoint.foreign | {name: each.label for name, each in blocks.items()}
    kinds = {}
    for entry in sorted(map(checkpoint.entries.__getitem__, labels), key=lambda each: each.nbytes):
        name = re.sub(r"\.(weight\..*|\w+)$", "", entry.name)
        *experts, n, k = (_NOMINAL,) * (2 - len(entry.shape)) + entry.shape
        block = blocks.get(entry.name)
        sizes = Sizes(n, k) if block else Sizes(_NOMINAL, _NOMINAL)
        own = NUMBER.sub("0", f"{name}.0.down_proj" if name.endswith("experts") else name)
        count = experts[0] if experts and name.endswith("experts") else 0
        kinds[name] = Kind(own, None, sizes, experts=count, label=labels[entry.name])
        if any(f"{name}.{part}" in checkpoint.entries for part in ("bias", "down_proj_bias")):
            kinds[name] = replace(kinds[name], parts=(("bias", Header("F32", (sizes.n,))),))
        if block:
            kinds[name] = replace(kinds[name], block=block.block)
    return kinds


def problems_beside_layers(
    checkpoint: Checkpoint, server: Server | None
) -> Iterator[tuple[Problem, str]]:
    """Each with the module that it concerns."""
    for entry, _ in checkpoint.strays:
        owner, _, part = entry.name.rpartition(".")
        message = f"servers have no place for a layer's {part}"
        yield Problem(message, "quantize the model again, without the step that adds it"), owner
    fix = "quantize the model again, with its attention in float"
    for name, each in checkpoint.attention.items():
        if needs_a_950(each.form):
            yield Problem(f"the model has {each.form}, which needs a 950", fix), name
        elif server and each.form not in server.attention:
            yield Problem(f"{server} does not load {each.form}", fix), name
        elif server and soc_family() in server.refused_cases(each.form):
            yield (
                Problem(f"{server} does not load {each.form} on the {soc_family()}", fix),
                name,
            )
