"""`save_pretrained` for a model with quantized layers. It writes what `quantize` would."""

import copy
import gc
import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from foothill.arrays._backend import Array
from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.containers.contents import Contents
from foothill.checkpoint.containers.layer import StoredLayer
from foothill.checkpoint.files.limits import byte_count
from foothill.checkpoint.files.safetensors_file import DTYPES, Entry
from foothill.checkpoint.files.text import PathLike
from foothill.checkpoint.output.staging import staged
from foothill.checkpoint.output.team import Team
from foothill.checkpoint.roles import EXPERT_LEAVES
from foothill.nn.layers._arrays import to_array
from foothill.nn.layers.expert_layout import ROLES
from foothill.nn.layers.experts import QuantizedExperts
from foothill.nn.layers.linear import QuantizedLinear
from foothill.nn.layers.stack import Stack
from foothill.nn.models.architecture import UnknownModelError, skeleton_of
from foothill.nn.models.progress import silently
from foothill.nn.quantize.export import Export
from foothill.nn.quantize.repacking import tensors_of
from foothill.schemes import SCHEMES
from foothill.schemes.repacking import relatives_of
from foothill.schemes.scheme import Scheme, Sizes, Tensors
from foothill.settings import _chip_rules
from foothill.torch_npu._compat import SelfStoring

_PLACE = Path("the model")
_DTYPE_NAMES = {str(dtype): name for name, dtype in DTYPES.items()}
# What callers pass by default. Any other value would change the files.
_DEFAULTS = {"safe_serialization": True, "save_original_format": True, "is_main_process": True}
_UNSAVED = "_foothill_unsaved"


@_chip_rules(False)
def save(
    model: Any, save_directory: PathLike, *, max_shard_size: int | str | None = None, **options: Any
) -> None:
    """Writes a transformers or diffusers model with quantized layers as a checkpoint.

    The folder may hold other files, such as a tokenizer's, but no other weights.
    """
    for name, value in options.items():
        if value is not _DEFAULTS.get(name) and (value is not False or name in _DEFAULTS):
            raise NotImplementedError(f"{name} is not implemented in saving a quantized model")
    limit = byte_count(str(max_shard_size or "1GB"))
    source = _InMemory(model)
    if not source.layers:
        raise ValueError("the model has no quantized layer; use its own save_pretrained")
    export, target = Export(source, targets=_targets_of(source)), Path(save_directory).expanduser()
    copies = {}
    if settings := getattr(model, "generation_config", None):
        copies["generation_config.json"] = settings.to_json_string().encode()
    with staged(target, True, None, copies) as folder:
        export.fill(folder, target, limit, silently, Team())


def allow_saving(model: torch.nn.Module, origin: Checkpoint | None = None) -> None:
    """Gives `save` to the model, its parts and the modules that hold it, as `save_pretrained`."""
    if origin and origin.unwritten:
        vars(model).update({_UNSAVED: origin.unwritten[0], "save_pretrained": partial(save, model)})
    # A module does not know its parents. Finding them is slow, so first see if it has any.
    may_be_a_child = any(isinstance(each, dict) for each in gc.get_referrers(model))
    holders = gc.get_objects() if may_be_a_child else list(model.modules())
    kinds = {
        kind
        for kind in set(map(type, holders))
        if issubclass(kind, torch.nn.Module) and hasattr(kind, "save_pretrained")
    }
    for holder in holders:
        # One that another thread is still making may have no attributes.
        if (
            type(holder) in kinds
            and vars(holder)
            and any(isinstance(each, SelfStoring) for each in holder.modules())
        ):
            vars(holder)["save_pretrained"] = partial(save, holder)


@dataclass(frozen=True, kw_only=True)
class _Held(Entry):
    tensor: Tensor

    def member(self, index: int) -> Entry:
        return _entry(f"{self.name}[{index}]", self.tensor[index])

    def read(self) -> Array:
        return to_array(self.tensor)


@dataclass(frozen=True)
class _HeldLayer(StoredLayer):
    stored: Callable[[], Tensors]

    def read(self) -> Tensors:
        return self.stored()


class _InMemory(Checkpoint):
    """A model's tensors, under the names that its library would save them by."""

    def __init__(self, model: Any) -> None:
        self._set_config(_PLACE, _config_of(model))
        if what := getattr(model, _UNSAVED, None):
            raise NotImplementedError(f"the model has {what}, and saving that is not implemented")
        modules = dict(_quantized_in(model))
        # Their number bounds the skeleton's size.
        self.entries = {name: _entry(name, torch.empty(0)) for name, _ in model.named_modules()}
        floats = _floats_of(model, _skeleton_like(model, self), modules)
        # One mark for each quantized module goes through the renaming with the floats.
        marks = {name: torch.empty(0) for name in modules}
        state = floats | {f"{name}.weight": each for name, each in marks.items()}
        owners, entries, contents = {id(each): name for name, each in marks.items()}, {}, Contents()
        for name, tensor in _as_saved(model, state).items():
            if id(tensor) not in owners:
                entries[name] = _entry(name, tensor)
                continue
            for layer in _layers_of(name.removesuffix(".weight"), modules[owners.pop(id(tensor))]):
                contents.add(layer)
                entries |= {each.name: each for each in layer.parts.values()}
        for name in owners.values():
            raise NotImplementedError(f"{name} is saved in another form, which is not implemented")
        self._set_contents(entries, contents)


def _config_of(model: Any) -> dict[str, Any]:
    config: dict[str, Any]
    if hasattr(model, "to_json_string"):  # diffusers'.
        config = json.loads(model.to_json_string())
        config.pop("_name_or_path", None)
        return config
    # The layers' scales are in the 16-bit type, which a loader takes from here.
    halves = {each.half_dtype for each in model.modules() if isinstance(each, SelfStoring)}
    is_mixed = halves and (torch.float16 in halves) != (model.dtype == torch.float16)
    dtype = str(halves.pop() if is_mixed else model.dtype).removeprefix("torch.")
    config = json.loads(model.config.to_json_string())
    config.pop("transformers_weights", None)
    return config | {"architectures": [type(model).__name__], "dtype": dtype}


def _quantized_in(model: torch.nn.Module, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, child in model.named_children():
        if isinstance(child, QuantizedLinear | QuantizedExperts):
            yield prefix + name, child
        else:
            yield from _quantized_in(child, f"{prefix}{name}.")


def _floats_of(model: Any, skeleton: Any, quantized: Collection[str]) -> dict[str, Tensor]:
    """A tensor that has several names is there once."""
    stored, inside = skeleton.state_dict(), tuple(f"{name}." for name in quantized)
    tensors = dict(model.named_parameters())
    tensors |= {name: each for name, each in model.named_buffers() if name in stored}
    names = {name for name, _ in skeleton.named_parameters(remove_duplicate=False)}
    tied = names - dict(skeleton.named_parameters()).keys()
    for name in tied & {*tensors, *(f"{each}.weight" for each in quantized)}:
        raise ValueError(
            f"{name} is no longer tied; set tie_word_embeddings to False in the config"
        )
    return {name: each.detach() for name, each in tensors.items() if not name.startswith(inside)}


def _skeleton_like(model: Any, source: Checkpoint) -> Any:
    """What a loader would build from its config."""
    cause = f"saving a quantized {type(model).__name__} is not implemented"
    try:
        skeleton = skeleton_of(source)
    except UnknownModelError as error:
        raise NotImplementedError(cause) from error
    if type(skeleton).__name__ == type(model).__name__:
        return skeleton
    if "text_config" not in source.config or model.get_output_embeddings() is None:
        raise NotImplementedError(f"{cause}; save a {type(skeleton).__name__}")
    with torch.device("meta"):  # A loader builds only its language part.
        return type(model)(copy.deepcopy(model.config))


def _as_saved(model: Any, state: dict[str, Tensor]) -> dict[str, Tensor]:
    if hasattr(model, "to_json_string"):
        return state
    from transformers.core_model_loading import revert_weight_conversion

    renamed: dict[str, Tensor] = revert_weight_conversion(model, state)
    return renamed


def _layers_of(name: str, module: Any) -> Iterator[StoredLayer]:
    if isinstance(module, QuantizedLinear):
        sizes = Sizes(module.out_features, module.in_features, module.group_size)
        yield _layer(name, module, sizes, module.stored)
        return
    leaves = EXPERT_LEAVES[".block_sparse_moe." in name]
    for number, (role, leaf) in product(range(module.num_experts), zip(ROLES, leaves, strict=True)):
        stack, member = attrgetter(role)(module), f"{name}.{number}.{leaf}"
        if isinstance(stack, Stack):
            yield _layer(member, stack, stack.sizes, partial(stack.stored, number))
        elif isinstance(stack[number], QuantizedLinear):
            yield from _layers_of(member, stack[number])
        else:
            raise NotImplementedError(f"{member} is in float; saving such a mix is not implemented")


def _layer(name: str, module: Any, sizes: Sizes, stored: Callable[[], Tensors]) -> StoredLayer:
    parts = SCHEMES[module.scheme].parts[0], *["bias"] * (module.bias is not None)
    entries = {part: Entry(f"{name}.{part}", "U8", (), _PLACE, 0) for part in parts}
    return _HeldLayer(name, module.scheme, *sizes, entries, stored)


def _entry(name: str, tensor: Tensor) -> Entry:
    dtype = _DTYPE_NAMES[str(tensor.dtype).removeprefix("torch.")]
    return _Held(name, dtype, tuple(tensor.shape), _PLACE, 0, tensor=tensor)


def _targets_of(source: Checkpoint) -> dict[str, Scheme]:
    """Each scheme itself if it is written, or else the first relatives that share a container."""
    samples = {each.scheme: each for each in source.layers.values()}
    error = CheckpointError(_PLACE, f"has {' and '.join(samples)}, which cannot share a checkpoint")
    for choice in product(*(relatives_of(SCHEMES[name]) for name in samples)):
        if all(each.goes_with(other) for each, other in product(choice, repeat=2)):
            try:
                for layer, target in zip(samples.values(), choice, strict=True):
                    tensors_of(layer, target)
            except CheckpointError as loss:
                error = loss
                continue
            chosen = dict(zip(samples, choice, strict=True))
            return {name: chosen[each.scheme] for name, each in source.layers.items()}
    raise error
