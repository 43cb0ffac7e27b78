"""Quantizing a whole model, in memory or into a new checkpoint."""
