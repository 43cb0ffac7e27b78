"""Linear layers whose weights stay packed. They are for inference."""

import numpy as np
import torch
from torch import Tensor

from foothill.nn.layers._arrays import to_array, to_tensor
from foothill.nn.layers.operators import LINEAR, Options
from foothill.nn.layers.packed import Packed
from foothill.nn.layers.saving import refuse_within_save_pretrained
from foothill.schemes import SCHEMES, scheme_named
from foothill.schemes.scheme import EXTRAS, Sizes, Tensors
from foothill.torch_npu._compat import SelfStoring


class QuantizedLinear(Packed, SelfStoring):
    """Made from a layer's tensors as a checkpoint names them, which is also its state_dict.

    Its buffers hold them as the kernel reads them. None is named `weight`, so that model code which
    reads that directly fails, rather than take the codes for values.
    """

    def __init__(
        self,
        tensors: Tensors,
        half_dtype: torch.dtype = torch.bfloat16,
        *,
        scheme: str,
        group_size: int = 0,
    ) -> None:
        super().__init__()
        if half_dtype not in (torch.bfloat16, torch.float16):
            raise ValueError(f"half_dtype is {half_dtype}; it must be bfloat16 or float16")
        self.scheme, self.half_dtype, self.group_size = scheme, half_dtype, group_size
        self._adopt(tensors)

    def _adopt(self, tensors: Tensors) -> None:
        sizes, packed = scheme_named(self.scheme).pack(tensors, self.group_size)
        self.out_features, self.in_features, self.group_size = sizes
        for name in tensors.keys() & EXTRAS:
            if name == "bias" and SCHEMES[self.scheme].holds_bias:
                continue
            packed[name] = tensors[name].astype(np.float32).reshape(-1)
        for name in self._names():
            if hasattr(self, name):
                delattr(self, name)  # The user may have made it a parameter.
            tensor = to_tensor(packed[name]) if name in packed else None
            self.register_buffer(name, tensor, persistent=False)
        self.forget()

    def _names(self) -> tuple[str, ...]:
        return *SCHEMES[self.scheme].packed, *EXTRAS

    def operands(self) -> list[Tensor | None]:
        return [getattr(self, name) for name in self._names()]

    def forward(self, x: Tensor) -> Tensor:
        options = Options(self.scheme, self.out_features, self.group_size, self.half_dtype)
        *packed, bias, factor = operands = self.operands()
        applied = SCHEMES[self.scheme].applies
        if (bias is None or "bias" in applied) and (factor is None or "mul_scale" in applied):
            return self._run(LINEAR, x, self.in_features, operands, options)
        if factor is not None:
            x = x * factor.to(self.half_dtype).to(x.dtype)
        inner, outer = (bias, None) if "bias" in applied else (None, bias)
        y = self._run(LINEAR, x, self.in_features, [*packed, inner, None], options)
        return y if outer is None else y + outer.to(y.dtype)

    def packed(self) -> Tensors:
        """The buffers, as NumPy arrays."""
        buffers = zip(self._names(), self.operands(), strict=True)
        return {name: to_array(each) for name, each in buffers if each is not None}

    def stored(self) -> Tensors:
        arrays, sizes = self.packed(), Sizes(self.out_features, self.in_features, self.group_size)
        extras = {name: arrays[name] for name in EXTRAS if name in arrays}
        return SCHEMES[self.scheme].unpack(arrays, sizes) | extras

    @property
    def nbytes(self) -> int:
        """As a checkpoint stores it."""
        return sum(array.nbytes for array in self.stored().values())

    def extra_repr(self) -> str:
        words = [
            self.scheme,
            f"in_features={self.in_features}",
            f"out_features={self.out_features}",
        ]
        words.append(f"bias={self.bias is not None}")
        if SCHEMES[self.scheme].group_size:
            words.append(f"group_size={self.group_size}")
        return ", ".join(words)

    def _state(self) -> dict[str, Tensor]:
        refuse_within_save_pretrained()
        return {name: to_tensor(array) for name, array in self.stored().items()}

    def _restore(self, state: dict[str, Tensor]) -> None:
        self._adopt({name: to_array(tensor) for name, tensor in state.items()})
