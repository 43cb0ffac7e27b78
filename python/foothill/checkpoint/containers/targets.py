"""compressed-tensors' lists of layers: names, `re:` patterns and classes."""

from functools import cached_property
from typing import Any

from foothill.checkpoint.containers.settings import Section
from foothill.checkpoint.files import limits
from foothill.checkpoint.files.text import first_line, require_at_most

_CLASSES = {"Linear", "Conv1D"}


class Targets:
    def __init__(self, section: Section, key: str) -> None:
        self._section, self._key, self._names = section, key, set(section.names(key))

    def closeness(self, name: str) -> int:
        """Higher for a more specific match, and 0 for none."""
        if name in self._names:
            return 3
        try:
            if any(each.match(name, timeout=limits.PATTERN_SECONDS) for each in self._patterns):
                return 2
        except TimeoutError:
            raise self._section.error(
                self._key, "has a pattern that takes too long to match"
            ) from None
        return int(not self._names.isdisjoint(_CLASSES))

    @cached_property
    def _patterns(self) -> list[Any]:
        texts = sorted(name.removeprefix("re:") for name in self._names if name.startswith("re:"))
        if not texts:
            return []
        import regex  # Unlike re, it can give up.

        require_at_most(self._section.path, len(texts), "patterns", limits.PATTERNS)
        require_at_most(
            self._section.path, max(map(len, texts)), "letters in a pattern", limits.NAME_LENGTH
        )
        try:
            return [regex.compile(text) for text in texts]
        except (regex.error, RecursionError, OverflowError) as error:
            raise self._section.error(
                self._key, f"has a bad pattern: {first_line(error)}"
            ) from None
