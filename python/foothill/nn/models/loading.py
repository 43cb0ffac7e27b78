"""A checkpoint as a transformers model."""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.containers.layer import StoredLayer
from foothill.checkpoint.files.shards import Entry
from foothill.checkpoint.files.text import PathLike, read_json
from foothill.nn.layers._arrays import to_array, to_tensor
from foothill.nn.layers.experts import QuantizedExperts, StreamedExperts, float_linear, sharing_copy
from foothill.nn.layers.linear import QuantizedLinear
from foothill.nn.layers.saving import forbid_saving
from foothill.nn.models.architecture import blaming, model_class_and_config, skeleton_of
from foothill.nn.models.layerwise import decoder_layers
from foothill.nn.models.matching import Match, match_tensors
from foothill.nn.models.replacing import half_dtype_for, replace_layers
from foothill.nn.models.selection import is_in_language_part, obstacle_to, outputs_and_inputs
from foothill.nn.models.stored_experts import StoredExperts
from foothill.schemes import scheme_named
from foothill.schemes.scheme import FLOATS
from foothill.settings import _chip_rules


@_chip_rules(False)
def load(folder: PathLike | Checkpoint, dtype: torch.dtype | None = None) -> Any:
    """A causal language model whose quantized layers stay packed, from a folder or the hub.

    `dtype` is for the parts in float; by default it is the checkpoint's. What the folder holds and
    the model does not use gets a warning.
    """
    loaded = Loaded(folder if isinstance(folder, Checkpoint) else Checkpoint(folder), dtype)
    forbid_saving(loaded.model)
    for note in loaded.notes:
        warnings.warn(note, stacklevel=2)
    return loaded.model


class Loaded:
    """A whole model, or with `by_layers` one whose decoder layers are read only when asked for.

    Models that are given the same `shared` hold equal float32 tensors once.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        dtype: torch.dtype | None,
        by_layers: bool = False,
        shared: dict[object, Tensor] | None = None,
        allows_unplaced: bool = False,
    ) -> None:
        checkpoint.require_known_schemes()
        own_dtype = getattr(torch, checkpoint.dtype)
        self._dtype, self._half = dtype or own_dtype, half_dtype_for(own_dtype)
        skeleton = skeleton_of(checkpoint)
        self._match = match = match_tensors(checkpoint, skeleton)
        if not allows_unplaced:
            match.require_all_placed()
        self.notes = checkpoint.notes + match.notes
        self.blocks = decoder_layers(skeleton) if by_layers else []
        inside, is_used = tuple(f"{name}." for name in self.blocks), is_in_language_part(skeleton)

        def is_resident(name: str) -> bool:
            return not by_layers or (is_used(name) and not name.startswith(inside))

        parameters, tied = (
            dict(skeleton.named_parameters()),
            {n for names in match.ties for n in names},
        )
        self._later = {
            name: entry
            for name, entry in match.floats.items()
            if name in parameters
            and len(entry.shape) > 1
            and name not in tied
            and not is_resident(name)
        }
        state = self._stand_ins(skeleton)
        for entry in (*match.floats.values(), *match.converted):
            if entry.name not in state:
                state[entry.name] = _read(entry, shared if self._dtype == torch.float32 else None)
        _require_equal_ties(match, state)
        self.model = _assemble(checkpoint, state, self._dtype)
        for name, entry in match.added_biases.items():
            _add_bias(self.model.get_submodule(name), to_tensor(entry.read()).to(self._dtype))
        self._fill(self.model, "", is_resident, is_streamed=False)

    def block(self, name: str) -> torch.nn.Module:
        block: torch.nn.Module = sharing_copy(self.model.get_submodule(name))
        self._fill(block, name, lambda _: True, is_streamed=True)
        return block

    def _stand_ins(self, skeleton: Any) -> dict[str, Tensor]:
        """For transformers' loader. They take no memory, and any use of one shows."""
        shapes = {entry.name: entry.shape for entry in self._later.values()}
        for name, stored in self._match.layers.items():
            if reason := obstacle_to(skeleton, name, scheme_named(stored.scheme)):
                raise stored.weight.error(f"is quantized, which is not implemented where {reason}")
            shapes |= {
                key: each.shape
                for key, each in skeleton.get_submodule(name).named_parameters(stored.name)
            }
        for name, experts in self._match.experts.items():
            shapes |= {
                key: each.shape
                for key, each in skeleton.get_submodule(name).named_parameters(experts.prefix)
            }
        return {
            name: torch.full((), torch.nan, dtype=self._dtype).expand(shape)
            for name, shape in shapes.items()
        }

    def _fill(
        self,
        root: torch.nn.Module,
        prefix: str,
        is_wanted: Callable[[str], bool],
        is_streamed: bool,
    ) -> None:
        new: dict[torch.nn.Module, torch.nn.Module] = {}
        for name, module in root.named_modules(prefix=prefix):
            if not is_wanted(name):
                continue
            for part, old in list(module.named_parameters(recurse=False)):
                if is_streamed and (entry := self._later.get(f"{name}.{part}")):
                    setattr(module, part, torch.nn.Parameter(to_tensor(entry.read()).to(old.dtype)))
            if stored := self._match.layers.get(name):
                new[module] = _read_layer(stored, outputs_and_inputs(module), self._half)
            elif experts := self._match.experts.get(name):
                new[module] = self._experts(module, experts, is_streamed)
        replace_layers(root, new)

    def _experts(
        self, module: torch.nn.Module, stored: StoredExperts, is_streamed: bool
    ) -> torch.nn.Module:
        def members(number: int) -> list[torch.nn.Module]:
            return [
                _read_layer(each, shape, self._half)
                if isinstance(each, StoredLayer)
                else float_linear(each, self._dtype)
                for each, shape in zip(stored.read(number), stored.layout.shapes, strict=True)
            ]

        if is_streamed or stored.quantized:
            return (StreamedExperts if is_streamed else QuantizedExperts)(module, members)
        parts = {
            name: torch.empty(old.shape, dtype=old.dtype) for name, old in module.named_parameters()
        }
        for number in range(stored.layout.count):
            places = stored.layout.layers_of(
                {name: to_array(each[number]) for name, each in parts.items()}
            )
            for place, layer in zip(places, stored.read(number), strict=True):
                assert isinstance(layer, tuple)
                for target, values in zip(place, layer, strict=True):
                    if target is not None:
                        target[...] = values
        for name, stack in parts.items():
            setattr(module, name, torch.nn.Parameter(stack))
        return module


def _read(entry: Entry, shared: dict[object, Tensor] | None) -> Tensor:
    if (
        shared is None
        or len(entry.shape) < 2
        or entry.dtype not in FLOATS
        or type(entry) is not Entry
    ):
        return to_tensor(entry.read())
    digest = hashlib.sha256()
    for piece in entry.pieces():
        digest.update(piece.data)
    key = entry.name, entry.dtype, entry.shape, digest.digest()
    if key not in shared:
        shared[key] = to_tensor(entry.read()).float()
    return shared[key]


def _require_equal_ties(match: Match, state: dict[str, torch.Tensor]) -> None:
    """Some loaders would take the one, and some both."""
    for names in match.ties:
        entries = [match.floats[name] for name in names if name in match.floats]
        for entry in entries[1:]:
            first = state[entries[0].name]
            if not torch.equal(first, state[entry.name].to(first.dtype)):
                cause = f"differs from {entries[0].name}, which config.json ties it to"
                raise entry.error(f"{cause}; set tie_word_embeddings to false, or remove it")


def _add_bias(module: Any, bias: torch.Tensor) -> None:
    if not hasattr(module, "bias"):
        module.register_forward_hook(_plus_bias)
    module.bias = torch.nn.Parameter(bias)


def _plus_bias(module: Any, inputs: object, output: torch.Tensor) -> torch.Tensor:
    return torch.add(output, module.bias.to(output.dtype))


def _read_layer(stored: StoredLayer, shape: tuple[int, int], half: torch.dtype) -> QuantizedLinear:
    tensors = stored.read()
    try:
        layer = QuantizedLinear(tensors, half, scheme=stored.scheme, group_size=stored.group_size)
    except ValueError as error:
        raise stored.weight.error(str(error)) from error
    n, k = shape
    if (layer.out_features, layer.in_features) != (n, k):
        raise stored.weight.error(
            f"has {layer.in_features} inputs and {layer.out_features} outputs; "
            f"config.json needs {k} and {n}"
        )
    return layer


def _assemble(checkpoint: Checkpoint, state: dict[str, torch.Tensor], dtype: torch.dtype) -> Any:
    import transformers

    model_class, config = model_class_and_config(checkpoint)
    # transformers' default attention leaves the cap out, without a word.
    is_capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    with blaming(checkpoint.folder, "does not load"), _quiet_loader():
        model, report = model_class.from_pretrained(
            None,
            config=config,
            state_dict=state,
            dtype=dtype,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            attn_implementation="eager" if is_capped else None,
        )
    for name, found, needed in sorted(report["mismatched_keys"]):
        cause = f"{name} has shape {list(found)}; config.json needs {list(needed)}"
        raise CheckpointError(checkpoint.folder, cause)
    for name in sorted(report["missing_keys"]):
        raise checkpoint.missing(name)
    for name in sorted(report["unexpected_keys"]):
        raise CheckpointError(checkpoint.config_path, f"has no place for the tensor {name}")

    model.name_or_path = str(checkpoint.folder)
    settings = checkpoint.folder / "generation_config.json"
    if settings.exists():
        with blaming(settings, "is not valid"):
            model.generation_config = transformers.GenerationConfig.from_dict(read_json(settings))
    return model


@contextmanager
def _quiet_loader() -> Iterator[None]:
    """Its report and its progress bar would be about our stand-ins."""
    from transformers.utils import logging

    level, shows_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if shows_bars:
            logging.enable_progress_bar()
