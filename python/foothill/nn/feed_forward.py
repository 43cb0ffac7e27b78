"""A gated feed-forward block that goes through the fused SwiGLU."""

import numpy as np
import torch

from foothill import _calls
from foothill._backend import Backend
from foothill._numpy import view_of
from foothill._view import Type, View
from foothill.nn._arrays import aligned
from foothill.nn.linear import W8A8Linear
from foothill.nn.packed import Operands, Packed

_PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
_GLU = _calls.Glu()


class W8A8FeedForward(Packed):
    """down(silu(gate(x)) * up(x)), with the int32 sums going straight to int8."""

    def __init__(self, gate_proj: W8A8Linear, up_proj: W8A8Linear, down_proj: W8A8Linear) -> None:
        super().__init__()
        if any("mul_scale" in layer.arrays for layer in (gate_proj, up_proj, down_proj)):
            raise ValueError("smoothed layers cannot be fused")
        self.gate_proj, self.up_proj, self.down_proj = gate_proj, up_proj, down_proj
        self.in_features, self.out_features = gate_proj.in_features, down_proj.out_features
        self.half_dtype = gate_proj.half_dtype

    def _prepare(self, type: Type) -> Operands:
        halves = self.gate_proj, self.up_proj
        self.forget()
        codes = aligned(np.concatenate([half.arrays["codes"] for half in halves]))
        # The two layers now read from the joined matrix, so the weights are held once.
        for half, rows in zip(halves, np.split(codes, 2), strict=True):
            half.arrays["codes"] = rows
            half.forget()
        scale = np.concatenate([half.served_scale(type) for half in halves])
        operands = {
            "codes": view_of("weight", codes).transposed(),
            "scale": view_of("scale", scale),
            "group_scale": view_of("scale", scale[None]),
        }
        if any("bias" in half.arrays for half in halves):
            zeros = np.zeros(self.gate_proj.out_features, np.float32)
            bias = np.concatenate([half.arrays.get("bias", zeros) for half in halves])
            operands["bias"] = view_of("bias", bias[None])
        return operands

    def _multiply(self, backend: Backend, x: View, operands: Operands) -> View:
        codes, row_scale, _ = _calls.dynamic_quant(backend, x)
        weight, scale = operands["codes"], operands["scale"]
        sums = _calls.quant_matmul(backend, codes, weight, None, scale, Type.int32)
        # A2 and A3 need groups, so all rows make one.
        counts = view_of("group_index", np.array(x.shape[:1], np.int64))
        tables = operands["group_scale"], row_scale, operands.get("bias")
        hidden = _calls.dequant_swiglu_quant(backend, sums, _GLU, *tables, group_index=counts)
        return self.down_proj.multiply_codes(backend, *hidden, x.type)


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
    if not all(isinstance(each, W8A8Linear) and "mul_scale" not in each.arrays for each in layers):
        return False
    if any(isinstance(child, torch.nn.Dropout) for child in children.values()):
        return False
    gate, up, down = (getattr(block, name) for name in _PROJECTIONS)
    x = torch.randn(
        1, 2, gate.in_features, generator=torch.Generator().manual_seed(0), dtype=torch.float32
    )
    x[0, 1] *= 100
    try:
        with torch.no_grad():
            given, expected = block(x), down(torch.nn.functional.silu(gate(x)) * up(x))
        errors = (given - expected).norm(dim=-1)
        return bool((errors <= 0.02 * expected.norm(dim=-1)).all())
    except (TypeError, ValueError, RuntimeError):
        return False
