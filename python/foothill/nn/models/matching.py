"""Holds a checkpoint's headers against the model that its config describes."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import prod
from typing import Any

import torch

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.containers.attention import StoredAttention
from foothill.checkpoint.containers.layer import StoredLayer
from foothill.checkpoint.files.shards import Entry
from foothill.checkpoint.files.text import and_others
from foothill.checkpoint.outline import Outline
from foothill.checkpoint.reader import is_idle_zero_point
from foothill.checkpoint.roles import NUMBER, is_language
from foothill.nn.models.renaming import renamed
from foothill.nn.models.selection import linear_layers, outputs_and_inputs
from foothill.nn.models.stored_experts import StoredExperts, find_experts
from foothill.schemes.scheme import FLOATS

# Older files hold these tables, which the model now computes from its config.
_COMPUTED = re.compile(r"(^|\.)(inv_freq|position_ids|masked_bias|causal_mask)$")

_IsUnused = Callable[[str, Entry], bool]


class UnplacedLayerError(CheckpointError):
    """A quantized layer where the library's model has another kind. A server's may have a place."""


@dataclass
class Match:
    """Keys are the model's names, which need not be the file's."""

    checkpoint: Checkpoint
    ties: list[list[str]]
    """The names of each tensor that has several."""
    floats: dict[str, Entry] = field(default_factory=dict)
    layers: dict[str, StoredLayer] = field(default_factory=dict)
    experts: dict[str, StoredExperts] = field(default_factory=dict)
    """For the modules that hold them stacked."""
    attention: dict[str, StoredAttention] = field(default_factory=dict)
    converted: list[Entry] = field(default_factory=list)
    """transformers joins or splits these as it loads."""
    added_biases: dict[str, Entry] = field(default_factory=dict)
    """For modules that have none of their own. Smoothing with a shift makes them."""
    left_out: list[Entry] = field(default_factory=list)
    """They have no part in predicting the next token of a text."""
    unplaced: list[Entry] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        notes = []
        if names := [entry.name for entry in self.left_out]:
            notes.append(f"{and_others(names)}: left out, as predicting text does not use them")
        if self.checkpoint.blocks:
            notes.append("its block-scaled FP8 weights are read as bfloat16")
        if "auto_map" in self.checkpoint.config:
            notes.append("config.json names code of its own; transformers' model stands in for it")
        return notes

    def require_all_placed(self) -> None:
        for entry in self.unplaced:
            raise _no_place(self.checkpoint, entry)


def match_tensors(checkpoint: Checkpoint, skeleton: Any) -> Match:
    """Refuses a tensor that is missing or misshapen, or that belongs to a larger such model."""
    wanted = skeleton.state_dict(keep_vars=True)
    names_of: dict[int, list[str]] = {}
    for name, tensor in wanted.items():
        names_of.setdefault(id(tensor), []).append(name)
    match = Match(checkpoint, [names for names in names_of.values() if len(names) > 1])
    match.experts = find_experts(checkpoint, skeleton, wanted)
    taken = {entry.name for each in match.experts.values() for entry in each.entries()}
    layers = {
        name: each for name, each in checkpoint.layers.items() if each.weight.name not in taken
    }
    quantized = {f"{name}.weight": layer for name, layer in layers.items()}
    entries = {name: entry for name, entry in checkpoint.unquantized.items() if name not in taken}
    linears = linear_layers(skeleton)
    is_unused = _unused_tensors(checkpoint, skeleton, wanted)

    provided = {
        f"{name}.{part}": each.prefix
        for name, each in match.experts.items()
        for part in each.layout.parts
    }
    stacked: Counter[str] = Counter()
    extras: dict[str, Entry] = {}
    for stored, name, converter in renamed(skeleton, wanted, [*quantized, *entries]):
        if name in provided and converter is None:
            cause = f"has both {provided[name]} and {stored}; keep one"
            raise CheckpointError(checkpoint.folder, cause)
        if stored in quantized and is_unused(name, quantized[stored].weight):
            match.left_out += quantized[stored].parts.values()
        elif stored in quantized:
            module = name.removesuffix(".weight")
            if converter is not None or module not in linears:
                cause = f"has no linear layer in {type(skeleton).__name__} to go to"
                raise UnplacedLayerError(*quantized[stored].weight.error(cause).args)
            has_bias = linears[module].bias is not None
            quantized[stored].require_fit(*outputs_and_inputs(linears[module]), has_bias)
            match.layers[module] = quantized[stored]
            provided |= dict.fromkeys([name, f"{module}.bias"], stored)
        elif name not in wanted:
            extras[name] = entries[stored]
        elif converter is None:
            _require_form(entries[stored], wanted[name])
            match.floats[name], provided[name] = entries[stored], stored
        else:
            match.converted.append(entries[stored])
            first, *others = converter.target_patterns
            provided |= {name.replace(first, each): stored for each in (first, *others)}
            if not others and any("*" in each for each in converter.source_patterns):
                stacked[name] += prod(entries[stored].shape)

    _require_complete(match, skeleton, names_of.values(), provided)
    for name, count in stacked.items():
        if count != wanted[name].numel():
            cause = f"has {count} values for {name}; config.json needs {list(wanted[name].shape)}"
            raise CheckpointError(checkpoint.folder, cause)
    _sort_extras(match, skeleton, wanted, extras, is_unused)
    if checkpoint.attention:
        _place_attention(match, skeleton, provided)
    return match


def _place_attention(match: Match, skeleton: Any, provided: dict[str, str]) -> None:
    """A module is found by its layers' names."""
    owners = {stored.rsplit(".", 2)[0]: name.rsplit(".", 2)[0] for name, stored in provided.items()}
    outline = Outline(match.checkpoint)
    left_out = {entry.name.rsplit(".", 2)[0] for entry in match.left_out}
    for owner, stored in match.checkpoint.attention.items():
        if owner in left_out and owner not in owners:
            match.left_out += stored.entries
            continue
        if owner not in owners:
            raise CheckpointError(match.checkpoint.config_path, f"has no place for {owner}")
        module = skeleton.get_submodule(name := owners[owner])
        if stored.is_latent and (hasattr(module, "indexer") or f"{name}.kv_b_proj" in match.layers):
            cause = f"{owner} has {stored.form} with an indexer or a quantized kv_b_proj"
            raise UnplacedLayerError(match.checkpoint.folder, f"{cause}, which is not implemented")
        for role, rounding in stored.roundings.items():
            counts = {1}
            if role == "q" or not stored.is_latent:
                counts.add((outline.heads if role == "q" else outline.key_value_heads) or 1)
            if role != "q" and hasattr(module, f"{role}_proj"):
                counts.add(outputs_and_inputs(module.get_submodule(f"{role}_proj"))[0])
            if rounding.scale and prod(rounding.scale.shape) not in counts:
                needed = " or ".join(map(str, sorted(counts)))
                cause = f"has shape {list(rounding.scale.shape)}; it must have {needed} values"
                raise rounding.scale.error(cause)
        match.attention[name] = stored


def _require_form(entry: Entry, tensor: torch.Tensor) -> None:
    if entry.shape != tensor.shape:
        raise entry.error(f"has shape {list(entry.shape)}; config.json needs {list(tensor.shape)}")
    is_float = isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point()
    if is_float and entry.dtype not in (*FLOATS, "F64"):
        raise entry.error(f"is {entry.dtype}; it must be {' or '.join(FLOATS)}")


def _require_complete(
    match: Match, skeleton: Any, tensors: Iterable[list[str]], provided: dict[str, str]
) -> None:
    optional = getattr(skeleton, "_keys_to_ignore_on_load_missing", None) or ()
    for names in tensors:
        absent = [name for name in names if name not in provided]
        # A quantized layer has no float weight to share.
        shared = any(
            name in provided and name.rpartition(".")[0] not in match.layers for name in names
        )
        if absent and not shared and not any(re.search(each, absent[0]) for each in optional):
            raise match.checkpoint.missing(absent[0])


def _unused_tensors(checkpoint: Checkpoint, skeleton: Any, wanted: Any) -> _IsUnused:
    declared = skeleton._keys_to_ignore_on_load_unexpected or ()
    is_language_part = "text_config" in checkpoint.config
    further = Outline(checkpoint).tensors_that_predict_further()
    return lambda name, entry: name not in wanted and bool(
        entry.name in further
        or (is_language_part and not is_language(entry.name))
        or any(re.search(pattern, name) for pattern in declared)
    )


def _sort_extras(
    match: Match, skeleton: Any, wanted: Any, extras: dict[str, Entry], is_unused: _IsUnused
) -> None:
    modules = dict(skeleton.named_modules())
    kinds = {NUMBER.sub("", name) for name in wanted}
    for name, entry in extras.items():
        owner, _, part = name.rpartition(".")
        is_mask = part == "bias" and len(entry.shape) == 4
        if _COMPUTED.search(name) or is_mask or is_idle_zero_point(entry):
            continue
        if part == "bias" and _takes_bias(modules.get(owner), entry):
            match.added_biases[owner] = entry
        elif is_unused(name, entry):
            match.left_out.append(entry)
        elif NUMBER.sub("", name) in kinds or f"{owner}.weight" in wanted:
            raise _no_place(match.checkpoint, entry)
        else:
            match.unplaced.append(entry)


def _takes_bias(module: Any, entry: Entry) -> bool:
    is_plain = type(module) in (torch.nn.Linear, torch.nn.LayerNorm)
    is_norm = type(module).__name__.endswith("Norm") and not hasattr(module, "bias")
    weight = getattr(module, "weight", None)
    fits = weight is not None and entry.shape == weight.shape[:1] and entry.dtype in FLOATS
    return fits and (is_plain or is_norm)


def _no_place(checkpoint: Checkpoint, entry: Entry) -> CheckpointError:
    return CheckpointError(checkpoint.config_path, f"has no place for the tensor {entry.name}")
