"""Latent attention, sparse attention, the INT8 cache and sinks."""

import json
import math
import shutil
from contextlib import contextmanager

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import models
import served

MODES = pytest.mark.parametrize("eager", [True, False], ids=["eager", "graphs"])
EXPERTS, RANK = (models.SETTINGS["deepseek_v3"][key] for key in ("n_routed_experts", "q_lora_rank"))
INDEX_HEADS = 4
# No layer writes these channels of the hidden state, so they keep what the embedding gave them.
# The router and the indexer read nothing else, and thus never meet a near tie.
ROUTING, CONSTANT, PARITY = slice(EXPERTS), EXPERTS, EXPERTS + 1


@contextmanager
def weights_of(folder):
    weights = load_file(folder / "model.safetensors")
    yield weights
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def deepseek(folder, **changes):
    with weights_of(models.save(folder, "deepseek_v3", **changes)) as weights:
        embedding = weights["model.embed_tokens.weight"]
        for token, row in enumerate(embedding):
            ranks = torch.cat([torch.randperm(4), torch.randperm(4) - 4]) + 0.5
            row[ROUTING] = 0.1 * ranks.roll(4 * (token % 3 == 0))
            row[CONSTANT], row[PARITY] = 0.25, 0.25 * (-1) ** token
        for name, each in weights.items():
            if name.endswith(("o_proj.weight", "down_proj.weight")):
                each[: PARITY + 1] = 0
            elif name.endswith("layernorm.weight"):
                each[: PARITY + 1] = 1
            elif name.endswith("q_a_proj.weight"):  # The indexer's query comes through it.
                each[:2] = torch.eye(each.shape[1])[[CONSTANT, PARITY]]
            elif name.endswith("mlp.gate.weight"):
                each.zero_()[:, ROUTING] = 4 * torch.eye(EXPERTS)
    return folder


@pytest.mark.parametrize(
    ("scheme", "eager", "width"),
    # From a width of 1024, as in published models, 0.35 calls the fused prolog.
    [
        pytest.param("float", True, 256, id="float-eager"),
        pytest.param("float", False, 1024, id="float-graphs"),
        pytest.param("w8a8_dynamic", True, 1024, id="w8a8_dynamic-eager"),
        pytest.param("w8a8_dynamic", False, 256, id="w8a8_dynamic-graphs"),
    ],
)
def test_latent_attention(scheme, eager, width, tmp_path):
    model = deepseek(tmp_path / "float", hidden_size=width)
    if scheme != "float":
        model = models.quantized(model, tmp_path / scheme, scheme)
    served.check(model, tmp_path, slack=1 if scheme == "float" else 2, enforce_eager=eager)


def with_indexer(dense, folder, count, longest):
    """DeepSeek-V3.2, whose indexer prefers tokens of the query's parity, and then recent ones.

    A key's score is 6 + 2 * (1 if the parities agree, else -1) + cos(0.6 + distance * frequency).
    """
    shutil.copytree(dense, folder)
    pair = round(32 * math.log(longest / 2.7, 10000))  # Its frequency gives less than half a turn.
    with weights_of(folder) as weights:
        width = weights["model.norm.weight"].numel()
        for layer in range(2):
            prefix = f"model.layers.{layer}.self_attn"
            query, key = torch.zeros(INDEX_HEADS, 128, RANK), torch.zeros(128, width)
            gain, bias = torch.zeros(2, 128)
            query[:, pair, 0], query[:, pair + 32, 0], bias[pair] = math.cos(0.6), math.sin(0.6), 1
            query[:, 64, 0], bias[64] = 6, 1
            # The norm makes 8 and -8 of these two.
            query[:, 65, 1], key[65, PARITY], key[66, PARITY], gain[65] = 2, 8, -8, 1 / 8
            mixing = torch.zeros(INDEX_HEADS, width)
            mixing[:, CONSTANT] = 1
            parts = {"wq_b.weight": query.flatten(0, 1), "wk.weight": key, "k_norm.weight": gain}
            parts |= {"k_norm.bias": bias, "weights_proj.weight": mixing}
            weights |= {f"{prefix}.indexer.{name}": x.bfloat16() for name, x in parts.items()}
    sizes = {"index_topk": count, "index_n_heads": INDEX_HEADS, "index_head_dim": 128}
    names = {"model_type": "deepseek_v32", "architectures": ["DeepseekV32ForCausalLM"]}
    models.edit_config(folder, **sizes, **names)
    return folder


def seeing_only_the_chosen(dense, count):
    """The same choice as a mask, for a release of transformers that lacks DeepSeek-V3.2."""

    def forward(tokens):
        places = torch.arange(tokens.shape[1])
        distance = places[:, None] - places
        rank = distance + len(places) * ((tokens.T - tokens) % 2 + 3 * (distance < 0))
        is_seen = (rank <= rank.kthvalue(min(count, len(places)), 1, True)[0]) & (distance >= 0)
        return dense(tokens, attention_mask=torch.where(is_seen, 0.0, -torch.inf)[None, None])

    return forward


@pytest.mark.parametrize(
    ("scheme", "eager"),
    [("float", True), ("float", False), ("w8a8_dynamic", False)],
    ids=["float-eager", "float-graphs", "w8a8_dynamic-graphs"],
)
def test_sparse_attention(scheme, eager, tmp_path):
    is_old, slack = served.RELEASE == "0.23.0", 1 if scheme == "float" else 2
    if is_old and scheme != "float":
        pytest.skip("foothill quantize needs DeepSeek-V3.2 in transformers, which 5.5.4 lacks")
    # 0.23 takes 2048 keys, whatever index_topk says.
    count, lengths = (2048, (*served.LENGTHS, 3000)) if is_old else (8, served.LENGTHS)
    dense = deepseek(tmp_path / "dense", max_position_embeddings=4096)
    model = with_indexer(dense, tmp_path / "float", count, max(lengths))
    if scheme != "float":
        model = models.quantized(model, tmp_path / scheme, scheme)
    seeing_all = served.reference_of(dense)
    options = {"lengths": lengths, "enforce_eager": eager}
    if is_old:
        options |= {"reference": seeing_only_the_chosen(seeing_all, count)}
        options |= {"max_model_len": 3072, "max_num_batched_tokens": 512}
    results = served.check(model, tmp_path, slack, **options)
    with pytest.raises(AssertionError):
        served.judge(seeing_all, [results["greedy"][lengths.index(max(lengths))]], slack)


def with_int8_cache(model, scales):
    """transformers' model, with its keys and values rounded as they enter the cache."""

    class Rounding(transformers.DynamicCache):
        def update(self, keys, values, *args, **kwargs):
            pairs = zip((keys, values), scales.float().view(2, -1, 1, 128), strict=True)
            rounded = ((x / scale).round().clamp(-128, 127) * scale for x, scale in pairs)
            return super().update(*rounded, *args, **kwargs)

    return lambda tokens: model(tokens, past_key_values=Rounding())


@MODES
def test_an_int8_cache(eager, tmp_path):
    # The plug-in skips the cache in a prompt's first step. With one layer, and with prompts that
    # take several steps or share one with those, no logit comes from such a step.
    model = models.save(tmp_path / "c8", "qwen3", num_hidden_layers=1)
    lengths = 150, 100, 1, 33, served.BLOCK - 3
    unrounded = served.reference_of(model)
    # Many of these clip, so that a cache with other scales, or with none, gives other logits.
    scales = (2 ** torch.empty(2, 256).uniform_(-2, 2) / 128).bfloat16()
    with weights_of(model) as weights:
        description = dict.fromkeys(weights, "FLOAT") | {"kv_cache_type": "C8"}
        for name, scale in zip("kv", scales, strict=True):
            prefix = f"model.layers.0.self_attn.{name}_proj.kv_cache"
            added = {f"{prefix}_scale": scale.clone(), f"{prefix}_offset": torch.zeros_like(scale)}
            weights |= added
            description |= dict.fromkeys(added, "C8")
    (model / "quant_model_description.json").write_text(json.dumps(description))
    reference = with_int8_cache(unrounded, scales)
    options = {"reference": reference, "lengths": lengths, "enforce_eager": eager}
    if served.RELEASE != "0.23.0":  # Without it, its graphs pass no scales.
        options["kv_cache_dtype"] = "int8"
    results = served.check(model, tmp_path, **options)
    others = [
        with_int8_cache(unrounded, scales * torch.tensor(x)) for x in ([[2], [1]], [[1], [2]])
    ]
    for wrong in unrounded, *others:
        with pytest.raises(AssertionError):
            served.judge(wrong, results["greedy"])


@MODES
def test_attention_sinks(eager, tmp_path):
    """The plug-in shows one key more than the window, so here the window hides none."""
    sizes = {
        "head_dim": 64,
        "num_local_experts": 4,
        "num_experts_per_tok": 4,
        "sliding_window": 512,
    }
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("gpt_oss", **models.COMMON | sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for layer in model.model.layers:
        layer.self_attn.sinks.data.normal_(3, 1)
    options = {"enforce_eager": eager}
    if served.RELEASE != "0.23.0":  # It copies a layer's whole cache in each step.
        options["kv_cache_memory_bytes"] = 2**23
    served.check(models.save_random(model, tmp_path / "float"), tmp_path, **options)
