"""The quantized modules, and the operators that they call."""
