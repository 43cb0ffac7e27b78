"""What a server makes of a layer, as far as its name tells."""

import re
from collections.abc import Container, Iterator, Mapping

from foothill.checkpoint.files.shards import Entry

_FUSED = {
    "qkv_proj": ("q_proj", "k_proj", "v_proj"),
    "gate_up_proj": ("gate_proj", "up_proj"),
    "w13": ("w1", "w3"),
    "fused_qkv_a_proj": ("q_a_proj", "kv_a_proj_with_mqa"),
    "in_proj_qkvz": ("in_proj_qkv", "in_proj_z"),
    "in_proj_ba": ("in_proj_b", "in_proj_a"),
}
FUSED_INTO = {member: fused for fused, members in _FUSED.items() for member in members}
FOLLOWED_IN_FUSION = {member for members in _FUSED.values() for member in members[:-1]}


EXPERT = re.compile(r"(?P<block>.*\bexperts)\.(?P<number>\d{1,9})\.(?P<leaf>\w+)")
"""A routed expert's layer."""
EXPERT_LEAVES = ("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2")
RENAMED_BY_TRANSFORMERS = ("mixtral", "minimax", "minimax_m2")
STACKED_EXPERTS = re.compile(r"(?P<block>.*\bexperts)\.down_proj")
"""The tensor that stands for a block whose experts are stored as one."""
VOCABULARY = re.compile(r"(^|\.)(embed_tokens|wte|embed_in|embed_out|lm_head)$")
NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")
"""Of a decoder layer or an expert."""


_OTHER_TOWER = re.compile(r"vis(ual|ion)|audio|encoder|multi_modal|vqmodel")
PREDICTION_MODULE = re.compile(r"(^|\.)mtp(_\w+)?\.")
DRAFT_ROTATION = "rot.weight"
"""QuaRot's, for the layer that predicts further."""
_NO_LINEAR_LAYER = re.compile(r"embed|(^|\.)(wte|wpe|lm_head|head|output|eh_proj)$")
ROUTER = re.compile(r"(^|\.)(gate|router|router_gate)(\.\w+)*$")
_STAYS_IN_FLOAT = re.compile(
    r"(^|\.)(kv_b_proj|shared_expert_gate|indexer\.(wk|(scorer\.)?weights_proj)"
    r"|compressor\.(indexer\.)?(wkv|wgate|kv_proj|gate_proj))$"
)


def is_diffusion(config: Mapping[str, object]) -> bool:
    return "_class_name" in config  # diffusers writes that key.


def first_name_of(name: str, model_type: object) -> str:
    """What servers know a layer by, where transformers renames it as it stacks the experts."""
    is_renamed = model_type in RENAMED_BY_TRANSFORMERS
    return name.replace(".mlp.", ".block_sparse_moe.") if is_renamed else name


def is_language(name: str) -> bool:
    return not (_OTHER_TOWER.search(name) or PREDICTION_MODULE.search(name))


def is_needed_in_float(name: str) -> bool:
    """By every server: routers, and what the attention folds in or reads directly."""
    return bool(ROUTER.search(name) or _STAYS_IN_FLOAT.search(name))


def float_matrices(entries: Mapping[str, Entry], quantized: Container[str]) -> dict[str, Entry]:
    """By their layers' names."""
    weights = {
        name.removesuffix(".weight"): each
        for name, each in entries.items()
        if name.endswith(".weight")
    }
    return {
        name: each
        for name, each in weights.items()
        if len(each.shape) == 2 and name not in quantized
    }


def float_linear_layers(entries: Mapping[str, Entry], quantized: Container[str]) -> Iterator[str]:
    """Those that a server would quantize unless it is told. The first expert stands for all."""
    for name in float_matrices(entries, quantized):
        expert = EXPERT.fullmatch(name)
        is_own = not _NO_LINEAR_LAYER.search(name) and (
            name.endswith("_proj") or not is_needed_in_float(name)
        )
        if is_own and is_language(name) and not (expert and int(expert["number"])):
            yield name
    for stack in filter(None, map(STACKED_EXPERTS.fullmatch, filter(is_language, entries))):
        yield f"{stack['block']}.0.down_proj"


def fused_with(name: str, names: Container[str]) -> list[str]:
    """The layer itself, and then those of `names` that are joined with it."""
    leaf = name.rpartition(".")[2]
    parent = name.removesuffix(leaf)
    others = (parent + each for each in _FUSED.get(FUSED_INTO.get(leaf, ""), ()) if each != leaf)
    return [name, *(each for each in others if each in names)]
