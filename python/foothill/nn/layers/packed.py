"""What the quantized modules share: calling their operator, and planning a small call only once.

The npu device has its own plans, for every operator. These are for the host, and need no compiler.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from foothill import _core, settings
from foothill.nn.layers.operators import Operands, Operator, Options, needs_gradient
from foothill.torch_npu._backends import Torch
from foothill.torch_npu._compat import is_watched, without_modes
from foothill.torch_npu._dispatch.signature import is_plain

# Beyond this, planning is cheap beside the work, and the values between calls are large.
_MOST_REPLAYED_ROWS = 16


class _Recorder(Torch):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.calls: list[tuple[str, tuple[object, ...]]] = []

    def call(self, operator: str, *arguments: object) -> None:
        self.calls.append((operator, arguments))


class _Plan(NamedTuple):
    replay: _core.Replay
    shape: torch.Size


class _Cache:
    """Plans read the operands where they lie, so only a move outdates them, and no edit does."""

    def __init__(self, conditions: list[object] | None = None) -> None:
        self.conditions = conditions
        self.plans: dict[tuple[object, ...], _Plan] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # It holds addresses, which mean nothing to a copy.
        return _Cache, ()


class Packed(torch.nn.Module):
    """A module that maps rows of 16-bit values through the library."""

    half_dtype = torch.bfloat16
    """What inputs of other float types are rounded to; the result has the input's type."""

    _replays = True
    """False where an operand is new in each call."""

    def __init__(self) -> None:
        super().__init__()
        self.forget()

    def forget(self) -> None:
        """Frees the plans, and any replaced tensors that they still hold."""
        self._cache = _Cache()

    def _run(
        self, operator: Operator, x: Tensor, k: int, operands: Operands, options: Options
    ) -> Tensor:
        if x.is_cpu and not (is_watched() or needs_gradient(x, operands)):
            with without_modes():
                if (y := self._run_directly(operator, x, k, operands, options)) is not None:
                    return y
        _check_input(x, k)
        traced: Tensor = operator.registered(x, operands, *options)
        return traced

    def _run_directly(
        self, operator: Operator, x: Tensor, k: int, operands: Operands, options: Options
    ) -> Tensor | None:
        """None if a tensor needs the dispatcher, which costs more than a small layer."""
        if not is_plain(x):
            return None
        cache = self._cache
        plan = cache.plans.get((x.shape, x.dtype))
        if plan is None or cache.conditions != _conditions(operands, options):
            _check_input(x, k)
            if not all(each is None or is_plain(each) for each in operands):
                return None
            if not 0 < x.numel() <= _MOST_REPLAYED_ROWS * k * self._replays or settings.get_check():
                return operator.run(Torch(x.device), x, operands, options)
            plan = self._plan(operator, x, operands, options)
        x = x.contiguous()
        y = torch.empty(size=plan.shape, dtype=x.dtype, device=x.device)
        if plan.replay.run(x.data_ptr(), y.data_ptr()):
            return y
        return operator.run(Torch(x.device), x, operands, options)

    @settings._chip_rules(False)
    def _plan(self, operator: Operator, x: Tensor, operands: Operands, options: Options) -> _Plan:
        settings._follow_threads(torch.get_num_threads())
        cache, conditions = self._cache, _conditions(operands, options)
        if cache.conditions != conditions:
            cache = self._cache = _Cache(conditions)
        # Aliases keep the memory after `tensor.data = other`, so that its address is not reused.
        held = [None if each is None else each.detach() for each in operands]
        recorder, stand_in = _Recorder(x.device), x.new_empty(x.shape)
        y = operator.run(recorder, stand_in, held, options)
        plan = _Plan(_core.Replay(recorder.calls, stand_in.data_ptr(), y.data_ptr()), y.shape)
        cache.plans[x.shape, x.dtype] = plan
        return plan


def _check_input(x: Tensor, k: int) -> None:
    if x.dim() == 0 or x.shape[-1] != k or not x.dtype.is_floating_point:
        raise ValueError(f"x is {x.dtype} {list(x.shape)}; it must be floats of [..., {k}]")


def _conditions(operands: Operands, options: Options) -> list[object]:
    places: list[object] = [
        each is not None and (each.data_ptr(), each.dtype, each.shape, each.stride())
        for each in operands
    ]
    return [settings._revision.value, torch.get_num_threads(), options, *places]
