"""A transformers model: built from a checkpoint, its layers chosen, replaced and run in turn."""
