"""Reading a model's files, in a folder or on the hub, whatever its scheme."""
