"""How long work reports its steps."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class Progress(Protocol):
    def __call__(self, items: Sequence[Item], title: str, unit: str) -> Iterable[Item]: ...


def silently(items: Sequence[Item], title: str, unit: str) -> Iterable[Item]:
    return items
