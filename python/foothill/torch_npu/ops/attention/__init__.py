"""Attention, its cache and rotary embedding."""
