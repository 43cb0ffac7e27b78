"""The start of a text to score or calibrate on, read and tokenized no further than needed."""

import json
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any, TextIO

from foothill.checkpoint.files import limits
from foothill.checkpoint.files.records import Chat, RecordError, content_of
from foothill.checkpoint.files.text import (
    CheckpointError,
    first_line,
    open_text,
    parse_json,
    require_at_most,
    without_nul,
)

_JSON = (".jsonl", ".ndjson", ".json")
_OTHER_FORMATS = re.compile(r"\.([ct]sv|parquet|arrow|xlsx|docx|pdf|rtf|gz|bz2|xz|zst|zip)")
_FORMATS = "give plain text, JSON lines named .jsonl, or a JSON array named .json"
_PIECE = 4096
# Cutting a text changes its last few tokens.
_SPARE_TOKENS = 256
_LETTERS_PER_TOKEN = 4
_STRUCTURE = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*(?P<end>")?|[\[\]{},]', re.DOTALL)

Template = Callable[[Chat], str]
_Piece = tuple[str, str | Chat]
"""With its place in the file, if it is a record."""


class Corpus:
    """Reads its start at once, so that a bad file is named before any slow work."""

    def __init__(self, path: Path) -> None:
        if _OTHER_FORMATS.fullmatch(path.suffix.lower()):
            raise CheckpointError(path, f"is a {path.suffix[1:].upper()} file; {_FORMATS}")
        self.path, self._pieces = path, _pieces_of(path)
        self._first = next(self._pieces, ("", ""))

    @property
    def starts_with_a_chat(self) -> bool:
        return isinstance(self._first[1], Chat)

    def first_tokens(
        self, tokenize: Callable[[str], list[int]], count: int, template: Template | None = None
    ) -> list[int]:
        read, length, wanted = list[str](), 0, _LETTERS_PER_TOKEN * (count + _SPARE_TOKENS)
        texts = self._texts(template)
        with closing(self._pieces):
            while True:
                while length < wanted and (piece := next(texts, None)) is not None:
                    read.append(piece)
                    length += len(piece)
                tokens = tokenize("".join(read)[:wanted])
                if length < wanted or len(tokens) >= count + _SPARE_TOKENS:
                    return tokens[:count]
                require_at_most(self.path, length, "letters with few tokens", limits.TEXT_BYTES)
                wanted *= 2

    def _texts(self, template: Template | None) -> Iterator[str]:
        """A template marks where a chat ends. A blank line follows any other record."""
        separator = ""
        for place, content in chain([self._first], self._pieces):
            if isinstance(content, str):
                text, after = content, "\n\n" * bool(place)
            elif template:
                text, after = self._rendered(place, content, template), ""
            elif content.plain is not None:
                text, after = content.plain, "\n\n"
            else:
                cause = f"{place} is a chat, and the model has no chat template; give plain text"
                raise CheckpointError(self.path, cause)
            yield separator + text
            separator = after

    def _rendered(self, place: str, chat: Chat, template: Template) -> str:
        try:
            return template(chat)
        except Exception as error:  # A template may raise anything.
            cause = f"{place} does not fit the model's chat template: {first_line(error)}"
            raise CheckpointError(self.path, cause) from error


def _pieces_of(path: Path) -> Generator[_Piece, None, None]:
    with open_text(path) as file:
        if path.suffix.lower() not in _JSON:
            for piece in iter(partial(file.read, _PIECE), ""):
                yield "", without_nul(path, piece)
            return
        for place, text in _records(path, file):
            try:
                content = content_of(record := parse_json(path, without_nul(path, text)))
            except json.JSONDecodeError as error:
                cause = f"{place} is not valid JSON ({error.msg}); {_FORMATS}"
                raise CheckpointError(path, cause) from error
            except RecordError as error:
                raise CheckpointError(path, f"{place} {error}") from error
            _require_whole_letters(record)
            if content.messages if isinstance(content, Chat) else content:
                yield place, content


def _records(path: Path, file: TextIO) -> Iterator[tuple[str, str]]:
    """The place and the JSON of each. `datasets` names its JSON lines .json too."""
    if path.suffix.lower() == ".json":
        if (start := file.read(_PIECE).lstrip()).startswith("["):
            yield from _items_of_array(path, start[1:], file)
            return
        file.seek(0)
    for number, line in enumerate(iter(partial(file.readline, limits.TEXT_BYTES + 1), ""), 1):
        require_at_most(path, len(line), "letters or more in a line", limits.TEXT_BYTES)
        if line.strip():
            yield f"line {number}", line


def _items_of_array(path: Path, text: str, file: TextIO) -> Iterator[tuple[str, str]]:
    """json.load would read all of a data set for its first few items."""
    start = 0
    for number in count(1):
        while (end := _end_of_item(text, start)) is None:
            text, start = text[start:], 0
            require_at_most(path, len(text), "letters or more in an item", limits.TEXT_BYTES)
            if not (more := file.read(max(len(text), _PIECE))):
                raise CheckpointError(path, f"is truncated: its array ends within item {number}")
            text += more
        item, mark, start = text[start:end], text[end], end + 1
        if item.strip() or mark != "]":
            yield f"item {number}", item
        if mark != ",":
            if mark != "]" or (text[start:] + file.read(_PIECE)).strip():
                raise CheckpointError(path, f"is no single JSON array; {_FORMATS}")
            return


def _end_of_item(text: str, start: int) -> int | None:
    """Where the first comma or closing bracket stands that is in no string, list or object."""
    depth = 0
    for match in _STRUCTURE.finditer(text, start):
        mark = match[0][0]
        if mark == '"' and not match["end"]:
            return None
        if depth == 0 and mark in ",]}":
            return match.start()
        depth += (mark in "[{") - (mark in "]}")
    return None


def _require_whole_letters(record: Any) -> None:
    """JSON can spell half a surrogate pair, which no tokenizer takes."""
    json.dumps(record, ensure_ascii=False).encode()
