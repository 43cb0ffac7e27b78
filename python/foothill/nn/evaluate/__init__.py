"""Measuring a model's accuracy and speed."""
