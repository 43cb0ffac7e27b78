"""Reading text and JSON within limits, and the error that names a file."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from foothill.checkpoint.files import limits

PathLike = str | os.PathLike[str]


def printable(text: str) -> str:
    """With escapes in place of whatever could steer a terminal or start a line."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def and_others(names: list[str]) -> str:
    others = len(names) - 1
    return printable(names[0]) + (f" and {others} other{'s' * (others > 1)}" if others else "")


class CheckpointError(ValueError):
    """One line that names a file and what is wrong with it."""

    def __init__(self, path: PathLike, cause: str) -> None:
        super().__init__(path, cause)

    def __str__(self) -> str:
        return printable(f"{self.args[0]}: {self.args[1]}")


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    # A line that ends in a colon has its point in the next.
    kept = lines[:2] if lines and lines[0].endswith(":") else lines[:1]
    return " ".join(line.strip() for line in kept) or type(error).__name__


def require_at_most(path: PathLike, value: int, what: str, limit: int) -> None:
    if value > limit:
        raise CheckpointError(path, f"has {value} {what}; the limit is {limit}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file in the errors that would not."""
    try:
        yield
    except OSError as error:
        raise CheckpointError(path, error.strerror or str(error)) from error
    except MemoryError as error:
        raise CheckpointError(path, "needs more memory than there is") from error
    except UnicodeError as error:
        raise CheckpointError(path, "is not valid UTF-8 text; save it as UTF-8") from error


def size_of(path: Path) -> int:
    """Of a plain file: a pipe or a device in a model's folder might never end."""
    with reading(path):
        size = path.stat().st_size
    if not path.is_file():
        raise CheckpointError(path, "is not a plain file")
    return size


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    with reading(path), path.open(encoding="utf-8-sig") as file:
        yield file


def without_nul(path: Path, text: str) -> str:
    if "\0" in text:
        raise CheckpointError(path, "holds NUL bytes; save it as UTF-8 text")
    return text


def read_bytes(path: Path) -> bytes:
    require_at_most(path, size_of(path), "bytes", limits.TEXT_BYTES)
    with reading(path):
        return path.read_bytes()


def read_range(path: Path, start: int, count: int) -> bytes:
    with reading(path), path.open("rb") as file:
        file.seek(start)
        return file.read(count)


def read_text(path: Path) -> str:
    require_at_most(path, size_of(path), "bytes", limits.TEXT_BYTES)
    with open_text(path) as file:
        return without_nul(path, file.read())


def parse_json(path: Path, text: str, **options: Any) -> Any:
    """Within the limits. Bad syntax is a plain ValueError, for the caller to word."""
    brackets = text.count("[") + text.count("{")
    require_at_most(path, brackets, "lists and objects", limits.JSON_CONTAINERS)
    try:
        with reading(path):
            return json.loads(text, **options)
    except RecursionError as error:
        raise CheckpointError(path, "is nested deeper than Python can read") from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = parse_json(path, read_text(path))
    except CheckpointError:
        raise
    except ValueError as error:
        raise CheckpointError(path, f"is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise CheckpointError(path, f"holds a JSON {type(content).__name__}; it must be an object")
    return content
