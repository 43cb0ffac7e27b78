"""How a checkpoint rounds the queries, keys and values of its attention."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from foothill.checkpoint.containers.settings import Section
from foothill.checkpoint.files.shards import Entry
from foothill.checkpoint.files.text import CheckpointError
from foothill.schemes.scheme import FLOATS

INT8_CACHE, INT8_INDEXER = "an INT8 cache", "an INT8 indexer"
_ROLES = "qkv"
_TYPES = {"INT8": "int8", "FP8": "float8_e4m3fn"}
_CLAUSE = r"(?:(?P<roles>[QKV]+)_)?(?P<type>INT8|FP8)(?P<dynamic>_DYNAMIC)?(?:_|$)"
_MARKS = re.compile(r"(?P<owner>.+)\.(?:[kv]_proj\.kv_cache_scale|fa_[qkv]\.scale|quant_type)")


class Rounding(NamedTuple):
    """A value becomes (code - offset) * scale."""

    type: str
    scale: Entry | None
    """For the whole, each head or each channel. None to find one for each token and head."""
    offset: Entry | None = None


@dataclass
class StoredAttention:
    form: str
    """As servers.toml names it."""
    roundings: dict[str, Rounding] = field(default_factory=dict)
    """By q, k or v."""
    is_latent: bool = False
    """Then k is the latent, which is also the value, and q has absorbed the keys' weights."""
    unused: list[Entry] = field(default_factory=list)

    @property
    def entries(self) -> list[Entry]:
        tables = (table for each in self.roundings.values() for table in (each.scale, each.offset))
        return [*filter(None, tables), *self.unused]


def of_modelslim(
    path: Path, description: dict[str, Any], entries: dict[str, Entry]
) -> dict[str, StoredAttention]:
    """By the module's name. What is not known is left out, for the caller to find."""
    found = {}
    for owner in dict.fromkeys(
        each["owner"] for each in map(_MARKS.fullmatch, description) if each
    ):
        stated = description.get(f"{owner}.quant_type")
        if f"{owner}.k_proj.kv_cache_scale" in entries:
            if description.get("kv_cache_type") == "C8":
                found[owner] = _int8_cache(path, owner, entries)
        elif owner.endswith(".indexer") and stated in ("QK_INT8_DYNAMIC", "INT8_DYNAMIC"):
            rotations = (entries.get(f"{owner}.{role}_rot") for role in "qk")
            found[owner] = StoredAttention(INT8_INDEXER, unused=[*filter(None, rotations)])
        elif f"{owner}.fa_k.scale" in entries and description.get("fa_quant_type"):
            clauses = str(stated or "INT8")
            if re.fullmatch(f"(?:{_CLAUSE})+", clauses):
                found[owner] = _fa3(path, owner, clauses, description["fa_quant_type"], entries)
    return found


def _int8_cache(path: Path, owner: str, entries: dict[str, Entry]) -> StoredAttention:
    roundings = {
        role: _static(path, "int8", f"{owner}.{role}_proj.kv_cache_", "offset", entries)
        for role in "kv"
    }
    is_shifted = any(each.offset and each.offset.read().any() for each in roundings.values())
    return StoredAttention(INT8_CACHE + " with zero points" * is_shifted, roundings)


def _fa3(
    path: Path, owner: str, clauses: str, method: Any, entries: dict[str, Entry]
) -> StoredAttention:
    roundings = {}
    for clause in re.finditer(_CLAUSE, clauses):
        for role in (clause["roles"] or _ROLES).lower():
            type, prefix = _TYPES[clause["type"]], f"{owner}.fa_{role}."
            roundings[role] = (
                Rounding(type, None)
                if clause["dynamic"]
                else _static(path, type, prefix, "offset", entries)
            )
    is_latent = f"{owner}.kv_b_proj.weight" in entries
    # msmodelslim measures a latent twice, and rounds it once.
    tables = roundings.pop("v")[1:] if is_latent and "v" in roundings else ()
    kind = "FP8" if "FP8" in clauses else "INT8"
    form = f"{kind} {'latent ' * is_latent}attention" + f" as {method}" * (method != "FAKQuant")
    return StoredAttention(form, roundings, is_latent, [*filter(None, tables)])


def of_compressed_tensors(
    cache: Section, queries: Section, entries: dict[str, Entry]
) -> dict[str, StoredAttention] | None:
    """None for what is not known. `queries` is empty unless a group targets the attention."""
    types = {"k": _type_of(cache), "v": _type_of(cache)}
    types |= {"q": _type_of(queries)} if queries.content else {}
    owners = [name.removesuffix(".k_scale") for name in entries if name.endswith(".k_scale")]
    if None in types.values() or any(f"{each}.kv_b_proj.weight" in entries for each in owners):
        return None
    if not owners:
        raise CheckpointError(cache.path, f"has a {cache.name[:-1]}, and no tensor is a k_scale")
    form = f"compressed-tensors' {'attention' if queries.content else 'cache'}"
    return {
        owner: StoredAttention(
            form,
            {
                role: _static(cache.path, str(type), f"{owner}.{role}_", "zero_point", entries)
                for role, type in types.items()
            },
        )
        for owner in owners
    }


def _type_of(settings: Section) -> str | None:
    is_known = (
        settings.get("num_bits", int) == 8
        and settings.get("strategy", str) in (None, "tensor", "attn_head")
        and not settings.content.get("dynamic")
    )
    types = {"int": _TYPES["INT8"], "float": _TYPES["FP8"]}
    return types.get(settings.get("type", str) or "int") if is_known else None


def _static(path: Path, type: str, prefix: str, offset: str, entries: dict[str, Entry]) -> Rounding:
    scale, shift = entries.get(f"{prefix}scale"), entries.get(prefix + offset)
    if scale is None:
        raise CheckpointError(path, f"the tensor {prefix}scale is missing")
    if scale.dtype not in FLOATS:
        raise scale.error(f"is {scale.dtype}; it must be {' or '.join(FLOATS)}")
    if shift is not None and shift.shape != scale.shape:
        raise shift.error(f"has shape {list(shift.shape)}; its scale has {list(scale.shape)}")
    return Rounding(type, scale, shift)
