"""Foothill behind transformers' `from_pretrained`: see docs/transformers.md.

Importing this registers it with transformers.
"""

import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import ConversionOps
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.containers import modelslim
from foothill.nn.layers.experts import sharing_copy
from foothill.nn.models.filling import Filler
from foothill.nn.models.matching import match_tensors
from foothill.nn.models.replacing import replace_layers, stand_in
from foothill.nn.models.selection import select_layers
from foothill.nn.quantize.in_memory import rounded_module
from foothill.nn.quantize.saving import allow_saving
from foothill.schemes.recipe import Recipe
from foothill.settings import _chip_rules

__all__ = ["FoothillConfig"]

_OURS, _OF_THE_SERVER = "foothill", "ascend"


@register_quantization_config(_OURS)
@register_quantization_config(_OF_THE_SERVER)
class FoothillConfig(QuantizationConfigMixin):
    """With a scheme it quantizes a float model, as `quantize_` does.

    Without one it opens a checkpoint in msmodelslim's container.
    """

    def __init__(
        self,
        scheme: str | None = None,
        skip: str | Iterable[str] = (),
        *,
        group_size: int | None = None,
        expert_scheme: str | None = None,
    ) -> None:
        self.quant_method: Any = _OURS
        self.scheme, self.skip = scheme, [skip] if isinstance(skip, str) else list(skip)
        self.group_size, self.expert_scheme = group_size, expert_scheme
        if self.recipe() is None and (self.skip or group_size or expert_scheme):
            raise ValueError("scheme is None, so skip, group_size and expert_scheme do not apply")

    @classmethod
    def from_dict(cls, config_dict: Any, return_unused_kwargs: bool = False, **kwargs: Any) -> Any:
        """A checkpoint's config has its description, which is read with its tensors."""
        is_ours = config_dict.get("quant_method") == _OURS
        settings = {key: each for key, each in config_dict.items() if key != "quant_method"}
        build: Any = super().from_dict
        return build(settings if is_ours else {}, return_unused_kwargs, **kwargs)

    def recipe(self) -> Recipe | None:
        if self.scheme is None:
            return None
        return Recipe.of(self.scheme, self.expert_scheme, self.skip, self.group_size, False)


@register_quantizer(_OURS)
@register_quantizer(_OF_THE_SERVER)
class _Quantizer(HfQuantizer):
    def __init__(self, quantization_config: FoothillConfig, **kwargs: Any) -> None:
        super().__init__(quantization_config, **kwargs)
        self._recipe = quantization_config.recipe()
        self._work: _Rounding | _Opening | None = None

    def update_device_map(self, device_map: Any) -> Any:
        if isinstance(device_map, str):  # Such as "auto".
            npu = getattr(torch, "npu", None)
            return {"": "npu" if npu and npu.is_available() else "cpu"}
        if device_map and (len(places := {*device_map.values()}) > 1 or "disk" in places):
            raise NotImplementedError(f"device_map is {device_map}; only one device is implemented")
        return device_map

    def update_attn_implementation(self, config: Any) -> Any:
        """The last call that gets the config before transformers looks for the weights."""
        if self._recipe is None:
            if not config.name_or_path:
                raise ValueError("open a quantized checkpoint through AutoModelForCausalLM")
            checkpoint = Checkpoint(config.name_or_path, headers_only=True)
            index = next(checkpoint.folder.glob(f"{modelslim.STEM[:-1]}*.index.json"), None)
            files = {each.path.name for each in checkpoint.stored.values()}
            config.transformers_weights = index.name if index and len(files) > 1 else files.pop()
        elif config.name_or_path and modelslim.stems_in(Path(config.name_or_path), {}):
            raise CheckpointError(config.name_or_path, "is already quantized; give no scheme")
        return config

    update_tp_plan = update_attn_implementation  # The one that transformers 5.5 makes.

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> None:
        files = kwargs.get("checkpoint_files")
        checkpoint = Checkpoint(Path(files[0]).parent) if files and self._recipe is None else None
        if self._recipe is not None and not self.pre_quantized:
            self._work = _Rounding(model, self._recipe)
        elif checkpoint is not None and checkpoint.is_quantized:
            self._work = _Opening(model, checkpoint)
        else:
            raise CheckpointError(
                model.name_or_path, "is not quantized; give FoothillConfig a scheme"
            )

    def param_needs_quantization(self, model: Any, param_name: str, **kwargs: Any) -> bool:
        return isinstance(self._work, _Rounding) and self._work.wants(param_name)

    def get_quantize_ops(self) -> Any:
        return self._work

    def _process_model_after_weight_loading(self, model: Any, **kwargs: Any) -> None:
        assert self._work is not None
        with _chip_rules(False):
            notes = self._work.finish(model)
        allow_saving(model, self._work.checkpoint if isinstance(self._work, _Opening) else None)
        self._work = None
        vars(model.config).pop("transformers_weights", None)
        for note in notes:
            warnings.warn(note, stacklevel=1)

    def is_serializable(self, *args: Any, **kwargs: Any) -> bool:
        """Not by transformers' own code, which cannot write a description."""
        return False

    @property
    def is_trainable(self) -> bool:
        return False


class _Rounding(ConversionOps):
    """Quantizes each module when its last tensor arrives, so that no two are held in float."""

    def __init__(self, model: Any, recipe: Recipe) -> None:
        self._recipe, self._selection = recipe, select_layers(model, recipe)
        self._waiting: dict[str, Any] = {}
        self._failure: str | None = None
        self._done: dict[str, torch.nn.Module] = {}

    def wants(self, name: str) -> bool:
        return name.rpartition(".")[0] in self._selection.schemes

    def convert(self, input_dict: Any, *args: Any, model: Any = None, **kwargs: Any) -> Any:
        given = {
            name: each[0] if isinstance(each, list) else each for name, each in input_dict.items()
        }
        return given | {
            name: self._take(model, name, given[name]) for name in given if self.wants(name)
        }

    @_chip_rules(False)
    def _take(self, model: Any, name: str, tensor: Tensor) -> Tensor:
        owner, _, part = name.rpartition(".")
        if tensor.shape != (needed := model.get_parameter(name).shape):
            raise ValueError(f"{name} has shape {list(tensor.shape)}; it must be {list(needed)}")
        module = self._waiting.setdefault(owner, sharing_copy(model.get_submodule(owner)))
        setattr(module, part, torch.nn.Parameter(tensor))
        if not any(each.is_meta for each in module.parameters()):
            try:
                scheme = self._selection.schemes[owner]
                self._done[owner] = rounded_module(module, owner, scheme, self._recipe)
            except ValueError as error:  # transformers would bury it in a report.
                self._failure = self._failure or str(error)
            del self._waiting[owner]
        return stand_in(tensor.shape, tensor.dtype, tensor.device)

    def finish(self, model: Any) -> list[str]:
        for name in self._selection.schemes.keys() - self._done.keys():
            raise ValueError(self._failure or f"the checkpoint lacks a tensor of {name}")
        replace_layers(
            model, {model.get_submodule(name): each for name, each in self._done.items()}
        )
        return self._selection.notes


class _Opening:
    """transformers reads the floats, while the modules that Foothill reads have no parameters."""

    def __init__(self, model: Any, checkpoint: Checkpoint) -> None:
        checkpoint.require_known_schemes()
        self.checkpoint = checkpoint
        self._match = match = match_tensors(checkpoint, _tied(model))
        match.require_all_placed()
        self._filler = Filler(match, model, model.config.dtype)
        self._taken = {
            name: dict(model.get_submodule(name).named_parameters())
            for name in (*match.layers, *match.experts)
        }
        for name, parameters in self._taken.items():
            module = model.get_submodule(name)
            module._is_hf_initialized = True
            for part in parameters:
                setattr(module, part, None)
        others = (*match.added_biases.values(), *match.left_out)
        names = [
            *(f"{name}." for name in (*self._taken, *match.attention)),
            *(e.name for e in others),
        ]
        names += (each.name for stored in match.attention.values() for each in stored.entries)
        own = model._keys_to_ignore_on_load_unexpected
        kind = set if isinstance(own, set) else list  # As each release of transformers has it.
        model._keys_to_ignore_on_load_unexpected = kind([*(own or ()), *map(re.escape, names)])

    def finish(self, model: Any) -> list[str]:
        device = model.device
        for name, parameters in self._taken.items():
            for part, each in parameters.items():
                empty = torch.nn.Parameter(stand_in(each.shape, each.dtype, device))
                setattr(model.get_submodule(name), part, empty)
        self._filler.complete(model)
        model.to(device)
        return self.checkpoint.notes + self._match.notes


def _tied(model: Any) -> Any:
    """A copy. transformers ties the model itself only after loading."""
    tied = sharing_copy(model)
    for target, source in model.all_tied_weights_keys.items():
        owner, _, part = target.rpartition(".")
        setattr(tied.get_submodule(owner), part, tied.get_parameter(source))
    return tied
