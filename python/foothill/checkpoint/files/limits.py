"""The most that a file may name: see docs/checkpoints.md. Each is far above any real model's."""

import re
from collections.abc import Iterator
from typing import Any

TEXT_BYTES = 100_000_000
"""Of a JSON file, a safetensors header, a tokenizer's file, or a line of JSON lines."""
JSON_CONTAINERS = 2_000_000
FILES = 100_000
TENSORS = 2_000_000
NAME_LENGTH = 1024
RANK = 16
TENSOR_BYTES = 1 << 38
GROUP_SIZES = 64
PATTERNS = 4096
PATTERN_SECONDS = 1
GROUP_SIZE = 1 << 30
LAYERS = 1024
COUNT = 65_536
"""Of experts, heads, labels or codebooks."""
TABLE_BYTES = 1 << 32
"""Of the masks and position tables that a model computes from its config."""

_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "KI": 1 << 10, "MI": 1 << 20, "GI": 1 << 30}
_LONGEST_COUNT_KEY = 64
_COUNTS = (
    (re.compile(r"n(um)?_\w*(layers?|blocks)(_per_\w+)?|(en|de)coder_layers|depth"), LAYERS),
    (re.compile(r"(\w+_)?n(um)?_\w*(experts|heads?|labels|codebooks)"), COUNT),
)


def byte_count(text: str) -> int:
    """Of a limit that the user sets."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMG]I?)?B?", text.strip().upper())
    size = int(float(match[1]) * _UNITS[match[2] or ""]) if match else 0
    if size < 1:
        raise ValueError(f"{text!r} is not a size such as 500MB or 2GiB")
    return size


def excesses_in(config: dict[str, Any]) -> Iterator[str]:
    """The counts that transformers would loop over before it sees a tensor."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from excesses_in(value)
        elif isinstance(value, int | float) and len(key) <= _LONGEST_COUNT_KEY:
            for pattern, limit in _COUNTS:
                if value > limit and pattern.fullmatch(key):
                    yield f"has {key} {value}; the limit is {limit}"
