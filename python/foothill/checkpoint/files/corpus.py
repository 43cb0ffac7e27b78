"""The start of a text to score or calibrate on, read and tokenized no further than needed."""

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from json import JSONDecodeError
from pathlib import Path
from typing import TextIO

from foothill.checkpoint.files import limits
from foothill.checkpoint.files.text import (
    CheckpointError,
    open_text,
    parse_json,
    require_at_most,
    without_nul,
)

_JSON_LINES = (".jsonl", ".ndjson", ".json")
_OTHER_FORMATS = re.compile(r"\.([ct]sv|parquet|arrow|xlsx|docx|pdf|rtf|gz|bz2|xz|zst|zip)")
_FORMATS = 'give plain text, or JSON lines with a "text" in each'
_PIECE = 4096
# Cutting a text changes its last few tokens.
_SPARE_TOKENS = 256
_LETTERS_PER_TOKEN = 4


class Corpus:
    """Reads its start at once, so that a bad file is named before any slow work."""

    def __init__(self, path: Path) -> None:
        if _OTHER_FORMATS.fullmatch(path.suffix.lower()):
            raise CheckpointError(path, f"is a {path.suffix[1:].upper()} file; {_FORMATS}")
        self.path, self._pieces = path, _pieces_of(path)
        self._read = [next(self._pieces, "")]

    def first_tokens(self, tokenize: Callable[[str], list[int]], count: int) -> list[int]:
        length, wanted = len(self._read[0]), _LETTERS_PER_TOKEN * (count + _SPARE_TOKENS)
        with closing(self._pieces):
            while True:
                while length < wanted and (piece := next(self._pieces, None)) is not None:
                    self._read.append(piece)
                    length += len(piece)
                tokens = tokenize("".join(self._read)[:wanted])
                if length < wanted or len(tokens) >= count + _SPARE_TOKENS:
                    return tokens[:count]
                require_at_most(self.path, length, "letters with few tokens", limits.TEXT_BYTES)
                wanted *= 2


def _pieces_of(path: Path) -> Generator[str, None, None]:
    with open_text(path) as file:
        if path.suffix.lower() in _JSON_LINES:
            yield from _texts_of_records(path, file)
        else:
            for piece in iter(partial(file.read, _PIECE), ""):
                yield without_nul(path, piece)


def _texts_of_records(path: Path, file: TextIO) -> Iterator[str]:
    separator = ""
    for number, line in enumerate(iter(partial(file.readline, limits.TEXT_BYTES + 1), ""), 1):
        require_at_most(path, len(line), "letters or more in a line", limits.TEXT_BYTES)
        if not line.strip():
            continue
        try:
            record = parse_json(path, without_nul(path, line))
        except JSONDecodeError:
            record = None
        if not isinstance(record, dict):
            raise CheckpointError(path, f"line {number} is not a JSON object; {_FORMATS}")
        if not isinstance(text := record.get("text"), str):
            keys = ", ".join(record)[: limits.NAME_LENGTH] or "no key"
            raise CheckpointError(
                path, f"line {number} has {keys}, and no string as its text; {_FORMATS}"
            )
        text.encode()  # JSON can spell half a surrogate pair, which no tokenizer takes.
        if text:
            yield separator + text
            separator = "\n\n"
