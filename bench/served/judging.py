"""Prompts, and whether an engine's answer to one is sane."""

import copy
from functools import cached_property
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers

# How far the chosen tokens may lie below the float model's best, on average, as a share of the way
# to a typical token. Any engine rounds, so it may choose another that is nearly as good.
MOST_SHORTFALL = 0.15


class Judge:
    def __init__(self, model: Path) -> None:
        self._path = model
        tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        self._text: list[int] = tokenizer.encode(" ".join(topics.values()), verbose=False)
        self._start = 0

    def new_prompt(self, length: int) -> list[int]:
        """No two start alike, so no engine's cache can serve one from another."""
        self._start = (self._start + 1009) % (len(self._text) - length)
        return self._text[self._start :][:length]

    @cached_property
    def _model(self) -> torch.nn.Module:
        return transformers.AutoModelForCausalLM.from_pretrained(self._path, dtype=torch.float32)

    @torch.no_grad()
    def require_sane(self, prompt: list[int], answers: dict[str, list[int]]) -> None:
        cache = self._model(torch.tensor([prompt[:-1]]), logits_to_keep=1).past_key_values
        for engine, answer in answers.items():
            tokens = torch.tensor([prompt[-1:] + answer[:-1]])
            logits = self._model(tokens, past_key_values=copy.deepcopy(cache)).logits[0]
            best, chosen = logits.amax(1), logits[range(len(answer)), answer]
            shortfall = ((best - chosen) / (best - logits.mean(1))).mean().item()
            if not shortfall <= MOST_SHORTFALL:
                raise RuntimeError(f"{engine} answered {answer}, {shortfall:.0%} below the best")
