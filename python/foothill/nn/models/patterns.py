"""Patterns for layers' names, as Foothill, msmodelslim and llmcompressor write them."""

import re
from collections.abc import Callable, Sequence
from fnmatch import translate
from itertools import product
from math import prod

from foothill.checkpoint.files import limits

SYNTAX = "give parts of a name with *, ?, [01] or {1,2} in them, or re: and a regular expression"

_BRACES = re.compile(r"\{([^{}]*)\}")
_RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})")


def matcher_of(pattern: str) -> Callable[[str], object]:
    if pattern.startswith("re:"):
        try:
            return re.compile(pattern.removeprefix("re:")).match
        except re.error as error:
            raise ValueError(f"skip has {pattern!r}, which is no valid pattern: {error}") from error
    choices = [
        _choices_in(part) if number % 2 else [part]
        for number, part in enumerate(_BRACES.split(pattern))
    ]
    if (count := prod(map(len, choices))) > limits.PATTERNS:
        raise ValueError(
            f"skip has {pattern!r}, with {count} forms; the limit is {limits.PATTERNS}"
        )
    forms = (translate(f"*.{''.join(map(str, parts))}.*") for parts in product(*choices))
    expressions = list(map(re.compile, forms))
    return lambda name: any(each.match(f".{name}.") for each in expressions)


def _choices_in(braces: str) -> Sequence[object]:
    if ends := _RANGE.fullmatch(braces):
        return range(int(ends[1]), int(ends[2]) + 1)
    return [each.strip() for each in braces.split(",")]
