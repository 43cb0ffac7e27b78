"""Reading and writing model folders: see docs/checkpoints.md. Nothing here needs torch."""

from foothill._moved import keep_path as _keep_path
from foothill.checkpoint.files import CheckpointError
from foothill.checkpoint.reader import FORMAT_VERSION, Checkpoint

_keep_path(f"{__name__}.schemes", "foothill.schemes.released")

__all__ = ["FORMAT_VERSION", "Checkpoint", "CheckpointError"]
