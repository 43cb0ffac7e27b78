"""Where an operator's results live, and how much of a call is made."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from math import prod

from foothill import _core
from foothill._calls.view import BITS, NIBBLES, Shape, Type, View, ceil_div, dense_strides, replaced
from foothill._locks import fork_safe_lock

# Registered ranges may not overlap, so threads that share an input take turns.
_registration = fork_safe_lock()


class Backend:
    """Makes only first phases, on tensors without memory. Subclasses allocate and run."""

    def allocate(self, shape: Shape, type: Type) -> View:
        """For types of whole bytes."""
        return View.described(shape, type)

    def call(self, operator: str, *arguments: object) -> None:
        _core.validate(operator, arguments)

    def empty(self, shape: Shape, type: Type) -> View:
        """The owner of 4-bit values has two in each byte of its last axis."""
        if type not in NIBBLES:
            return self.allocate(shape, type)
        pairs = self.allocate(
            replaced(shape, -1, ceil_div(shape[-1], 2)) if shape else shape, Type.uint8
        )
        return View(pairs.address, type, shape, dense_strides(shape), (), pairs.owner)

    def empty_tiles(self, shape: Shape, type: Type, tiles: Shape) -> View:
        memory = self.empty(tiles, type)
        return View(memory.address, type, shape, dense_strides(shape), tiles, memory.owner)


def run(operator: str, *arguments: object) -> None:
    """Makes both phases of a call."""
    if not _core.get_check():
        return _core.run(operator, arguments)
    with _registration, ExitStack() as registered:
        for start, end in _merged(map(_extent, views_in(arguments))):
            _core.register_memory(start, end - start)
            registered.callback(_core.unregister_memory, start)
        _core.run(operator, arguments)


def views_in(arguments: Iterable[object]) -> Iterator[View]:
    for argument in arguments:
        if isinstance(argument, View):
            yield argument
        elif isinstance(argument, list):
            yield from views_in(argument)


def _extent(view: View) -> tuple[int, int]:
    if 0 in view.shape:
        return 0, 0
    last = sum((size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True))
    count = prod(view.tiles) if view.tiles else last + 1
    return view.address, view.address + ceil_div(count * BITS[view.type], 8)


def _merged(extents: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(extents):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        elif start < end:
            merged.append((start, end))
    return merged
