"""A folder whose config.json has a quantization_config. Other methods' tensors are foreign."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from foothill.checkpoint.containers import attention, block_fp8
from foothill.checkpoint.containers.contents import Contents, Problem, Written
from foothill.checkpoint.containers.layer import StoredLayer, find_layer
from foothill.checkpoint.containers.settings import KEY, NOT_IMPLEMENTED, Section, settings_in
from foothill.checkpoint.containers.targets import Targets
from foothill.checkpoint.files import limits
from foothill.checkpoint.files.shards import Entry
from foothill.checkpoint.files.text import CheckpointError, require_at_most
from foothill.checkpoint.roles import EXPERT, float_linear_layers
from foothill.schemes import SCHEMES
from foothill.schemes.scheme import FLOATS, Scheme

NAME = "compressed-tensors"
STEM = "model"
DESCRIPTIONS: tuple[str, ...] = ("config.json",)
BIAS_DTYPE: str | None = None
SPLITS_FLOAT_EXPERTS = False

_WEIGHTS = ("weight", "weight_packed", "qweight")
_MXFP4_PARTS = ("_blocks", "_scales")
_ATTENTION = re.compile(r"(Attention|attn)\$?$")
_MIXED = "mixed-precision"
_FIELDS = {"num_bits": int, "type": str, "symmetric": bool, "strategy": str, "group_size": int}
_DEFAULTS = {"type": "int", "symmetric": True, "dynamic": False}
_SERVED_GROUP_SIZE = 32
_FP8_BLOCKS = f"{block_fp8.LABEL} of {NAME}"
_IN_THE_WEIGHTS = "weight_input", "weight_output"


class _Group(NamedTuple):
    scheme: Scheme | str
    """A label, if Foothill lacks it."""
    size: int
    targets: Targets
    block: tuple[int, int] | None


def stems_in(folder: Path, config: dict[str, Any]) -> list[str] | None:
    return [STEM] if settings_in(folder, config).content else None


def read(folder: Path, config: dict[str, Any], entries: dict[str, Entry]) -> Contents:
    settings, contents = settings_in(folder, config), Contents()
    contents.refuse(_rotations_at_run_time(settings), "rotate only the weights, as R1 and R2 do")
    if settings.section("sparsity_config").get("format", str) not in (None, "dense"):
        contents.refuse(settings.lacking("sparsity_config"), "save the weights dense")
    if settings.get("quant_method", str) == NAME:
        _read_layers(settings, entries, contents)
    else:
        _read_another_method(settings, entries, contents)
    contents.note_if_unused()
    return contents


def _rotations_at_run_time(settings: Section) -> list[CheckpointError]:
    groups, errors = settings.section("transform_config").section("config_groups"), []
    for name in groups.content:
        for step in groups.section(name).get("apply", list) or ():
            place = step.get("location") if isinstance(step, dict) else step
            if place not in _IN_THE_WEIGHTS:
                errors.append(groups.error(name, f"rotates {place} at run time{NOT_IMPLEMENTED}"))
    return errors[:1]


def _read_another_method(settings: Section, entries: dict[str, Entry], contents: Contents) -> None:
    method = settings.get("quant_method", str) or "unnamed"
    label = {"mxfp4": "MXFP4", "fp8": "FP8"}.get(method, method)
    if isinstance(algorithm := settings.content.get("quant_algo"), str):
        label += f" {algorithm}"
    block = block_fp8.block_in(settings, "weight_block_size") if method == "fp8" else None
    if block:
        label = block_fp8.LABEL + " in powers of two" * (
            settings.content.get("scale_fmt") == "ue8m0"
        )
        label += " with static inputs" * (settings.content.get("activation_scheme") == "static")
        for name, entry in entries.items():
            block_fp8.decode(entry, entries.get(f"{name}_scale_inv"), block, label, contents)
    for name, entry in entries.items():
        if entry.dtype not in (*FLOATS, "F64", "I64", "BOOL") and name not in contents.decoded:
            # DeepSeek-V4 has scales of another name, and FP4 experts.
            is_scaled = not block or f"{name.rpartition('.')[0]}.scale" in entries
            contents.foreign[name] = label if is_scaled else "FP8"
    contents.lacking += settings.lacking("kv_cache_scheme")


def describe(config: dict[str, Any], written: Written) -> dict[str, dict[str, Any]]:
    groups, is_mixed = {}, len(written.group_sizes) > 1
    quantization: dict[str, Any] = {"quant_method": NAME}
    for number, (scheme, size) in enumerate(written.group_sizes.items()):
        settings, layers = scheme.container_settings, written.layers_in(scheme)
        experts = [each["block"] for each in map(EXPERT.fullmatch, layers) if each]
        # Beside a class, servers would not look up the names of the layers that they fuse.
        names = [name for name in layers if not EXPERT.fullmatch(name)] + _within(experts)
        strategy = {"strategy": "group", "group_size": size} if size else {"strategy": "channel"}
        groups[f"group_{number}"] = {
            "targets": names if is_mixed else sorted(written.layer_classes),
            "weights": settings["weights"] | strategy,
            "input_activations": settings["input_activations"],
        } | ({"format": settings["format"]} if is_mixed else {})
        quantization["format"] = _MIXED if is_mixed else settings["format"]
        if experts and size:
            quantization["group_size"] = size  # Where vllm-ascend looks for it.
    quantization |= {"quantization_status": "compressed", "config_groups": groups}
    quantization["ignore"] = written.float_layers + _within(written.float_experts)
    return {"config.json": config | {KEY: quantization}}


def _within(blocks: list[str]) -> list[str]:
    return [rf"re:{re.escape(block)}(\.|$)" for block in dict.fromkeys(blocks)]


def _read_layers(settings: Section, entries: dict[str, Entry], contents: Contents) -> None:
    listed = settings.section("config_groups", required=True)
    require_at_most(settings.path, len(listed.content), "groups of layers", limits.GROUP_SIZES)
    groups, queries = [], Section(settings.path, "", {})
    for name in listed.content:
        group = listed.section(name, required=True)
        contents.refuse(group.lacking("output_activations"), "quantize without it")
        weights, targets = group.section("weights"), group.names("targets")
        if targets and not weights.content and all(_ATTENTION.search(each) for each in targets):
            queries = group.section("input_activations")
            continue
        scheme = _scheme_of(group, group.get("format", str) or settings.get("format", str))
        block = block_fp8.block_in(weights, "block_structure") if scheme == _FP8_BLOCKS else None
        groups.append(_Group(scheme, weights.group_size(), Targets(group, "targets"), block))
    _read_attention(settings, queries, entries, contents)
    block = next((each.block for each in groups if each.block), None)

    for name, entry in entries.items():
        prefix, _, part = name.rpartition(".")
        if (part in _WEIGHTS or part.endswith(_MXFP4_PARTS)) and entry.dtype not in FLOATS:
            is_reordered = f"{prefix}.weight_g_idx" in entries
            found = (
                f"{NAME} with reordered groups"
                if is_reordered
                else _find_layer(entries, entry, groups)
            )
            scales = entries.get(f"{name}_scale")
            if not isinstance(found, str):
                contents.add(found)
            elif not (
                found == _FP8_BLOCKS
                and block
                and block_fp8.decode(entry, scales, block, found, contents)
            ):
                contents.foreign[name] = found
        elif part == "weight_shape" and not any(f"{prefix}.{each}" in entries for each in _WEIGHTS):
            raise CheckpointError(entry.path, f"the tensor {prefix}.weight_packed is missing")
    if contents.layers:
        try:
            _note_lapses(settings, groups, entries, contents)
        except ModuleNotFoundError as error:  # `inspect` can do without the patterns.
            cause = f"has `re:` patterns, and matching them needs {error.name}: pip install regex"
            contents.unread = CheckpointError(settings.path, cause)


def _read_attention(
    settings: Section, queries: Section, entries: dict[str, Entry], contents: Contents
) -> None:
    cache = settings.section("kv_cache_scheme")
    if cache.content or queries.content:
        found = attention.of_compressed_tensors(cache, queries, entries)
        contents.attention = found or {}
        if found is None:
            error = settings.error("kv_cache_scheme", f"is set{NOT_IMPLEMENTED}")
            contents.refuse([error], "quantize without it")


def _scheme_of(group: Section, format: str | None) -> Scheme | str:
    weights, inputs = _stated(group.section("weights")), _stated(group.section("input_activations"))
    for scheme in SCHEMES.values():
        wanted = scheme.container_settings
        if (
            scheme.container == NAME
            and format in (wanted["format"], _MIXED)
            and weights.get("strategy", "channel") in wanted["strategies"]
            and (wanted["weights"] | {"dynamic": False}).items() <= weights.items()
            and bool(inputs) == bool(wanted["input_activations"])
            and (wanted["input_activations"] or {}).items() <= inputs.items()
        ):
            return scheme
    fp8 = {"num_bits": 8, "type": "float", "symmetric": True}
    by_groups = fp8 | {"strategy": "group", "dynamic": True}
    if (fp8 | {"strategy": "block"}).items() <= weights.items() and (
        by_groups.items() <= inputs.items()
    ):
        return _FP8_BLOCKS
    sides = [
        _in_words(each, side) for each, side in ((weights, "weights"), (inputs, "inputs")) if each
    ]
    return f"{NAME} {format} with {' and '.join(sides) or 'no settings'}"


def _stated(side: Section) -> dict[str, Any]:
    if not side.content:
        return {}
    typed = {key: side.get(key, kind, key == "num_bits") for key, kind in _FIELDS.items()}
    typed["dynamic"] = side.content.get("dynamic")
    return _DEFAULTS | {key: value for key, value in typed.items() if value is not None}


def _in_words(side: dict[str, Any], noun: str) -> str:
    kinds = "dynamic " * bool(side["dynamic"]) + "asymmetric " * (not side["symmetric"])
    type = f"{side['type'].upper().replace('FLOAT', 'FP')}{side['num_bits']}"
    return f"{kinds}{type} {noun} by {side.get('strategy', 'tensor')}"


def _find_layer(
    entries: dict[str, Entry], weight: Entry, groups: list[_Group]
) -> StoredLayer | str:
    """Its group is the one that names it most closely, of those that its shapes fit."""
    prefix, _, part = weight.name.rpartition(".")
    fitting: list[tuple[_Group, StoredLayer | str]] = []
    errors = []
    for group in groups:
        if isinstance(group.scheme, str):
            fitting.append((group, group.scheme))
        elif group.scheme.parts[0] == part:
            try:
                fitting.append((group, find_layer(entries, weight, group.scheme, (group.size,))))
            except CheckpointError as error:
                errors.append(error)
    if not fitting:
        raise (
            errors[0]
            if errors
            else weight.error(f"is {weight.dtype}, and fits none of config_groups")
        )
    if len(_meanings(fitting)) > 1:
        closeness = [group.targets.closeness(prefix) for group, _ in fitting]
        fitting = [
            each for each, own in zip(fitting, closeness, strict=True) if own == max(closeness)
        ]
    if len(meanings := _meanings(fitting)) > 1:
        raise weight.error(
            f"fits both {meanings[0]} and {meanings[1]}, and targets do not say which"
        )
    return fitting[0][1]


def _meanings(fitting: list[tuple[_Group, StoredLayer | str]]) -> list[str]:
    return sorted(
        {
            each
            if isinstance(each, str)
            else f"{each.scheme} in groups of {min(each.group_size or each.k, each.k)}"
            for _, each in fitting
        }
    )


def _note_lapses(
    settings: Section, groups: list[_Group], entries: dict[str, Entry], contents: Contents
) -> None:
    """Servers go by the config, where Foothill goes by the tensors."""
    ignored = Targets(settings, "ignore")

    def is_targeted(name: str) -> bool:
        return any(each.targets.closeness(name) for each in groups) and not ignored.closeness(name)

    quantized = {name.rpartition(".")[0] for name in (*contents.foreign, *contents.decoded)}
    for name in filter(is_targeted, float_linear_layers(entries, {*contents.layers, *quantized})):
        message = f"{name} is in float, but the config's targets take it as quantized"
        contents.lapses["float layers are listed"] = Problem(
            message, "add every float layer and expert to ignore"
        )
        break
    for scheme in {SCHEMES[each.scheme] for each in contents.layers.values()}:
        format, own = settings.get("format", str), scheme.container_settings
        if own["format"].startswith("mx") and own["input_activations"] and format != _MIXED:
            contents.lapses["MX is mixed-precision"] = Problem(
                f"under the format {format}, the loader drops the activations' settings",
                f'set the format at the top of {KEY} to "{_MIXED}" and keep the groups\' own, or '
                f"repack it with `foothill quantize --scheme {scheme.runs_as}`",
            )
    size = settings.get("group_size", int) or _SERVED_GROUP_SIZE
    for name, layer in contents.layers.items():
        expert = EXPERT.fullmatch(name)
        if expert and int(expert["number"]) > 0:
            continue
        if not is_targeted(name):
            message = f"{name} is quantized, but the config's targets and ignore take it as float"
            contents.lapses["quantized layers are targeted"] = Problem(
                message, "correct those lists"
            )
        if expert and layer.group_size not in (0, size):
            message = (
                f"the experts have groups of {layer.group_size}, which the server takes for {size}"
            )
            fix = f'put "group_size": {layer.group_size} at the top of {KEY}'
            contents.lapses["group_size at the top"] = Problem(message, fix)
