"""The models, each in float, in W8A8 and in Q8_0. A file is made once, and kept."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# All have SmolLM2's tokenizer.
COMMON = {"vocab_size": 49152, "max_position_embeddings": 8192, "tie_word_embeddings": True}
COMMON |= {"bos_token_id": 1, "eos_token_id": 2}
MIXTURE = {"hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 6}
MIXTURE |= {"num_attention_heads": 16, "moe_intermediate_size": 384, "num_experts_per_tok": 4}


def llama(width: int, layers: int) -> dict[str, Any]:
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    heads = {"num_attention_heads": width // 64, "num_key_value_heads": width // 256}
    return {"model_type": "llama", **sizes, **heads}


RANDOM: dict[str, dict[str, Any]] = {
    "1B": llama(2048, 16),
    "idle": llama(256, 1) | {"hidden_size": 32, "head_dim": 64},
    "Qwen3-MoE": {"model_type": "qwen3_moe", **MIXTURE, "num_experts": 32, "norm_topk_prob": True}
    | {"num_key_value_heads": 4, "head_dim": 128},
    "DeepSeek-V3": {"model_type": "deepseek_v3", **MIXTURE, "n_routed_experts": 16, "n_group": 2}
    | {"topk_group": 1, "topk_method": "noaux_tc", "scoring_func": "sigmoid"}
    | {"num_key_value_heads": 16, "q_lora_rank": 384, "first_k_dense_replace": 1}
    | {"tie_word_embeddings": False},  # vLLM would leave a tied output layer unloaded.
}


def kept(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        print(f"Making {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        write(unfinished := path.with_name(f"unfinished-{path.name}"))
        unfinished.rename(path)
    return path


def quietly(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    converter: Path
    """llama.cpp's script for GGUF files."""
    quantizer: Path

    def in_float(self, name: str) -> Path:
        def write(path: Path) -> None:
            models, dtype = transformers.AutoModelForCausalLM, torch.bfloat16
            if name in RANDOM:
                torch.manual_seed(0)
                config = transformers.AutoConfig.for_model(**COMMON | RANDOM[name])
                models.from_config(config, dtype=dtype).save_pretrained(path)
            else:
                models.from_pretrained(SMOL, dtype=dtype).save_pretrained(path)
            transformers.AutoTokenizer.from_pretrained(SMOL).save_pretrained(path)

        return kept(self.folder / name / "float", write)

    def in_w8a8(self, name: str) -> Path:
        command = sys.executable, "-m", "foothill", "quantize", self.in_float(name)
        return kept(
            self.folder / name / "w8a8",
            lambda path: quietly(*command, path, "--scheme", "w8a8_dynamic", "--force"),
        )

    def in_q8_0(self, name: str) -> Path:
        def write(path: Path) -> None:
            wide = path.with_name("bf16.gguf")
            options = "--outtype", "bf16", "--outfile", wide
            quietly(sys.executable, self.converter, self.in_float(name), *options)
            quietly(self.quantizer, wide, path)
            wide.unlink()

        return kept(self.folder / name / "q8_0.gguf", write)
