"""The layers that servers join into one matmul."""

from collections.abc import Container, Iterator, Mapping

from foothill.checkpoint.contents import Problem

_FUSED = {
    "qkv_proj": ("q_proj", "k_proj", "v_proj"),
    "gate_up_proj": ("gate_proj", "up_proj"),
    "w13": ("w1", "w3"),
    "fused_qkv_a_proj": ("q_a_proj", "kv_a_proj_with_mqa"),
    "in_proj_qkvz": ("in_proj_qkv", "in_proj_z"),
    "in_proj_ba": ("in_proj_b", "in_proj_a"),
}
_GROUP_OF = {member: fused for fused, members in _FUSED.items() for member in members}


def fused_with(name: str, names: Container[str]) -> list[str]:
    """The layer itself, and then those of `names` that are joined with it."""
    leaf = name.rpartition(".")[2]
    parent = name.removesuffix(leaf)
    others = (parent + each for each in _FUSED.get(_GROUP_OF.get(leaf, ""), ()) if each != leaf)
    return [name, *(each for each in others if each in names)]


def leaves_of(names: list[str]) -> list[str]:
    return [name.removesuffix(".0").rpartition(".")[2] for name in names]


def mixed_fusions(schemes: Mapping[str, str | None]) -> Iterator[tuple[Problem, str]]:
    """With each quantized layer that it concerns. A float layer's scheme is None."""
    for name, scheme in schemes.items():
        group = sorted(fused_with(name, schemes))
        if scheme is not None and len({schemes[each] for each in group}) > 1:
            leaves = leaves_of(group)
            forms = (
                f"{leaf} in {schemes[n] or 'float'}" for leaf, n in zip(leaves, group, strict=True)
            )
            message = (
                f"servers fuse layers into {_GROUP_OF[leaves[0]]}, and refuse a mix of "
                f"{', '.join(forms)}"
            )
            yield Problem(message, f"quantize them alike, or --skip {' '.join(leaves)}"), name
