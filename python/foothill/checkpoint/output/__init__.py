"""Writing a checkpoint safely, from one process or several."""
