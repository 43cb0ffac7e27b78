"""Today's models, tiny and random: from the float file to a checkpoint, a verdict and a score."""

import json
import math
import re

import pytest
import torch
import transformers

import foothill
import sheet
from emulation import error_of
from foothill.nn import QuantizedExperts, QuantizedLinear, load, quantize_
from foothill.nn.transformers import FoothillConfig
from tiny_models import (
    DESCRIPTION,
    TEXT,
    W8A8,
    assert_one_line,
    copy_of,
    float_model,
    logits_of,
    save,
    save_model,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DENSE = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
DENSE |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32, "pad_token_id": 0}
CHOOSING = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
QWEN = DENSE | CHOOSING | {"num_experts": 4}
GROUPED = (
    DENSE
    | CHOOSING
    | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
)
LOCAL = DENSE | {"num_local_experts": 4, "num_experts_per_tok": 2}
LATENT = {
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_rope_head_dim": 16,
    "qk_nope_head_dim": 16,
    "v_head_dim": 32,
}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "shared_expert_intermediate_size": 32,
}
HYBRID |= {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
EYES = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
EYES |= {"image_size": 28, "patch_size": 14}
QWEN_EYES = {
    "depth": 1,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_heads": 2,
    "out_hidden_size": 64,
}
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 6, 6]}}
LLAMA4 = LOCAL | {"intermediate_size_mlp": 64}
LLAMA4_EYES = EYES | {
    "vision_output_dim": 32,
    "projector_input_dim": 32,
    "projector_output_dim": 32,
}
MODELS = {
    "qwen3": DENSE,
    "qwen3_moe": QWEN,
    "qwen3_next": QWEN | HYBRID,
    "mixtral": LOCAL,
    "glm4_moe": GROUPED,
    "deepseek_v3": GROUPED | LATENT | {"head_dim": 16},
    "gpt_oss": LOCAL,
    "llama4_text": LLAMA4,
    "llama4": {"text_config": LLAMA4, "vision_config": LLAMA4_EYES},
    "qwen2_5_vl": {"text_config": DENSE | MROPE, "vision_config": QWEN_EYES},
    "qwen3_vl_moe": {
        "text_config": QWEN | MROPE | {"moe_intermediate_size": 96},
        "vision_config": QWEN_EYES | {"deepstack_visual_indexes": [0]},
    },
    "llava": {
        "text_config": DENSE | {"model_type": "llama"},
        "vision_config": EYES | {"model_type": "clip_vision_model"},
    },
    "gemma3": {"text_config": DENSE, "vision_config": EYES, "mm_tokens_per_image": 4},
}
STAYS = re.compile(r"embed|lm_head|\.(gate|router|shared_expert_gate|kv_b_proj)\.|vis|multi_modal")


def saved(kind, folder, **options):
    torch.manual_seed(0)
    sees = "vision_config" in MODELS[kind]
    maker = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    model = maker.from_config(
        transformers.AutoConfig.for_model(kind, **json.loads(json.dumps(MODELS[kind])))
    )
    save(model, folder, torch.bfloat16, **options)
    return maker.from_pretrained(folder)


def test_an_indexer_s_keys_stay_in_float(tmp_path, report):
    """vLLM joins wk and weights_proj into one layer, which it never quantizes."""
    sizes = {"index_n_heads": 2, "index_head_dim": 32, "index_topk": 4}
    config = transformers.AutoConfig.for_model("glm_moe_dsa", **MODELS["deepseek_v3"], **sizes)
    save(transformers.AutoModelForCausalLM.from_config(config), tmp_path / "float", torch.bfloat16)
    report("quantize", tmp_path / "float", tmp_path / "out", "--scheme", W8A8)
    labels = json.loads((tmp_path / "out" / DESCRIPTION).read_text())
    layers = "wk", "weights_proj", "wq_b"
    found = [labels[f"model.layers.0.self_attn.indexer.{name}.weight"] for name in layers]
    assert found == ["FLOAT", "FLOAT", "W8A8_DYNAMIC"]


def median_error(found, expected):
    """A token that goes to another expert is far off."""
    return float(((found - expected).norm(dim=-1) / expected.norm(dim=-1)).median())


@pytest.mark.parametrize(
    ("kind", "is_stacked"),
    [
        *((kind, False) for kind in MODELS),
        ("mixtral", True),
        ("qwen3_moe", True),
        ("qwen3_vl_moe", True),
    ],
)
def test_a_model(kind, is_stacked, tmp_path, report, text):
    source, out = tmp_path / "float", tmp_path / "out"
    original = saved(kind, source, save_original_format=not is_stacked)
    exact = logits_of(original)
    assert torch.equal(logits_of(load(source)), exact)
    facts = report("quantize", source, out, "--scheme", W8A8)
    state, labels = sheet.tensors_in(out), json.loads((out / DESCRIPTION).read_text())
    assert state.keys() <= labels.keys()
    for name, tensor in state.items():
        assert tensor.dim() < 3 or "experts" not in name
        if name.endswith(".weight") and tensor.dim() == 2:
            assert (labels[name] == "FLOAT") == bool(STAYS.search(name)), name
    codes = sum(each.numel() for each in state.values() if each.dtype == torch.int8)
    assert facts["quantized_share"] == codes / sum(
        each.numel() for each in sheet.tensors_in(source).values()
    )
    assert (kind == "mixtral") == ("model.layers.0.block_sparse_moe.experts.3.w2.weight" in state)

    model = load(out)
    assert any(isinstance(each, QuantizedExperts) for each in model.modules()) == (
        "experts" in str(MODELS[kind])
    )
    assert median_error(logits_of(model), exact) < 0.04
    assert torch.equal(logits_of(model), logits_of(quantize_(original, W8A8)))
    report("check", out, "--soc", "a2", "--server", "vllm-ascend", status=int(kind == "gpt_oss"))

    scores = report("eval", out, *text[:2], "--max-tokens", 30, "--no-speed")
    tokens = transformers.AutoTokenizer.from_pretrained(source)(
        TEXT, return_tensors="pt"
    ).input_ids[:, :30]
    assert "held whole" not in str(scores["notes"])
    for folder, score in zip((source, out), scores["results"], strict=True):
        loss = torch.nn.functional.cross_entropy(
            load(folder, torch.float32)(tokens).logits[0, :-1], tokens[0, 1:]
        )
        assert score["perplexity"] == pytest.approx(math.exp(loss.item()), rel=1e-4)


@pytest.mark.parametrize("kind", ["qwen3_next", "deepseek_v3", "gpt_oss", "llama4_text", "gemma3"])
def test_smoothing_keeps_a_model_s_function(kind, tmp_path, report, calibration):
    exact = logits_of(saved(kind, tmp_path / "float"))
    report("quantize", tmp_path / "float", tmp_path / "out", "--scheme", W8A8, *calibration)
    assert median_error(logits_of(load(tmp_path / "out")), exact) < 0.04
    before, after = (sheet.tensors_in(tmp_path / name) for name in ("float", "out"))
    assert any(not torch.equal(before[n], after[n]) for n in before if "input_layernorm" in n)


@pytest.mark.parametrize("kind", ["gpt_oss", "mixtral"])
@pytest.mark.parametrize("scheme", [W8A8, "w8a8_dynamic_ct"])
def test_experts_that_stay_in_float_are_accounted_for(kind, scheme, tmp_path, report):
    original = saved(kind, tmp_path / "float", save_original_format=False)
    facts = report(
        "quantize", tmp_path / "float", tmp_path / "out", "--scheme", scheme, "--skip", "experts"
    )
    assert "of the parameters are quantized" in facts["warnings"][0]
    assert torch.equal(
        logits_of(load(tmp_path / "out")), logits_of(quantize_(original, scheme, "experts"))
    )
    report("check", tmp_path / "out", "--soc", "a2", "--server", "vllm-ascend")


def test_a_model_that_passes_values_around_its_layers_is_held_whole(
    tmp_path, report, cli, text, calibration
):
    torch.manual_seed(0)
    sizes = DENSE | {
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "hidden_size_per_layer_input": 32,
    }
    sizes |= {
        "vocab_size_per_layer_input": 96,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
    }
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model("gemma4_text", **sizes)
    )
    source = save(model, tmp_path / "float", torch.bfloat16)
    facts = report("eval", source, *text, "--scheme", W8A8, "--no-speed")
    assert "held whole" in str(facts["notes"]) and facts["results"][1]["layer_errors"]
    assert_one_line(
        cli("quantize", source, tmp_path / "out", "--scheme", W8A8, *calibration), "not implemented"
    )


def test_every_companion_is_copied(llama, tmp_path, report):
    source = copy_of(llama, tmp_path)
    names = (
        "LICENSE",
        "README.md",
        "video_preprocessor_config.json",
        "configuration.json",
        "notes.txt",
    )
    for name in *names, "pytorch_model.bin", ".DS_Store":
        (source / name).write_text("{}")
    files = report("quantize", source, tmp_path / "out", "--scheme", "w4a16")["files"]
    assert set(files) == {*names, *(path.name for path in llama.iterdir())}


def test_experts_compile_and_keep_their_hooks(mixture):
    model, seen = float_model(mixture), []
    model.model.layers[1].mlp.experts.register_forward_hook(lambda *_: seen.append(1))
    block = quantize_(model, W8A8, expert_scheme="w4a8_dynamic").model.layers[1].mlp
    x = torch.randn(1, 5, 128).bfloat16()
    with torch.no_grad():
        assert error_of(torch.compile(block, fullgraph=True, backend="aot_eager")(x), block(x)) == 0
    assert len(seen) == 2


@pytest.mark.parametrize("scheme", [W8A8, "w4a4_mxfp4_dualscale"])
def test_experts_take_keywords_in_any_order_and_refuse_backward(scheme, mixture):
    experts = quantize_(float_model(mixture), scheme).model.layers[1].mlp.experts
    x, (weights, index) = torch.randn(5, 128).bfloat16(), torch.rand(5, 4).topk(2)
    y = experts(x, index, weights)
    assert torch.equal(experts(top_k_weights=weights, top_k_index=index, hidden_states=x), y)
    with pytest.raises(TypeError):
        experts(x, index, top_k_scores=weights)
    with pytest.raises(NotImplementedError, match="the gradient of"):
        (experts(x.requires_grad_(), index, weights) + x).sum().backward()


@pytest.mark.parametrize("soc", [None, "a2"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_tokens_are_routed_by_the_library(dtype, soc, mixture, capfd):
    experts = quantize_(float_model(mixture), "w8a16").model.layers[1].mlp.experts
    x, (weights, index) = torch.randn(9, 128).to(dtype), torch.rand(9, 4).topk(3)
    alone = torch.stack([experts(x, index[:, [j]], torch.ones(9, 1)) for j in range(3)], 1)
    foothill.set_soc(soc)
    foothill.set_log(True)
    assert (
        error_of(experts(x, index, weights), (alone.double() * weights[..., None]).sum(1)) < 0.004
    )
    assert re.search(r"MoeInitRoutingV3.*MoeTokenUnpermute", capfd.readouterr().err, re.DOTALL)
    assert experts(x[:0], index[:0], weights[:0]).shape == (0, 128)


MAMBA2 = {"num_heads": 4, "head_dim": 32, "n_groups": 1, "chunk_size": 16}


@pytest.mark.parametrize(
    ("kind", "settings", "kept"),
    [
        ("hunyuan_v1_moe", {"num_experts": 4, "moe_topk": 2}, "mlp.gate.wg"),
        ("jetmoe", {"num_local_experts": 4, "kv_channels": 32}, "router.layer"),
        ("rwkv", {"rescale_every": 1}, "attention.output|feed_forward.value"),
        ("mamba2", MAMBA2, "nothing"),
    ],
)
def test_what_is_written_runs(kind, settings, kept, tmp_path, report, text):
    sizes = {key: value for key, value in DENSE.items() if (kind, key) != ("jetmoe", "head_dim")}
    source, out = save_model(tmp_path / "float", kind, **sizes | settings), tmp_path / "out"
    report("quantize", source, out, "--scheme", "w8a16")
    model = load(out)
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear | QuantizedLinear):
            assert isinstance(layer, QuantizedLinear) != bool(re.search(f"head$|{kept}", name))
    assert median_error(logits_of(model), logits_of(float_model(source))) < 0.04
    assert report("eval", out, *text, "--no-speed")["results"][1]["kl_divergence"] < 0.01


def test_a_router_is_known_by_its_place_and_its_outputs():
    def layers(*sizes):
        return torch.nn.Sequential(*map(torch.nn.Linear, sizes, sizes[1:]))

    experts = torch.nn.ModuleList(layers(64, 6, 64) for _ in range(6))
    block = torch.nn.ModuleDict(
        {"experts": experts, "chooser": layers(64, 32, 6), "shared": layers(64, 6, 64)}
    )
    model = quantize_(torch.nn.ModuleDict({"block": block, "gate": layers(64, 6)}), "w8a16")
    floats = [name for name, each in model.named_modules() if isinstance(each, torch.nn.Linear)]
    assert floats == ["block.chooser.0", "block.chooser.1"]


@pytest.mark.parametrize("kind", MODELS)
def test_transformers_own_verbs(kind, tmp_path, cli):
    sees = "vision_config" in MODELS[kind]
    maker = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    wanted = logits_of(quantize_(saved(kind, tmp_path / "float"), W8A8))
    model = maker.from_pretrained(tmp_path / "float", quantization_config=FoothillConfig(W8A8))
    model.save_pretrained(tmp_path / "saved")
    again = maker.from_pretrained(tmp_path / "saved", quantization_config=FoothillConfig())
    assert torch.equal(logits_of(model), wanted) and torch.equal(logits_of(again), wanted)
    cli("quantize", tmp_path / "float", tmp_path / "ours", "--scheme", W8A8)
    ours, theirs = (json.loads((tmp_path / n / DESCRIPTION).read_text()) for n in ("ours", "saved"))
    assert ours == theirs
