"""Tiny random models, whose logits depend strongly on their context."""

import json

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from foothill.cli import main

COMMON = {"vocab_size": 96, "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
COMMON |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
COMMON |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SETTINGS = {
    "llama": {"head_dim": 64},
    "qwen3": {"head_dim": 128},
    "qwen3_moe": {"head_dim": 128, "moe_intermediate_size": 256, "norm_topk_prob": True}
    # With most experts chosen, the one that a near tie exchanges has little weight.
    | {"num_experts": 8, "num_experts_per_tok": 6},
    "deepseek_v3": {"num_key_value_heads": 4, "q_lora_rank": 256, "first_k_dense_replace": 1}
    | {"n_routed_experts": 8, "n_group": 2, "topk_group": 1, "num_experts_per_tok": 2}
    | {"moe_intermediate_size": 256, "topk_method": "noaux_tc", "scoring_func": "sigmoid"},
}


def save(folder, kind, dtype=torch.bfloat16, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **COMMON | SETTINGS[kind] | changes)
    return save_random(transformers.AutoModelForCausalLM.from_config(config), folder, dtype)


def save_random(model, folder, dtype=torch.bfloat16, **options):
    for name, each in model.requires_grad_(False).named_parameters():
        if each.dim() > 1:
            inputs = each[0].numel() if each.dim() > 3 else each.shape[-1]
            each.normal_(0, (2 if "lm_head" in name else 1) * inputs**-0.5)
        elif name.endswith(("A_log", "dt_bias")):
            each.normal_(-2, 1)  # So that linear attention remembers more than a few tokens.
        else:
            each.add_(0.2 * torch.randn_like(each))
    model.to(dtype).save_pretrained(folder, **options)
    letters = {chr(32 + index): index for index in range(96)}
    tokenizer = Tokenizer(models.BPE(letters, [], unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return folder


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def quantized(source, folder, scheme, *options):
    assert main(["quantize", str(source), str(folder), "--scheme", scheme, *map(str, options)]) == 0
    return folder
