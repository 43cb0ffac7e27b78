"""One layer of each of a block's experts, on rows that are sorted by expert."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from foothill.nn.layers._arrays import to_array, to_tensor
from foothill.nn.layers.linear import QuantizedLinear
from foothill.nn.layers.operators import GROUPED, Options
from foothill.nn.layers.packed import Packed
from foothill.nn.layers.saving import refuse_within_save_pretrained
from foothill.schemes import SCHEMES
from foothill.schemes.scheme import GroupingScheme, Sizes, Tensors
from foothill.torch_npu._compat import SelfStoring


class Stack(Packed, SelfStoring):
    """Its buffers are those of the layers, with a first axis for the experts."""

    _replays = False
    bias: Tensor | None

    def __init__(self, layers: Sequence[QuantizedLinear]) -> None:
        super().__init__()
        first = layers[0]
        self.scheme, self.half_dtype, self.count = first.scheme, first.half_dtype, len(layers)
        self.sizes = Sizes(first.out_features, first.in_features, first.group_size)
        self._hold(layers)

    def _hold(self, layers: Sequence[QuantizedLinear]) -> None:
        for name in *SCHEMES[self.scheme].packed, "bias":
            parts = [getattr(layer, name) for layer in layers]
            given = next((each for each in parts if each is not None), None)
            stacked = (
                None
                if given is None
                else torch.stack([0 * given if each is None else each for each in parts])
            )
            self.register_buffer(name, stacked, persistent=False)

    def forward(self, x: Tensor, counts: Tensor) -> Tensor:
        operands = [*(getattr(self, name) for name in SCHEMES[self.scheme].packed), counts]
        options = Options(self.scheme, self.sizes.n, self.sizes.group_size, self.half_dtype)
        y = self._run(GROUPED, x, self.sizes.k, operands, options)
        if self.bias is None:
            return y
        return y + self.bias.to(y.dtype).repeat_interleave(counts, 0, output_size=len(y))

    def stored(self, number: int) -> Tensors:
        packed = {name: to_array(each[number]) for name, each in self.named_buffers()}
        bias = {"bias": packed["bias"]} if "bias" in packed else {}
        return SCHEMES[self.scheme].unpack(packed, self.sizes) | bias

    def extra_repr(self) -> str:
        return (
            f"{self.scheme}, experts={self.count}, "
            f"in_features={self.sizes.k}, out_features={self.sizes.n}"
        )

    def _state(self) -> dict[str, Tensor]:
        refuse_within_save_pretrained()
        return {
            f"{e}.{name}": to_tensor(each)
            for e in range(self.count)
            for name, each in self.stored(e).items()
        }

    def _restore(self, state: dict[str, Tensor]) -> None:
        members: list[Tensors] = [{} for _ in range(self.count)]
        for key, tensor in state.items():
            number, _, name = key.partition(".")
            members[int(number)][name] = to_array(tensor)
        make = partial(QuantizedLinear, scheme=self.scheme, group_size=self.sizes.group_size)
        self._hold([make(each, self.half_dtype) for each in members])


class Singly(torch.nn.ModuleList):
    """For layers that the grouped matmul does not take."""

    def forward(self, x: Tensor, counts: Tensor) -> Tensor:
        return torch.cat(
            [layer(rows) for layer, rows in zip(self, x.split(counts.tolist()), strict=True)]
        )


def stack_of(layers: Sequence[torch.nn.Module]) -> torch.nn.Module:
    grouped: list[QuantizedLinear] = [
        each for each in layers if isinstance(each, QuantizedLinear) and _can_be_grouped(each)
    ]
    forms = {(each.scheme, each.group_size, each.get_buffer("scale").dtype) for each in grouped}
    return Stack(grouped) if len(grouped) == len(layers) and len(forms) == 1 else Singly(layers)


def _can_be_grouped(layer: QuantizedLinear) -> bool:
    has_whole_groups = layer.in_features % (layer.group_size or 1) == 0
    return (
        isinstance(SCHEMES[layer.scheme], GroupingScheme)
        and has_whole_groups
        and layer.mul_scale is None
    )
