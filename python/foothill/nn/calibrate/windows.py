"""A text as the windows of tokens that a model reads."""

from typing import Any

import torch
from torch import Tensor

from foothill.checkpoint.files.corpus import Corpus
from foothill.checkpoint.files.records import Chat
from foothill.checkpoint.files.text import CheckpointError

CONTEXT = 512
LEAST_FOR_CALIBRATION = 2048
USUAL_FOR_CALIBRATION = 16384


def longest_context(config: Any) -> int:
    stated: int = getattr(config.get_text_config(), "max_position_embeddings", None) or 0
    return stated if stated > 0 else 1 << 62


def first_tokens(corpus: Corpus, tokenizer: Any, config: Any, count: int) -> Tensor:
    def template(chat: Chat) -> str:
        return str(tokenizer.apply_chat_template(chat.messages, chat.tools, tokenize=False))

    has_template = bool(getattr(tokenizer, "chat_template", None))
    # A template writes the first special token itself.
    options = {"add_special_tokens": not (has_template and corpus.starts_with_a_chat)}
    tokens = corpus.first_tokens(
        lambda text: tokenizer(text, verbose=False, **options)["input_ids"],
        count,
        template if has_template else None,
    )
    if max(tokens, default=0) >= config.get_text_config().vocab_size:
        raise ValueError("the model has a tokenizer with more tokens than it knows")
    return torch.tensor(tokens, dtype=torch.int64)


def calibration_windows(
    corpus: Corpus, tokenizer: Any, config: Any, count: int | None = None
) -> list[Tensor]:
    if count is not None and count < LEAST_FOR_CALIBRATION:
        raise ValueError(
            f"--calibration-tokens is {count}; it must be at least {LEAST_FOR_CALIBRATION}"
        )
    tokens = first_tokens(corpus, tokenizer, config, count or USUAL_FOR_CALIBRATION)
    if len(tokens) < LEAST_FOR_CALIBRATION:
        raise CheckpointError(corpus.path, _too_few(len(tokens)))
    return split_for_calibration(tokens, config)


def split_for_calibration(tokens: Tensor, config: Any) -> list[Tensor]:
    """Each row of a matrix starts a new window."""
    size = config.get_text_config().vocab_size
    if tokens.dtype not in (torch.int32, torch.int64) or tokens.dim() not in (1, 2):
        raise ValueError(
            f"calibration is {tokens.dtype} {list(tokens.shape)}; "
            "it must be token ids, in a vector or in rows"
        )
    if tokens.numel() < LEAST_FOR_CALIBRATION:
        raise ValueError(f"calibration {_too_few(tokens.numel())}")
    if not 0 <= tokens.min() <= tokens.max() < size:
        raise ValueError(
            f"calibration has ids from {tokens.min()} to "
            f"{tokens.max()}; they must be 0 to {size - 1}"
        )
    context = min(CONTEXT, longest_context(config))
    return [
        window for row in torch.atleast_2d(tokens.cpu().long()) for window in row.split(context)
    ]


def repeated_tokens(windows: list[Tensor], seen: list[Tensor], length: int) -> list[Tensor]:
    """For each window, which tokens lie in a phrase of that length that `seen` has too."""

    def phrases(tokens: Tensor) -> list[int]:
        ids = tokens.tolist()
        return [hash(tuple(ids[first : first + length])) for first in range(len(ids) - length + 1)]

    known = set(phrases(torch.cat(seen)))
    tokens = torch.cat(windows)
    is_repeated = torch.zeros(len(tokens), dtype=torch.bool)
    for first, phrase in enumerate(phrases(tokens)):
        if phrase in known:
            is_repeated[first : first + length] = True
    return list(is_repeated.split([len(window) for window in windows]))


def _too_few(count: int) -> str:
    return (
        f"has {count} tokens; calibration needs at least {LEAST_FOR_CALIBRATION}, about "
        f"{LEAST_FOR_CALIBRATION // 200} kB of English, and does best with {USUAL_FOR_CALIBRATION}"
    )
