"""Quantized linear layers, and whole models made of them: see docs/models.md."""

from foothill.nn.layers.experts import QuantizedExperts
from foothill.nn.layers.feed_forward import W8A8FeedForward
from foothill.nn.layers.linear import QuantizedLinear
from foothill.nn.opening import load
from foothill.nn.quantize.in_memory import quantize_
from foothill.nn.quantize.saving import save

__all__ = ["QuantizedExperts", "QuantizedLinear", "W8A8FeedForward", "load", "quantize_", "save"]
