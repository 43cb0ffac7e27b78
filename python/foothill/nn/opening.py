"""`load`, for any kind of folder."""

import warnings
from typing import Any

import torch

from foothill.checkpoint import Checkpoint
from foothill.checkpoint.files.location import locate
from foothill.checkpoint.files.text import PathLike
from foothill.checkpoint.pipeline import Pipeline
from foothill.nn.models.diffusion import pipeline_around
from foothill.nn.models.loading import Loaded
from foothill.nn.quantize.saving import allow_saving
from foothill.settings import _chip_rules


@_chip_rules(False)
def load(folder: PathLike | Checkpoint, dtype: torch.dtype | None = None) -> Any:
    """A model whose quantized layers stay packed, from a folder or the hub.

    It is a causal language model, a diffusers transformer or a diffusers pipeline. `dtype` is for
    the parts in float; by default it is the checkpoint's. What the folder holds and the model does
    not use gets a warning.
    """
    if isinstance(folder, Checkpoint):
        return _model_of(folder, dtype)
    if (pipeline := Pipeline.at(location := locate(folder))) is None:
        return _model_of(Checkpoint(location), dtype)
    checkpoints = pipeline.transformers()
    dtype = dtype or getattr(torch, next(iter(checkpoints.values())).dtype)
    models = {name: _model_of(each, dtype) for name, each in checkpoints.items()}
    return pipeline_around(pipeline, models, dtype)


def _model_of(checkpoint: Checkpoint, dtype: torch.dtype | None) -> Any:
    loaded = Loaded(checkpoint, dtype)
    allow_saving(loaded.model, checkpoint)
    for note in loaded.notes:
        warnings.warn(note, stacklevel=4)
    return loaded.model
