"""Fitting quantized weights to a text: see docs/calibration.md."""
