"""The kinds of folder that hold quantized layers. A scheme names the one that it is written in."""

from pathlib import Path
from typing import Any, Protocol

from foothill.checkpoint.containers import awq, compressed_tensors, modelslim
from foothill.checkpoint.containers.contents import Contents, Written
from foothill.checkpoint.files.shards import Entry


class Container(Protocol):
    NAME: str
    STEM: str
    """Of the shards that are written."""
    DESCRIPTIONS: tuple[str, ...]
    """The files that describe() gives."""
    BIAS_DTYPE: str | None
    """None for the model's."""
    SPLITS_FLOAT_EXPERTS: bool

    def stems_in(self, folder: Path, config: dict[str, Any]) -> list[str] | None:
        """Patterns for the shards' names, the preferred first. None for another kind of folder."""

    def read(self, folder: Path, config: dict[str, Any], entries: dict[str, Entry]) -> Contents: ...

    def describe(self, config: dict[str, Any], written: Written) -> dict[str, dict[str, Any]]:
        """The JSON files by their names, config.json among them."""


_ALL: tuple[Container, ...] = (modelslim, awq, compressed_tensors)

CONTAINERS = {container.NAME: container for container in _ALL}
"""A folder belongs to the first that knows it."""
