"""The operators on NumPy arrays. `foothill` exports their names."""
