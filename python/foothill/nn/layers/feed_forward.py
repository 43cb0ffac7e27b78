"""A gated feed-forward block that goes through the fused SwiGLU."""

from typing import Any

import torch
from torch import Tensor

from foothill.nn.layers._arrays import to_tensor
from foothill.nn.layers.linear import QuantizedLinear
from foothill.nn.layers.operators import FEED_FORWARD, Options
from foothill.nn.layers.packed import Packed
from foothill.schemes import SCHEMES
from foothill.schemes.scheme import FusingScheme
from foothill.torch_npu._backends import CPU
from foothill.torch_npu._compat import has_forward_hooks

_PROJECTIONS = ("gate_proj", "up_proj", "down_proj")


class W8A8FeedForward(Packed):
    """down(silu(gate(x)) * up(x)), with the int32 sums going straight to int8.

    While a layer has a hook, or is replaced by one that cannot be fused, it calls the three.
    """

    def __init__(
        self, gate_proj: QuantizedLinear, up_proj: QuantizedLinear, down_proj: QuantizedLinear
    ) -> None:
        super().__init__()
        if any(layer.mul_scale is not None for layer in (gate_proj, up_proj, down_proj)):
            raise ValueError("smoothed layers cannot be fused")
        self.gate_proj, self.up_proj, self.down_proj = gate_proj, up_proj, down_proj
        self.half_dtype = gate_proj.half_dtype
        self.register_load_state_dict_post_hook(_join_halves)  # type: ignore[no-untyped-call]
        _join_halves(self)

    @property
    def in_features(self) -> int:
        return self.gate_proj.in_features

    @property
    def out_features(self) -> int:
        return self.down_proj.out_features

    def forward(self, x: Tensor) -> Tensor:
        layers = gate, up, down = self.gate_proj, self.up_proj, self.down_proj
        if not _can_fuse(*layers) or any(map(_must_be_called, layers)):
            y: Tensor = down(torch.nn.functional.silu(gate(x)) * up(x))
            return y
        operands = gate.operands() + up.operands() + down.operands()
        options = Options(down.scheme, down.out_features, down.group_size, self.half_dtype)
        return self._run(FEED_FORWARD, x, gate.in_features, operands, options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        _join_halves(self)


def _can_fuse(gate: Any, up: Any, down: Any) -> bool:
    return all(
        isinstance(each, QuantizedLinear) and each.scheme == gate.scheme and each.mul_scale is None
        for each in (gate, up, down)
    ) and isinstance(SCHEMES[gate.scheme], FusingScheme)


def _must_be_called(layer: QuantizedLinear) -> bool:
    has_own_forward = (
        type(layer).forward is not QuantizedLinear.forward or "forward" in layer.__dict__
    )
    return has_own_forward or has_forward_hooks(layer)


def _join_halves(block: W8A8FeedForward, *_: object) -> None:
    """The two layers then read from the joined matrix, so the weights are held once.

    On the device they stay apart, and take a matmul each.
    """
    gate, up = block.gate_proj, block.up_proj
    if not _can_fuse(gate, up, up) or gate.out_features != up.out_features or gate.device != CPU:
        return
    scheme = SCHEMES[gate.scheme]
    assert isinstance(scheme, FusingScheme)
    for layer, moved in zip((gate, up), scheme.join(gate.packed(), up.packed()), strict=True):
        for name, array in moved.items():
            setattr(layer, name, to_tensor(array))
        layer.forget()
    block.forget()


def fuse_feed_forwards(model: torch.nn.Module) -> None:
    for name, block in list(model.named_modules()):
        if name and _is_plain_swiglu(block):
            fused = W8A8FeedForward(*(getattr(block, each) for each in _PROJECTIONS))
            model.set_submodule(name, fused.train(block.training))


def _is_plain_swiglu(block: torch.nn.Module) -> bool:
    """Blocks with these names may also clamp, scale or use another activation, so try it."""
    children = dict(block.named_children())
    layers = [children.pop(name, None) for name in _PROJECTIONS]
    if isinstance(block, Packed) or len(children) > 1 or next(block.parameters(), None) is not None:
        return False
    if not _can_fuse(*layers):
        return False
    if any(isinstance(child, torch.nn.Dropout) for child in children.values()):
        return False
    # The trial would fire them, and the block and its activation would lose theirs.
    if any(map(has_forward_hooks, block.modules())):
        return False
    gate, up, down = (getattr(block, name) for name in _PROJECTIONS)
    x = torch.randn(
        1, 2, gate.in_features, generator=torch.Generator().manual_seed(0), dtype=torch.float32
    )
    x[0, 1] *= 100
    x = x.to(gate.device)
    try:
        with torch.no_grad():
            given, expected = block(x), down(torch.nn.functional.silu(gate(x)) * up(x))
        errors = (given - expected).norm(dim=-1)
        return bool((errors <= 0.02 * expected.norm(dim=-1)).all())
    except (TypeError, ValueError, RuntimeError):
        return False
