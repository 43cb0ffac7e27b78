"""Quantizing a model in memory."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from foothill.checkpoint.files.corpus import Corpus
from foothill.checkpoint.files.text import PathLike
from foothill.nn.calibrate.calibration import Calibration
from foothill.nn.calibrate.stash import Key, apply_stash
from foothill.nn.calibrate.windows import calibration_windows, split_for_calibration
from foothill.nn.layers._arrays import to_array
from foothill.nn.layers.expert_layout import (
    ROLES,
    FloatLayer,
    Layout,
    is_stack,
    obstacle_to_experts,
    stacked_experts,
)
from foothill.nn.layers.experts import QuantizedExperts, StreamedExperts, float_linear, sharing_copy
from foothill.nn.layers.linear import QuantizedLinear
from foothill.nn.models.layerwise import decoder_layers
from foothill.nn.models.replacing import arrays_of, half_dtype_for, replace_layers
from foothill.nn.models.selection import select_layers
from foothill.nn.quantize.saving import allow_saving
from foothill.schemes.recipe import Recipe
from foothill.schemes.scheme import Scheme, Tensors
from foothill.settings import _chip_rules


@_chip_rules(False)
def quantize_(
    model: torch.nn.Module,
    scheme: str,
    skip: str | Iterable[str] = (),
    *,
    group_size: int | None = None,
    expert_scheme: str | None = None,
    calibration: PathLike | Tensor | None = None,
    tokenizer: Any = None,
) -> torch.nn.Module:
    """Replaces the model's linear layers and experts in place, all or none, and returns the model.

    `skip` holds names or patterns for layers that stay in float, such as "down_proj",
    "layers.0" or "layers.2?.mlp". The output layer always does. `group_size` is for the schemes
    that have groups. A layer that cannot be quantized faithfully stays in float, with a warning.

    `calibration` is a file of text or JSON records, or token ids. `tokenizer` is for the file; by
    default it is the one where the model came from.
    """
    recipe = Recipe.of(scheme, expert_scheme, skip, group_size, calibration is not None)
    if tokenizer is not None and (calibration is None or isinstance(calibration, Tensor)):
        raise ValueError("tokenizer is given; it is only for a calibration file")
    if calibration is None:
        selection = select_layers(model, recipe)
        layers = {
            (module := model.get_submodule(name)): rounded_module(module, name, each, recipe)
            for name, each in selection.schemes.items()
        }
        replace_layers(model, layers)
        notes = selection.notes
    else:
        notes = _calibrate(model, recipe, calibration, tokenizer)
    allow_saving(model)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return model


def rounded_module(
    module: torch.nn.Module, name: str, scheme: Scheme, recipe: Recipe
) -> torch.nn.Module:
    half = half_dtype_for(next(module.parameters()).dtype)

    def layer(name: str, floats: FloatLayer) -> QuantizedLinear:
        try:
            tensors = recipe.rounded(scheme, name, *floats)
        except ValueError as error:
            raise ValueError(f"{name}.weight {error}") from error
        size = recipe.group_size_of(scheme)
        return QuantizedLinear(tensors, half, scheme=scheme.name, group_size=size)

    def members(number: int) -> list[QuantizedLinear]:
        layers = zip(ROLES, _layers_of(module, number), strict=True)
        return [layer(f"{name}.{number}.{role}", each) for role, each in layers]

    return QuantizedExperts(module, members) if is_stack(module) else layer(name, arrays_of(module))


def _layers_of(experts: torch.nn.Module, number: int) -> list[FloatLayer]:
    parts = {name: to_array(each[number]) for name, each in experts.named_parameters()}
    return Layout.of(experts).layers_of(parts)


def _calibrate(model: Any, recipe: Recipe, text: PathLike | Tensor, tokenizer: Any) -> list[str]:
    if not (hasattr(model, "base_model_prefix") and decoder_layers(model)):
        raise NotImplementedError("calibration is implemented for transformers' language models")
    if isinstance(text, Tensor):
        windows = split_for_calibration(text, model.config)
    else:
        windows = calibration_windows(
            Corpus(Path(text)), tokenizer or _tokenizer_of(model), model.config
        )
    source = _InMemory(model)
    selection = select_layers(model, recipe, Calibration.barred(model, recipe))
    stash: dict[Key, Tensors] = {}
    calibration = Calibration(source, recipe, selection.schemes, stash, model.dtype)
    outcome = calibration.run(windows)
    apply_stash(
        model, "", selection.schemes | outcome.schemes, stash, recipe, half_dtype_for(model.dtype)
    )
    return selection.notes + outcome.notes


def _tokenizer_of(model: Any) -> Any:
    from foothill.checkpoint import Checkpoint
    from foothill.nn.models.architecture import load_tokenizer

    if not model.name_or_path:
        raise ValueError("the model came from no folder, so give its tokenizer, or token ids")
    return load_tokenizer(Checkpoint(model.name_or_path, headers_only=True))


class _InMemory:
    """The model in float32, a layer at a time, with nothing of the original changed."""

    def __init__(self, model: Any) -> None:
        self.model, self.blocks = sharing_copy(model).eval(), decoder_layers(model)
        _widen(self.model, tuple(f"{name}." for name in self.blocks))

    def block(self, name: str) -> torch.nn.Module:
        block: torch.nn.Module = sharing_copy(self.model.get_submodule(name))
        for path, experts in stacked_experts(block).items():
            if not obstacle_to_experts(experts):
                block.set_submodule(path, _streamed(experts))
        _widen(block, ())
        return block


def _streamed(experts: torch.nn.Module) -> StreamedExperts:
    return StreamedExperts(
        experts,
        lambda number: [float_linear(each, torch.float32) for each in _layers_of(experts, number)],
    )


def _widen(root: torch.nn.Module, but: tuple[str, ...]) -> None:
    for name, parameter in list(root.named_parameters(remove_duplicate=False)):
        if not name.startswith(but) and parameter.is_floating_point():
            owner, _, part = name.rpartition(".")
            wide = parameter.detach().to("cpu", torch.float32, copy=not but)
            setattr(root.get_submodule(owner), part, torch.nn.Parameter(wide))
