"""The files beside the weights that a server needs too."""

from pathlib import Path

from foothill.checkpoint.files import read_bytes, read_json, read_text

TEMPLATES = "additional_chat_templates"

_TOKENIZER = (
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    f"{TEMPLATES}/*.jinja",
    "*.model",
    "*.tiktoken",
)
# The modules that an auto_map names import their neighbours, so all are copied. None is run.
_OTHERS = ("generation_config.json", "*processor_config.json", "*.py")


def tokenizer_files(folder: Path) -> dict[str, bytes]:
    return _contents(folder, _TOKENIZER)


def companion_files(folder: Path) -> dict[str, bytes]:
    return _contents(folder, _TOKENIZER + _OTHERS)


def _contents(folder: Path, patterns: tuple[str, ...]) -> dict[str, bytes]:
    """By their paths from the folder. Text becomes plain UTF-8."""
    contents = {}
    for path in sorted({path for pattern in patterns for path in folder.glob(pattern)}):
        name = path.relative_to(folder).as_posix()
        if path.name.startswith(".") or path.is_dir():
            continue
        if path.suffix == ".json":
            read_json(path)
        if path.suffix in (".json", ".txt", ".jinja"):
            contents[name] = read_text(path).encode()
        elif path.suffix in (".model", ".tiktoken", ".py") or ".model.v" in name:
            contents[name] = read_bytes(path)
    return contents
