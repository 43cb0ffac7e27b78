"""A checkpoint as a transformers model."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.files.shards import Entry
from foothill.checkpoint.files.text import read_json
from foothill.nn.layers._arrays import to_tensor
from foothill.nn.layers.experts import sharing_copy
from foothill.nn.models import diffusion
from foothill.nn.models.architecture import blaming, model_class_and_config, skeleton_of
from foothill.nn.models.filling import Filler
from foothill.nn.models.layerwise import decoder_layers
from foothill.nn.models.matching import Match, match_tensors
from foothill.nn.models.replacing import stand_in
from foothill.nn.models.selection import is_in_language_part
from foothill.schemes.scheme import FLOATS


class Loaded:
    """A whole model, or with `by_layers` one whose decoder layers are read only when asked for.

    Models that are given the same `shared` hold equal float32 tensors once. Block-scaled FP8 is a
    float model's weights, unless `rounds_block_inputs`.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        dtype: torch.dtype | None,
        by_layers: bool = False,
        shared: dict[object, Tensor] | None = None,
        allows_unplaced: bool = False,
        rounds_block_inputs: bool = False,
    ) -> None:
        checkpoint.require_known_schemes()
        self._dtype = dtype or getattr(torch, checkpoint.dtype)
        skeleton = skeleton_of(checkpoint)
        self._match = match = match_tensors(checkpoint, skeleton)
        if not allows_unplaced:
            match.require_all_placed()
        self._filler = Filler(match, skeleton, self._dtype, rounds_block_inputs)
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
        assemble = diffusion.assemble if checkpoint.is_diffusion else _assemble
        self.model = assemble(checkpoint, state, self._dtype)
        self._filler.complete(self.model, is_resident)

    def block(self, name: str) -> torch.nn.Module:
        block: torch.nn.Module = sharing_copy(self.model.get_submodule(name))
        self._filler.fill(block, name, lambda _: True, self._later)
        return block

    def _stand_ins(self, skeleton: Any) -> dict[str, Tensor]:
        shapes = {entry.name: entry.shape for entry in self._later.values()}
        for name, stored in self._match.layers.items():
            shapes |= {
                key: each.shape
                for key, each in skeleton.get_submodule(name).named_parameters(stored.name)
            }
        for name, experts in self._match.experts.items():
            shapes |= {
                key: each.shape
                for key, each in skeleton.get_submodule(name).named_parameters(experts.prefix)
            }
        return {name: stand_in(shape, self._dtype) for name, shape in shapes.items()}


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
