"""Which of a model's layers are quantized, and why the others are not."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sized
from dataclasses import dataclass
from itertools import starmap
from typing import Any

import torch

from foothill.checkpoint.files.text import and_others
from foothill.checkpoint.roles import (
    EXPERT,
    EXPERT_LEAVES,
    ROUTER,
    first_name_of,
    is_language,
    is_needed_in_float,
)
from foothill.nn.layers.expert_layout import Layout, is_stack, obstacle_to_experts, stacked_experts
from foothill.nn.models.patterns import SYNTAX, matcher_of
from foothill.schemes.recipe import Recipe
from foothill.schemes.scheme import Scheme

# Modules, by the end of their class's name, that read the weights of these layers inside them.
_READ_BY_PARENTS = {
    "MambaMixer": ("dt_proj",),
    "Indexer": ("weights_proj",),
    "AltUp": ("correction_coefs", "prediction_coefs"),
    "Router": ("classifier",),
    "MessageGate": ("down_proj",),
    "HunYuanMoEV1Gate": ("wg",),
    "ErgoDecoderLayer": ("self_attn.o_proj",),
    "RwkvBlock": ("attention.output", "feed_forward.value"),
    "LSHSelfAttention": ("query_key", "value"),
    "ActDense": ("wo",),
    "AssistantForCausalLM": ("pre_projection",),
}


@dataclass(frozen=True)
class Selection:
    schemes: dict[str, Scheme]
    """For linear layers, and for whole blocks of stacked experts."""
    notes: list[str]
    """On the layers that stay in float although the user did not ask."""


def is_transposed(module: torch.nn.Module) -> bool:
    """GPT-2's Conv1D is a linear layer that stores [K, N]."""
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def outputs_and_inputs(module: Any) -> tuple[int, int]:
    rows, columns = module.weight.shape
    return (columns, rows) if is_transposed(module) else (rows, columns)


def linear_layers(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    return {
        name: module
        for name, module in model.named_modules()
        if name and (isinstance(module, torch.nn.Linear) or is_transposed(module))
    }


def is_in_language_part(model: Any) -> Callable[[str], bool]:
    """By a module's name. Only a model that also sees or hears has other parts."""
    if "text_config" not in getattr(getattr(model, "config", None), "sub_configs", ()):
        return lambda name: True
    parts = model.get_decoder(), model.get_output_embeddings()
    prefixes = tuple(f"{name}." for name, each in model.named_modules() if name and each in parts)
    return lambda name: is_language(name) and (parts[0] is model or f"{name}.".startswith(prefixes))


def select_layers(model: Any, recipe: Recipe, barred: Mapping[str, str] | None = None) -> Selection:
    """`barred` gives the caller's own reasons to keep layers in float."""
    stacks = stacked_experts(model)
    layers = linear_layers(model) | stacks
    output = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    skipped = {name for name, layer in layers.items() if layer is output}
    aliases = dict(_names_for_skipping(model)) if recipe.skip else {}
    for pattern in recipe.skip:
        matches = matcher_of(pattern)
        matching = {name for name, each in aliases.items() if any(map(matches, each))}
        if not matching:
            example = f", such as {next(iter(layers))}" if layers else ""
            raise ValueError(f"skip has {pattern!r}; it must match a layer{example}: {SYNTAX}")
        skipped |= matching
    if recipe.names_experts and not (stacks or any(map(EXPERT.fullmatch, layers))):
        raise ValueError("a scheme for the experts is given, but the model has none")

    selected, kept, is_own = {}, dict[str, list[str]](), is_in_language_part(model)
    for name in layers:
        scheme = recipe.experts if name in stacks or EXPERT.fullmatch(name) else recipe.linear
        if name in skipped or scheme is None:
            continue
        if not is_own(name):
            reason: str | None = "only the language part is quantized"
        elif _is_needed_in_float(model, name):
            reason = "servers need it so"
        elif _is_kept_in_float32(model, name):
            reason = "the model keeps it in float32"
        else:
            reason = (barred or {}).get(name) or obstacle_to(model, name, scheme)
        if reason:
            kept.setdefault(reason, []).append(name)
        else:
            selected[name] = scheme
    notes = [f"{and_others(names)}: left in float, as {why}" for why, names in kept.items()]
    if not selected:
        message = "the model has no float linear layer inside it left to quantize"
        raise ValueError("; ".join([message, *notes]))
    return Selection(selected, notes)


def _names_for_skipping(model: Any) -> Iterator[tuple[str, list[str]]]:
    """Recipes also name what always stays in float, such as a router, and use the file's names."""
    model_type = getattr(getattr(model, "config", None), "model_type", None)
    for name, module in model.named_modules():
        if name and next(module.parameters(recurse=False), None) is not None:
            # Servers stack a block's experts, so one of their layers stands for all.
            members = [f"{name}.0.{leaf}" for leaves in EXPERT_LEAVES for leaf in leaves]
            names = [name, *members * is_stack(module)]
            yield name, names + [first_name_of(each, model_type) for each in names]


def _holders_of(model: torch.nn.Module, name: str) -> Iterator[tuple[Any, str]]:
    """Each module that the layer is inside, and the path from there."""
    parts = name.split(".")
    for depth in range(len(parts)):
        yield model.get_submodule(".".join(parts[:depth])), ".".join(parts[depth:])


def _is_needed_in_float(model: torch.nn.Module, name: str) -> bool:
    is_named = is_needed_in_float(name) and not ROUTER.search(name)
    return is_named or any(starmap(_is_in_router, _holders_of(model, name)))


def _is_kept_in_float32(model: Any, name: str) -> bool:
    """diffusers' models ask such a module's parameters for their type."""
    return any(
        type(holder).__module__.startswith("diffusers.")
        and not set(path.split(".")).isdisjoint(
            getattr(holder, "_keep_in_fp32_modules", None) or ()
        )
        for holder, path in _holders_of(model, name)
    )


def _is_in_router(block: Any, path: str) -> bool:
    """A router lies beside experts, and has a router's name or ends in an output for each."""
    counts = [
        len(child) if isinstance(child, Sized) else getattr(child, "num_experts", 0)
        for name, child in block.named_children()
        if name == "experts" or type(child).__name__.endswith("Experts")
    ]
    if ROUTER.fullmatch(path):
        return bool(counts) or hasattr(block, "num_experts")
    if not counts or path.startswith("experts."):
        return False
    branch = torch.nn.Sequential(block.get_submodule(path.partition(".")[0]))
    sizes = [outputs_and_inputs(layer) for layer in linear_layers(branch).values()]
    return bool(sizes) and sizes[-1][0] in counts and sizes[-1][0] != sizes[0][1]


def obstacle_to(model: torch.nn.Module, name: str, scheme: Scheme) -> str | None:
    """Why a quantized layer could not stand in for this one."""
    layer = model.get_submodule(name)
    if is_stack(layer):
        return obstacle_to_experts(layer) or next(
            filter(None, starmap(scheme.obstacle, Layout.of(layer).shapes)), None
        )
    if any(starmap(_reads_weight_of, _holders_of(model, name))):
        return "its parent reads its weight"
    tensors = dict(layer.named_parameters()) | dict(layer.named_buffers())
    if "weight" not in tensors or tensors.keys() - {"weight", "bias"}:
        return "it holds more than a weight and a bias"
    if reason := scheme.obstacle(*outputs_and_inputs(layer)):
        return reason
    if _has_own_forward(layer) and not _acts_as_linear(layer):
        return "it has a forward of its own"
    return None


def _reads_weight_of(parent: Any, child: str) -> bool:
    if isinstance(parent, torch.nn.MultiheadAttention):
        return True
    if isinstance(parent, torch.nn.TransformerEncoderLayer):
        return bool(parent.self_attn.batch_first)  # Its fast path.
    if getattr(parent, "slow_but_exact", False) and parent.pretraining_tp > 1:
        return child in ("dense", "dense_4h_to_h")  # BLOOM.
    return type(parent).__module__.startswith("transformers.") and any(
        type(parent).__name__.endswith(end) and child in children
        for end, children in _READ_BY_PARENTS.items()
    )


def _has_own_forward(layer: torch.nn.Module) -> bool:
    is_usual = type(layer).forward is torch.nn.Linear.forward or (
        is_transposed(layer) and type(layer).__module__.startswith("transformers.")
    )
    return not is_usual or "forward" in vars(layer)


@torch.no_grad()
def _acts_as_linear(layer: Any) -> bool:
    """Many such forwards only spell the product differently, so try it, on small and large rows."""
    if len(inspect.signature(layer.forward).parameters) != 1:
        return False
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> torch.Tensor:
        values = torch.randn(shape, generator=generator).to(layer.weight.dtype)
        return values if layer.weight.is_meta else values.to(layer.weight.device)

    x = random(1, 3, outputs_and_inputs(layer)[1])
    x *= x.new_tensor([[0.01], [1], [64]])
    tensors = dict(layer.named_parameters())
    try:
        if layer.weight.is_meta:
            tensors = {name: random(*each.shape) for name, each in tensors.items()}
            given = torch.func.functional_call(layer, tensors, x)
        else:
            given = layer.forward(x)
    except (TypeError, ValueError, RuntimeError, IndexError):
        return False
    weight = tensors["weight"].T if is_transposed(layer) else tensors["weight"]
    expected = torch.nn.functional.linear(x, weight, tensors.get("bias"))
    if not isinstance(given, torch.Tensor) or given.shape != expected.shape:
        return False
    errors = (given.float() - expected.float()).norm(dim=-1)
    tolerance = max(2 * torch.finfo(x.dtype).eps, 1e-5)
    return bool((errors <= tolerance * expected.float().norm(dim=-1)).all())
