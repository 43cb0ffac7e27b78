"""Linear layers whose weights stay packed. They are for inference, on the CPU."""

from collections.abc import Iterator, MutableMapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from foothill.arrays._backend import Array
from foothill.nn._arrays import to_array, to_tensor
from foothill.nn.operators import LINEAR, Options
from foothill.nn.packed import Packed
from foothill.schemes import SCHEMES, released, scheme_named
from foothill.schemes.scheme import EXTRAS, Sizes, Tensors
from foothill.torch_npu._compat import SelfStoring


class QuantizedLinear(Packed, SelfStoring):
    """Made from a layer's tensors as a checkpoint names them, which is also its state_dict.

    Its buffers hold them as the kernel reads them. None is named `weight`, so that model code which
    reads that directly fails, rather than take the codes for values.
    """

    scheme: str
    group_size = 0
    """0 for a scale for each channel, and where the scheme has none to choose."""

    def __init__(
        self,
        tensors: Tensors,
        half_dtype: torch.dtype = torch.bfloat16,
        *,
        group_size: int = 0,
        scheme: str | None = None,
    ) -> None:
        super().__init__()
        if half_dtype not in (torch.bfloat16, torch.float16):
            raise ValueError(f"half_dtype is {half_dtype}; it must be bfloat16 or float16")
        self.scheme = scheme or str(getattr(self, "scheme", ""))
        self.half_dtype, self.group_size = half_dtype, group_size
        self._adopt(tensors)

    def _adopt(self, tensors: Tensors) -> None:
        sizes, packed = scheme_named(self.scheme).pack(tensors, self.group_size)
        self.out_features, self.in_features, self.group_size = sizes
        for name in tensors.keys() & EXTRAS:
            if name == "bias" and SCHEMES[self.scheme].holds_bias:
                continue
            packed[name] = tensors[name].astype(np.float32).reshape(-1)
        self._hold(packed)

    def _hold(self, packed: Tensors) -> None:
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
            x = x * factor.to(x.device, self.half_dtype).to(x.dtype)
        inner, outer = (bias, None) if "bias" in applied else (None, bias)
        y = self._run(LINEAR, x, self.in_features, [*packed, inner, None], options)
        return y if outer is None else y + outer.to(y)

    @property
    def arrays(self) -> MutableMapping[str, Array]:
        """The buffers, as NumPy arrays on the same memory."""
        return _Arrays(self)

    def stored(self) -> Tensors:
        arrays, sizes = (
            dict(self.arrays),
            Sizes(self.out_features, self.in_features, self.group_size),
        )
        extras = {name: arrays[name] for name in EXTRAS if name in arrays}
        return SCHEMES[self.scheme].unpack(arrays, sizes) | extras

    @property
    def nbytes(self) -> int:
        """As a checkpoint stores it."""
        return sum(array.nbytes for array in self.stored().values())

    def extra_repr(self) -> str:
        words = [] if type(self) is not QuantizedLinear else [self.scheme]
        words += [f"in_features={self.in_features}", f"out_features={self.out_features}"]
        words.append(f"bias={self.bias is not None}")
        if SCHEMES[self.scheme].group_size:
            words.append(f"group_size={self.group_size}")
        return ", ".join(words)

    def _state(self) -> dict[str, Tensor]:
        return {name: to_tensor(array) for name, array in self.stored().items()}

    def _restore(self, state: dict[str, Tensor]) -> None:
        self._adopt({name: to_array(tensor) for name, tensor in state.items()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first release's pickles hold `arrays` in place of buffers."""
        arrays = state.pop("arrays", None)
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if arrays is not None:
            self._hold(arrays)


class _Arrays(MutableMapping[str, Array]):
    def __init__(self, layer: QuantizedLinear) -> None:
        self._layer = layer

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._layer._names() if getattr(self._layer, name) is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Array:
        if name not in iter(self):
            raise KeyError(name)
        return to_array(getattr(self._layer, name))

    def __setitem__(self, name: str, array: Array) -> None:
        if name not in self._layer._names():
            raise KeyError(name)
        setattr(self._layer, name, to_tensor(array))

    def __delitem__(self, name: str) -> None:
        setattr(self._layer, name, None)


# The released schemes have a class each, which pickles hold. Others need none.
class DualLevelLinear(QuantizedLinear):
    scheme = released.DUAL_LEVEL


class W4A16Linear(QuantizedLinear):
    scheme = released.W4A16


class W8A8Linear(QuantizedLinear):
    scheme = released.W8A8


_CLASSES = {each.scheme: each for each in QuantizedLinear.__subclasses__()}


def make_linear(
    scheme: str, tensors: Tensors, half_dtype: torch.dtype, group_size: int
) -> QuantizedLinear:
    return _CLASSES.get(scheme, QuantizedLinear)(
        tensors, half_dtype, group_size=group_size, scheme=scheme
    )
