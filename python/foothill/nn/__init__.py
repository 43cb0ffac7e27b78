"""Quantized linear layers, and whole models made of them: see docs/models.md."""

from foothill.nn.convert import quantize_
from foothill.nn.experts import QuantizedExperts
from foothill.nn.feed_forward import W8A8FeedForward
from foothill.nn.linear import QuantizedLinear
from foothill.nn.loading import load

__all__ = ["QuantizedExperts", "QuantizedLinear", "W8A8FeedForward", "load", "quantize_"]
