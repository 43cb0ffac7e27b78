"""What a command returns, and the helpers that word it."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from foothill.checkpoint import Checkpoint
from foothill.checkpoint.files.location import locate
from foothill.checkpoint.files.text import printable
from foothill.checkpoint.pipeline import Pipeline

REFUSED = 1
_LOG_SECONDS = 60

Item = TypeVar("Item")


class Report(NamedTuple):
    data: dict[str, Any] | None
    """None if another rank reports."""
    lines: list[str]
    status: int = 0


def for_each_model(model: str, work: Callable[[Checkpoint], Report]) -> Report:
    """A pipeline may have several transformers. Only their headers are fetched."""
    location = locate(model, headers_only=True)
    if (pipeline := Pipeline.at(location)) is None:
        return work(Checkpoint(location))
    reports = {name: work(each) for name, each in pipeline.transformers().items()}
    return merged(reports)


def merged(reports: dict[str, Report]) -> Report:
    """Of a pipeline's transformers. The data of the first with the worst status is at the top."""
    worst = max(reports.values(), key=lambda each: each.status)
    lines = [line for name, each in reports.items() for line in (f"{name}:", *each.lines)]
    data = {"components": {name: each.data for name, each in reports.items()}}
    return Report(worst.data and worst.data | data, lines, worst.status)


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
