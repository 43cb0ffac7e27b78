"""What a command returns, and the helpers that word it."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from foothill.checkpoint.files.text import printable

REFUSED = 1
_LOG_SECONDS = 60

Item = TypeVar("Item")


class Report(NamedTuple):
    data: dict[str, Any] | None
    """None if another rank reports."""
    lines: list[str]
    status: int = 0


def size_in_words(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def as_notes(notes: Iterable[str], title: str = "Note") -> list[str]:
    return [f"{title}: {note}." for note in notes]


def table(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """The first `left` columns are flush left, and the others flush right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index < left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def progress(items: Sequence[Item], title: str, unit: str) -> Iterable[Item]:
    """A bar with the time left, on standard error. In a log, only long work shows, and seldom."""
    from tqdm import tqdm

    if sys.stderr.isatty():
        return tqdm(items, title, unit=f" {unit}", leave=False)
    seldom = {"delay": _LOG_SECONDS, "mininterval": _LOG_SECONDS, "maxinterval": 10 * _LOG_SECONDS}
    return tqdm(items, title, unit=f" {unit}", **seldom)  # type: ignore[call-overload, no-any-return]
