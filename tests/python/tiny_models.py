"""Small models with random weights, and ways to tamper with their files."""

import json
import shutil
from pydoc_data.topics import topics

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

SCHEMES = DUAL_LEVEL, W4A16, W8A8 = "w4a4_mxfp4_dualscale", "w4a16", "w8a8_dynamic"
WRITTEN = *SCHEMES, "w8a8_dynamic_ct", "w8a16", "w4a8_dynamic", "w4a16_awq"
WRITTEN += "w8a8_mxfp8", "w4a4_mxfp4", "w4a8_mxfp"
DESCRIPTION = "quant_model_description.json"
TEXT = topics["assignment"]
TOKENS = torch.arange(24)[None] * 7 % 96


def save(model, folder, dtype, **options):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.03 * torch.randn_like(parameter))
    model.to(dtype).save_pretrained(folder, **options)
    letter_tokenizer().save_pretrained(folder)
    return folder


def letter_tokenizer():
    letters = ["?", *(letter for letter in map(chr, range(32, 127)) if letter != "?"), "\n"]
    tokenizer = Tokenizer(models.BPE(dict(zip(letters, range(96), strict=True)), [], unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def save_llama(folder, dtype=torch.bfloat16, shard_size="1GB", **changes):
    torch.manual_seed(0)
    settings = {
        "vocab_size": 96,
        "hidden_size": 128,
        "intermediate_size": 576,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 128,
        "tie_word_embeddings": True,
    }
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**settings | changes))
    return save(model, folder, dtype, max_shard_size=shard_size)


def save_model(folder, kind, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **settings)
    return save(transformers.AutoModelForCausalLM.from_config(config), folder, torch.bfloat16)


def save_mixture(folder, **changes):
    """A dense layer, and then one of experts."""
    sizes = {"vocab_size": 96, "hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128}
    sizes |= {"moe_intermediate_size": 128, "num_experts": 4, "num_experts_per_tok": 2}
    return save_model(
        folder, "qwen3_moe", **sizes | {"mlp_only_layers": [0], "attention_bias": True} | changes
    )


def save_gpt2(folder):
    """With the hub's names for GPT-2's tensors, which lack the base model's prefix."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 96, "n_embd": 64, "n_layer": 2, "n_head": 2, "n_positions": 64}
    config = transformers.GPT2Config(**sizes, bos_token_id=1, eos_token_id=1)
    save(transformers.GPT2LMHeadModel(config), folder, torch.float32)
    rewrite(folder, lambda state: {k.removeprefix("transformer."): v for k, v in state.items()})
    return folder


def save_neox(folder):
    """transformers renames its output layer as it loads."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2}
    config = transformers.GPTNeoXConfig(**sizes, vocab_size=96, num_attention_heads=2)
    return save(transformers.GPTNeoXForCausalLM(config), folder, torch.bfloat16)


def float_model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def logits_of(model):
    with torch.no_grad():
        return model(TOKENS).logits


def copy_of(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def weights_file(folder):
    (path,) = folder.glob("*.safetensors")
    return path


def rewrite(folder, change, metadata=None):
    """`change` edits the tensors, or returns others."""
    state = {name: tensor.clone() for name, tensor in load_file(weights_file(folder)).items()}
    changed = change(state)
    save_file(changed if isinstance(changed, dict) else state, weights_file(folder), metadata)


def edit_json(path, change):
    content = json.loads(path.read_text())
    changed = change(content)
    path.write_text(json.dumps(changed if isinstance(changed, dict) else content))


def edit_header(path, change):
    """Of a safetensors file. `change` edits it, or returns the text to stand in its place."""
    raw = path.read_bytes()
    end = 8 + int.from_bytes(raw[:8], "little")
    header = json.loads(raw[8:end])
    text = change(header)
    encoded = (text if isinstance(text, str) else json.dumps(header)).encode()
    path.write_bytes(len(encoded).to_bytes(8, "little") + encoded + raw[end:])


def add_tensors(folder, tensors):
    """To the description too, if there is one."""
    rewrite(folder, lambda state: state | tensors)
    if (folder / DESCRIPTION).exists():
        edit_json(folder / DESCRIPTION, lambda content: content | dict.fromkeys(tensors, "FLOAT"))


def assert_not_passed(result, fragment):
    """Of `check`: a refusal that names the cause."""
    status, out, errors = result
    assert status in (1, 2) and str(fragment) in (out, errors)[status - 1], result


def assert_one_line(result, *fragments):
    status, out, errors = result
    assert (status, out, errors.count("\n")) == (2, "", 1), errors
    assert all(str(fragment) in errors for fragment in fragments), errors
