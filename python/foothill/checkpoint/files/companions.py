"""The files beside the weights that a server needs too."""

import re
from pathlib import Path

from foothill.checkpoint.files import limits
from foothill.checkpoint.files.text import read_bytes, read_json, read_text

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
# Weights in any form, and what describes them.
_NOT_COPIED = re.compile(
    r".*\.(safetensors|bin|pt|pth|ckpt|gguf|onnx|onnx_data|h5|msgpack|npz|ot|tflite|index\.json)"
    r"|(quant(ize|ization)?_)?config\.json|quant_model_description.*|\..*"
)
_SETTINGS = ("generation_config.json", "*processor_config.json")


def tokenizer_files(folder: Path) -> dict[str, bytes]:
    return _contents(folder, _TOKENIZER)


def companion_files(folder: Path) -> tuple[dict[str, bytes | Path], list[str]]:
    """Those that servers read are checked and cleaned. Then the names of any that are too large."""
    others = [path for path in sorted(folder.iterdir()) if not _NOT_COPIED.fullmatch(path.name)]
    sizes = {path: path.stat().st_size for path in others if path.is_file()}
    files: dict[str, bytes | Path] = {
        path.name: path for path in sizes if sizes[path] <= limits.TEXT_BYTES
    }
    files |= _contents(folder, _TOKENIZER + _SETTINGS)
    return files, [path.name for path in sizes if path.name not in files]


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
        elif path.suffix in (".model", ".tiktoken") or ".model.v" in name:
            contents[name] = read_bytes(path)
    return contents
