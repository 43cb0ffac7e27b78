"""The operators, in the same families as the library's."""
