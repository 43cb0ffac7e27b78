"""How each tool's kind of folder describes its quantized layers."""
