"""Quantized linear layers, and whole models made of them: see docs/models.md."""

from foothill.nn.convert import quantize_
from foothill.nn.experts import QuantizedExperts
from foothill.nn.feed_forward import W8A8FeedForward
from foothill.nn.linear import DualLevelLinear, QuantizedLinear, W4A16Linear, W8A8Linear
from foothill.nn.loading import load

__all__ = [
    "DualLevelLinear",
    "QuantizedExperts",
    "QuantizedLinear",
    "W4A16Linear",
    "W8A8FeedForward",
    "W8A8Linear",
    "load",
    "quantize_",
]
