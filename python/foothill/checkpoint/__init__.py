"""Reading and writing model folders: see docs/checkpoints.md. Nothing here needs torch."""

from foothill.checkpoint.files.text import CheckpointError
from foothill.checkpoint.reader import FORMAT_VERSION, Checkpoint

__all__ = ["FORMAT_VERSION", "Checkpoint", "CheckpointError"]
