"""Attention, its cache and rotary embedding. They are written on torch, not on the library."""
