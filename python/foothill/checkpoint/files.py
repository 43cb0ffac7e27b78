"""Finding a model's folder, and reading its text files however they were saved."""

import codecs
import json
import os
import re
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
# Never pickles or code.
_HUB_FILES = ["*.safetensors", "*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]


class CheckpointError(ValueError):
    """One line that names a file and what is wrong with it."""

    def __init__(self, path: PathLike, cause: str) -> None:
        super().__init__(path, cause)

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.args[1]}"


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    # A line that ends in a colon has its point in the next.
    kept = lines[:2] if lines and lines[0].endswith(":") else lines[:1]
    return " ".join(line.strip() for line in kept) or type(error).__name__


def find_folder(model: PathLike) -> Path:
    """A folder as it is, or a Hugging Face model's once it is downloaded."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise CheckpointError(path, "is a file; give the model's folder")
    if not isinstance(model, str) or not _HUB_NAME.fullmatch(model):
        raise CheckpointError(path, "no such folder")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=_HUB_FILES, ignore_patterns="*/*"))
    except Exception as error:  # The hub's client raises those of its HTTP library too.
        cause = f"no such folder, and the hub gave no such model ({first_line(error)})"
        raise CheckpointError(model, cause) from error


def read_text(path: Path) -> str:
    """UTF-8, or what a BOM names, with any line ends."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise CheckpointError(path, error.strerror or str(error)) from error
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise CheckpointError(path, f"byte {error.start} is not valid; save it as UTF-8") from error
    if "\0" in text:
        raise CheckpointError(path, "holds NUL bytes; save it as UTF-8 text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise CheckpointError(path, f"is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise CheckpointError(path, f"holds a JSON {type(content).__name__}; it must be an object")
    return content


def companion_files(folder: Path) -> dict[str, bytes]:
    """The tokenizer's files and the generation settings, as plain UTF-8."""
    contents = {}
    for pattern in (
        "tokenizer*",
        "vocab.*",
        "merges.txt",
        "special_tokens_map.json",
        "added_tokens.json",
        "chat_template.*",
        "generation_config.json",
        "*.model",
        "*.tiktoken",
    ):
        for path in folder.glob(pattern):
            if path.suffix == ".json":
                read_json(path)
            if path.suffix in (".json", ".txt", ".jinja"):
                contents[path.name] = read_text(path).encode()
            elif path.suffix in (".model", ".tiktoken"):
                contents[path.name] = path.read_bytes()
    return contents
