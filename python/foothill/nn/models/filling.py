"""Puts what a checkpoint holds beside plain floats into a model that has those."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from foothill.checkpoint.containers.block_fp8 import Decoded
from foothill.checkpoint.containers.layer import StoredLayer
from foothill.checkpoint.files.shards import Entry
from foothill.nn.layers._arrays import to_array, to_tensor
from foothill.nn.layers.expert_layout import FloatLayer
from foothill.nn.layers.experts import QuantizedExperts, StreamedExperts, float_linear
from foothill.nn.layers.linear import QuantizedLinear
from foothill.nn.layers.rounding import Fp8Inputs, round_attention
from foothill.nn.models.matching import Match
from foothill.nn.models.replacing import half_dtype_for, replace_layers
from foothill.nn.models.selection import obstacle_to, outputs_and_inputs
from foothill.nn.models.stored_experts import StoredExperts
from foothill.schemes import scheme_named


class Filler:
    def __init__(
        self, match: Match, skeleton: Any, dtype: torch.dtype, rounds_block_inputs: bool = False
    ) -> None:
        for name, stored in match.layers.items():
            if reason := obstacle_to(skeleton, name, scheme_named(stored.scheme)):
                raise stored.weight.error(f"is quantized, which is not implemented where {reason}")
        self._match, self._dtype, self._rounds_block_inputs = match, dtype, rounds_block_inputs
        self._half = half_dtype_for(getattr(torch, match.checkpoint.dtype))

    def complete(self, model: Any, is_wanted: Callable[[str], bool] = lambda _: True) -> None:
        for name, entry in self._match.added_biases.items():
            _add_bias(model.get_submodule(name), to_tensor(entry.read()).to(self._dtype))
        if self._match.attention:
            round_attention(model, self._match.attention, self._half)
        self.fill(model, "", is_wanted)

    def fill(
        self,
        root: torch.nn.Module,
        prefix: str,
        is_wanted: Callable[[str], bool],
        later: Mapping[str, Entry] | None = None,
    ) -> None:
        """With `later`, those tensors are read now, and the experts are streamed."""
        new: dict[torch.nn.Module, torch.nn.Module] = {}
        for name, module in root.named_modules(prefix=prefix):
            if not is_wanted(name):
                continue
            for part, old in list(module.named_parameters(recurse=False)):
                if later and (entry := later.get(f"{name}.{part}")):
                    setattr(module, part, torch.nn.Parameter(to_tensor(entry.read()).to(old.dtype)))
            if stored := self._match.layers.get(name):
                new[module] = _read_layer(stored, outputs_and_inputs(module), self._half)
            elif experts := self._match.experts.get(name):
                new[module] = self._experts(module, experts, later is not None)
            elif block := self._block_of(self._match.floats.get(f"{name}.weight")):
                new[module] = Fp8Inputs(module, block)
        replace_layers(root, new)

    def _block_of(self, weight: Entry | None) -> int:
        """The inputs that share a scale, or 0 if they are not rounded."""
        return weight.block[1] if self._rounds_block_inputs and isinstance(weight, Decoded) else 0

    def _experts(
        self, module: torch.nn.Module, stored: StoredExperts, is_streamed: bool
    ) -> torch.nn.Module:
        block = self._block_of(next(stored.entries()))

        def in_float(layer: FloatLayer) -> torch.nn.Module:
            linear = float_linear(layer, self._dtype)
            return Fp8Inputs(linear, block) if block else linear

        def members(number: int) -> list[torch.nn.Module]:
            return [
                _read_layer(each, shape, self._half)
                if isinstance(each, StoredLayer)
                else in_float(each)
                for each, shape in zip(stored.read(number), stored.layout.shapes, strict=True)
            ]

        if is_streamed or stored.quantized or block:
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
