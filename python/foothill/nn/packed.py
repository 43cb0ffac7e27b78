"""What the quantized modules share: shapes, input types, and planning a call only once."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from foothill import _calls, _core, settings
from foothill._backend import Backend
from foothill._torch import CPU, TORCH, TYPES, Torch, tensor_of
from foothill._view import Type, View

Operands = dict[str, View]

# Beyond this, planning is cheap beside the work, and the values between calls are large.
_MOST_REPLAYED_ROWS = 16


class _Recorder(Torch):
    def __init__(self) -> None:
        self.calls: list[tuple[str, tuple[object, ...]]] = []

    def call(self, operator: str, *arguments: object) -> None:
        self.calls.append((operator, arguments))


class _Plan(NamedTuple):
    conditions: tuple[object, ...]
    replay: _core.Replay
    shape: tuple[int, ...]


class _Cache:
    def __init__(self) -> None:
        self.weights = Packed.weights_revision
        self.operands: dict[Type, Operands] = {}
        self.plans: dict[tuple[object, ...], _Plan] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # It holds addresses, which mean nothing to a copy.
        return _Cache, ()


class Packed(torch.nn.Module, ABC):
    """A module that maps rows of 16-bit values through the library."""

    in_features: int
    out_features: int
    half_dtype = torch.bfloat16
    """What inputs of other float types are rounded to; the result has the input's type."""
    weights_revision: ClassVar[int] = 0

    def __init__(self) -> None:
        super().__init__()
        self.forget()

    @abstractmethod
    def _prepare(self, type: Type) -> Operands:
        """The constant arguments, for activations of this type."""

    @abstractmethod
    def _multiply(self, backend: Backend, x: View, operands: Operands) -> View: ...

    def forget(self) -> None:
        self._cache = _Cache()

    @staticmethod
    def outdate_all() -> None:
        """A fused block holds views of its layers, so new weights in one may affect another."""
        Packed.weights_revision += 1

    def operands(self, type: Type) -> Operands:
        if self._cache.weights != Packed.weights_revision:
            self.forget()
        operands = self._cache.operands.get(type)
        if operands is None:
            operands = self._prepare(type)
            self._cache.operands[type] = operands
        return operands

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            untraced: Tensor = torch.compiler.disable(Packed.forward)(self, x)
            return untraced
        x = x.contiguous()
        plan = self._cache.plans.get(_kind_of(x))
        if plan is None or plan.conditions != _conditions():
            return self._plan_and_run(x)
        y = torch.empty(size=plan.shape, dtype=x.dtype, device=CPU)
        plan.replay.run(x.data_ptr(), y.data_ptr())
        return y

    def _plan_and_run(self, x: Tensor) -> Tensor:
        k = self.in_features
        if x.dim() == 0 or x.shape[-1] != k or not x.dtype.is_floating_point:
            raise ValueError(f"x is {x.dtype} {list(x.shape)}; it must be floats of [..., {k}]")
        shape, rows = (*x.shape[:-1], self.out_features), x.numel() // k
        if rows == 0:
            return x.new_empty(shape)
        source = TORCH.view("x", x)._replace(shape=(rows, k), strides=(k, 1))
        if rows > _MOST_REPLAYED_ROWS or settings.get_check():
            return tensor_of(self._apply_to(TORCH, source)).view(shape)

        settings._follow_threads(torch.get_num_threads())
        recorder = _Recorder()
        result = self._apply_to(recorder, source._replace(owner=None))
        replay = _core.Replay(recorder.calls, source.address, result.address)
        self._cache.plans[_kind_of(x)] = _Plan(_conditions(), replay, shape)
        replay.run(source.address, result.address)
        return tensor_of(result).view(shape)

    def _apply_to(self, backend: Backend, x: View) -> View:
        if x.type in (Type.bfloat16, Type.float16):
            return self._multiply(backend, x, self.operands(x.type))
        rounded = _calls.cast(backend, x, TYPES[self.half_dtype])
        return _calls.cast(backend, self._apply_to(backend, rounded), x.type)


def _kind_of(x: Tensor) -> tuple[object, ...]:
    return x.shape, x.dtype, x.is_cpu


def _conditions() -> tuple[object, ...]:
    return settings._revision, Packed.weights_revision, torch.get_num_threads()
