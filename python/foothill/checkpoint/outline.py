"""What can be told of a language model from its config and its tensors' names, without torch."""

import re
from typing import Any

from foothill.checkpoint.files.text import CheckpointError, read_json
from foothill.checkpoint.reader import Checkpoint
from foothill.checkpoint.roles import DRAFT_ROTATION, PREDICTION_MODULE, is_language

_BLOCK = re.compile(r"(?P<list>(?:^|\.)(?:layers|h|blocks))\.(?P<number>\d{1,9})\.")
_EMBEDDING = re.compile(r"(^|\.)(embed_tokens|wte|embed_in)\.weight$")
_WITHOUT_CACHE = "linear_attention", "mamba", "conv"


def in_natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name)


class Outline:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        inner = checkpoint.config.get("text_config")
        self._config: dict[str, Any] = inner if isinstance(inner, dict) else checkpoint.config
        self._blocks: dict[int, list[str]] = {}
        for name in checkpoint.entries:
            if (match := _BLOCK.search(name)) and is_language(name):
                self._blocks.setdefault(int(match["number"]), []).append(name)
        self._depth = self._count("num_hidden_layers", "n_layer")
        self.is_diffusion = checkpoint.is_diffusion
        self.width = self._count("hidden_size", "n_embd")
        self.heads = self._count("num_attention_heads", "n_head")
        self.key_value_heads = self._count("num_key_value_heads") or self.heads

    def _count(self, *keys: str) -> int | None:
        values = (self._config.get(key) for key in keys)
        return next((value for value in values if type(value) is int and value > 0), None)

    def cached_values(self, ranks: int) -> int | None:
        """How many numbers a token adds to the cache of each of so many tensor-parallel ranks."""
        if self.is_diffusion or not (self._depth and self.heads and self.width):
            return None
        layers = self._depth // (self._count("full_attention_interval") or 1)
        if isinstance(kinds := self._config.get("layer_types"), list):
            layers = sum(each not in _WITHOUT_CACHE for each in kinds)
        if latent := self._count("kv_lora_rank"):  # Every rank holds all of it.
            beside = (self._count(key) or 0 for key in ("qk_rope_head_dim", "index_head_dim"))
            return layers * (latent + sum(beside))
        key = self._count("head_dim") or self.width // self.heads
        heads = max((self.key_value_heads or self.heads) // ranks, 1)
        return layers * heads * (key + (self._count("v_head_dim") or key))

    def tensors_that_predict_further(self) -> set[str]:
        """Those for multi-token prediction, which some models keep after the last block."""
        names = set(filter(PREDICTION_MODULE.search, self._checkpoint.entries))
        names |= {DRAFT_ROTATION} & self._checkpoint.entries.keys()
        stated = self._count("num_nextn_predict_layers", "num_mtp_layers", "mtp_num_hidden_layers")
        for number, block in self._blocks.items():
            if self._depth is not None and number >= self._depth:
                is_stated = number < self._depth + (stated or 0)
                if is_stated or any(re.search(r"\.(eh_proj|enorm|hnorm)\.", n) for n in block):
                    names.update(block)
        return names

    def require_whole(self) -> None:
        checkpoint = self._checkpoint
        if not (checkpoint.config or read_json(checkpoint.config_path)):
            raise CheckpointError(checkpoint.config_path, "is empty")
        if self._blocks and self._depth:
            example = self._blocks[min(self._blocks)][0]
            for number in sorted(set(range(self._depth)) - self._blocks.keys())[:1]:
                match = _BLOCK.search(example)
                block = f"{example[: match.end('list')] if match else ''}.{number}"
                cause = f"has no tensor of {block}, though config.json has {self._depth} layers"
                raise CheckpointError(checkpoint.folder, cause)
        width = self._count("word_embed_proj_dim", "embedding_size", "hidden_size", "n_embd")
        for name, entry in checkpoint.entries.items():
            is_embedding = _EMBEDDING.search(name) and is_language(name)
            if width and is_embedding and entry.shape[1:] != (width,):
                cause = f"has shape {list(entry.shape)}; config.json has a hidden_size of {width}"
                raise entry.error(cause)
