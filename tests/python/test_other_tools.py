"""What msmodelslim and llmcompressor really write. scripts/other_tools.py makes the data."""

import json
import re
from pathlib import Path

import pytest
import torch
import transformers
from compressed_tensors.quantization.quant_scheme import PRESET_SCHEMES, preset_name_to_scheme
from safetensors.torch import load_file

from foothill.checkpoint.containers.compressed_tensors import _scheme_of
from foothill.checkpoint.containers.settings import Section
from foothill.nn import load
from foothill.schemes import SCHEMES
from tiny_models import (
    DESCRIPTION,
    TOKENS,
    W8A8,
    add_tensors,
    assert_one_line,
    copy_of,
    edit_json,
    letter_tokenizer,
    logits_of,
    rewrite,
    save_model,
    weights_file,
)

DATA = Path(__file__).parents[1] / "data/other-tools"
ATTENTION = "model.layers.0.self_attn"
VLLM, NEWER, SGLANG = "vllm-ascend", "vllm-ascend@0.35.0rc1", "sglang"
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
# How far the logits are from those with float activations, and the servers that load it.
FORMS = {
    "llmcompressor-awq": (0.02, ()),
    "llmcompressor-fp8-block": (0.01, ()),
    "llmcompressor-int8-cache": (0.05, (VLLM, NEWER, SGLANG)),
    "llmcompressor-mxfp4": (0.4, ()),
    "llmcompressor-mxfp8": (0.1, ()),
    "llmcompressor-spinquant": (0.03, (VLLM, NEWER, SGLANG)),
    "msmodelslim-c8": (0.2, (VLLM, NEWER)),
    "msmodelslim-fa3": (0.05, (VLLM, NEWER, SGLANG)),
    "msmodelslim-fp8": (0.1, ()),
    "msmodelslim-quarot": (0.03, (VLLM, NEWER, SGLANG)),
    "msmodelslim-static-ct": (0.05, ()),
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def error_of(found, exact):
    return ((found - exact).norm() / exact.norm()).item()


def source_of(name):
    return DATA / ("float-latent" if "fa3" in name else "float")


def nibbles(packed, dim):
    shifts = torch.arange(0, 8 * packed.element_size(), 4)
    values = packed.movedim(dim, -1).long()[..., None] >> shifts & 15
    return values.flatten(-2).movedim(-1, dim)


def weight_of(parts):
    codes = parts.get("weight", parts.get("weight_packed"))
    if "deq_scale" in parts:
        return codes * (parts["deq_scale"] / parts["input_scale"])[:, None]
    scale = parts["weight_scale"]
    scale = 2 ** (scale.float() - 127) if scale.dtype == torch.uint8 else scale.float()
    if codes.dtype == torch.uint8:
        codes = torch.cat([FP4, -FP4])[nibbles(codes, 1)]
    elif codes.dtype == torch.int32:
        zeros = nibbles(parts["weight_zero_point"], 0)
        codes = nibbles(codes, 1) - zeros.repeat_interleave(128, 1)
    for dim in 0, 1:
        scale = scale.repeat_interleave(codes.shape[dim] // scale.shape[dim], dim)
    return codes.float() * scale


def dequantized(folder, source):
    """A float model, and the weights of the layers that were quantized."""
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    state, weights = load_file(weights_file(folder)), {}
    for name, parameter in model.named_parameters():
        prefix = name.removesuffix("weight")
        parts = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
        if len(parts) > 1:
            weights[prefix[:-1]] = weight_of(parts)
        parameter.data = weights.get(prefix[:-1], parts.get("weight")).float()
    return model, weights


@pytest.mark.parametrize("name", FORMS)
def test_it_agrees_with_its_dequantized_weights(name):
    reference, weights = dequantized(DATA / name, source_of(name))
    model = load(DATA / name, torch.float32)
    assert error_of(logits_of(model), logits_of(reference)) < FORMS[name][0]
    assert len(weights) == 7
    for layer, weight in weights.items():
        # One-hot rows lose little as inputs.
        rows = model.get_submodule(layer)(2 * torch.eye(weight.shape[1]))
        assert error_of(rows.T / 2, weight) < 0.025, layer


@pytest.mark.parametrize("name", FORMS)
def test_it_is_scored_and_judged(name, text, tmp_path, report):
    letter_tokenizer().save_pretrained(folder := copy_of(DATA / name, tmp_path))
    _, result = report("eval", folder, *text, "--reference", source_of(name), "--no-speed")[
        "results"
    ]
    assert 0 < result["kl_divergence"] < (0.6 if "fp4" in name else 0.25)
    assert bool(result["layer_errors"]) != ("quarot" in name or "spinquant" in name)
    assert (ATTENTION in result["layer_errors"]) == name.endswith(("cache", "c8", "fa3"))
    schemes = report("inspect", folder)["tensors"]
    assert not any("scale" in each["name"] and each["scheme"] == "unquantized" for each in schemes)
    soc = "950" if "fp" in name else "a3"
    for server in VLLM, NEWER, SGLANG:
        status = int(server not in FORMS[name][1])
        report("check", folder, "--soc", soc, "--server", server, status=status)


def int8(x, scale):
    scale = scale.bfloat16().float()
    return (x / scale).round().clamp(-128, 127) * scale


def only_attention_of(name, tmp_path):
    """The float model with that checkpoint's scales, coarser so that they matter."""
    state = load_file(weights_file(DATA / name))
    scales = {
        k: 8 * v
        for k, v in state.items()
        if "cache" in k or "fa_" in k or "attn.k_s" in k or "attn.v_s" in k
    }
    folder = copy_of(DATA / name, tmp_path)
    floats = load_file(weights_file(source_of(name)))
    rewrite(folder, lambda _: floats | scales)
    for index in folder.glob("*.index.json"):
        index.unlink()
    if (folder / DESCRIPTION).exists():
        labels = json.loads((folder / DESCRIPTION).read_text())
        labels = {k: v for k, v in labels.items() if k not in state or k in scales}
        edit_json(folder / DESCRIPTION, lambda _: labels | dict.fromkeys(floats, "FLOAT"))
    return folder, scales


@pytest.mark.parametrize("name", ["msmodelslim-c8", "llmcompressor-int8-cache"])
def test_a_cache_is_rounded_after_the_rotation(name, tmp_path):
    folder, scales = only_attention_of(name, tmp_path)
    tables = [each for key, each in sorted(scales.items()) if key.endswith("scale")]

    class Rounding(transformers.DynamicCache):
        def update(self, keys, values, *args, **kwargs):
            return super().update(*map(int8, (keys, values), tables), *args, **kwargs)

    plain = load(source_of(name), torch.float32)
    wanted, model = plain(TOKENS, past_key_values=Rounding()).logits, load(folder, torch.float32)
    assert error_of(logits_of(model), wanted) < 1e-3 < 0.03 < error_of(logits_of(plain), wanted)
    cache = model(TOKENS[:, :-1]).past_key_values
    assert error_of(model(TOKENS[:, -1:], past_key_values=cache).logits, wanted[:, -1:]) < 1e-3


@pytest.mark.parametrize("in_fp8", [False, True])
def test_latent_attention_rounds_the_absorbed_query_and_the_latent(in_fp8, tmp_path):
    folder, scales = only_attention_of("msmodelslim-fa3", tmp_path)
    of_q, of_k = (scales[f"{ATTENTION}.fa_{role}.scale"] for role in "qk")
    if in_fp8:
        rewrite(folder, lambda state: {k: v for k, v in state.items() if "fa_q" not in k})
        kind = {f"{ATTENTION}.quant_type": "Q_FP8_DYNAMIC_KV_FP8"}
        edit_json(folder / DESCRIPTION, lambda d: {k: d[k] for k in d if "fa_q." not in k} | kind)

    def fp8(x, scale):
        return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale

    attention = load(folder, torch.float32).get_submodule(ATTENTION)
    x = torch.randn(1, 9, 128, generator=torch.Generator().manual_seed(0))
    unrotated = torch.ones(1, 9, 64), torch.zeros(1, 9, 64)
    found = attention(x, position_embeddings=unrotated, attention_mask=None)[0][0]

    own = load(source_of("fa3"), torch.float32).get_submodule(ATTENTION)
    q, q_rope = own.q_b_proj(own.q_a_layernorm(own.q_a_proj(x[0]))).view(9, 2, -1).split(128, -1)
    latent, k_rope = own.kv_a_proj_with_mqa(x[0]).split(512, -1)
    to_keys, to_values = own.kv_b_proj.weight.view(2, 256, 512).split(128, 1)
    q, latent = torch.einsum("thd,hdr->thr", q, to_keys), own.kv_a_layernorm(latent)
    if in_fp8:
        q, latent = fp8(q, q.abs().amax(-1, True) / 448), fp8(latent, of_k.bfloat16().float())
    else:
        q, latent = int8(q, of_q), int8(latent, of_k)
    scores = (q @ latent.T + q_rope @ k_rope.T) * own.scaling
    scores += torch.full((9, 9), -torch.inf).triu(1)[:, None]
    heads = torch.einsum("thr,hdr->thd", scores.softmax(-1) @ latent, to_values)
    assert error_of(found, own.o_proj(heads.flatten(1))) < 1e-3


def test_block_fp8_is_scored_with_rounded_inputs_and_is_a_float_source(text, tmp_path, report):
    folder = copy_of(DATA / "llmcompressor-fp8-block", tmp_path)
    letter_tokenizer().save_pretrained(folder)
    _, result = report("eval", folder, *text, "--reference", folder, "--no-speed")["results"]
    assert all(0.015 < each < 0.035 for each in result["layer_errors"].values())
    assert len(result["layer_errors"]) == 7
    report("quantize", folder, tmp_path / "out", "--scheme", W8A8, "--server", VLLM)
    assert error_of(*(logits_of(load(each)).float() for each in (tmp_path / "out", folder))) < 0.06


@pytest.mark.parametrize(
    ("name", "scheme"),
    [
        ("llmcompressor-awq", "w4a16_awq"),
        ("llmcompressor-mxfp4", "w4a4_mxfp4"),
        ("llmcompressor-mxfp8", "w8a8_mxfp8"),
        ("llmcompressor-spinquant", W8A8),
        ("msmodelslim-static-ct", "w8a8"),
    ],
)
def test_repacking_changes_no_number(name, scheme, tmp_path, report):
    written = report("quantize", DATA / name, tmp_path, "--scheme", scheme)
    assert written["schemes"] == {scheme: 7} and written["quantized_share"] > 0.8
    assert torch.equal(logits_of(load(tmp_path)), logits_of(load(DATA / name)))
    assert "awq" in name or None in written["servers"][VLLM].values()


@pytest.mark.parametrize(
    ("name", "options", "fragment"),
    [
        ("llmcompressor-awq", ["w8a16"], "or repack it as w4a16 or w4a16_awq"),
        ("llmcompressor-awq", ["w4a16"], "w4a16 has no zero points"),
        ("llmcompressor-awq", ["w4a16_awq", "--group-size", 32], "regroup"),
        ("llmcompressor-awq", ["w4a16_awq", "--skip", "o_proj"], "to skip"),
        ("llmcompressor-int8-cache", [W8A8], "has compressed-tensors' cache"),
        ("msmodelslim-quarot", ["w8a8_dynamic_ct"], "has optional.quarot"),
    ],
)
def test_what_repacking_would_lose_is_refused(name, options, fragment, tmp_path, cli):
    assert_one_line(cli("quantize", DATA / name, tmp_path / "out", "--scheme", *options), fragment)
    assert not (tmp_path / "out").exists()


def test_block_fp8_experts_round_their_inputs(mixture, text, tmp_path, report):
    def in_blocks(state):
        for name in [each for each in state if ".experts." in each]:
            state[name] = (1024 * state[name]).to(torch.float8_e4m3fn)
            state[f"{name}_scale_inv"] = torch.full((1, 1), 2**-10)

    rewrite(folder := copy_of(mixture, tmp_path), in_blocks)
    settings = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    edit_json(folder / "config.json", lambda config: config | settings)
    _, result = report("eval", folder, *text, "--reference", folder, "--no-speed")["results"]
    assert 0.02 < result["layer_errors"].pop("model.layers.1.mlp.experts") < 0.06
    assert not result["layer_errors"]


def test_the_manual_says_which_presets_are_read():
    page = (DATA.parents[2] / "docs/other-tools.md").read_text()
    rows = re.findall(r"^\|[^|]*\|([^|]*)\| yes \|([^|]*)\|$", page[page.index("| llmc") :], re.M)
    stated = {
        preset: name
        for presets, names in rows
        for preset, name in zip(
            *(re.findall("`(\\w+)`", each) for each in (presets, names)), strict=False
        )
        if preset in PRESET_SCHEMES
    }
    found = {}
    for preset in PRESET_SCHEMES.keys() - {"UNQUANTIZED", "INT8"}:
        settings = preset_name_to_scheme(preset, ["Linear"]).model_dump(mode="json")
        scheme = _scheme_of(Section(DATA, "", settings), "mixed-precision")
        found |= {} if isinstance(scheme, str) else {preset: scheme.runs_as}
    assert found == {preset: SCHEMES[name].runs_as for preset, name in stated.items()}


def in_settings(change):
    return lambda folder: edit_json(
        folder / "config.json", lambda config: change(config["quantization_config"]) and None
    )


def with_keys(**keys):
    return lambda folder: edit_json(folder / DESCRIPTION, lambda labels: labels | keys)


def relabelled(label):
    return lambda folder: edit_json(
        folder / DESCRIPTION,
        lambda d: {k: label if v == "W8A8_DYNAMIC" else v for k, v in d.items()},
    )


def with_online_heads(folder):
    with_keys(metadata={"quarot": {"heads_rotation": {"layers": []}}})(folder)
    rewrite(folder, lambda state: state | {f"{ATTENTION}.o_proj.heads_rotation": torch.eye(2)})


def with_a_branch(folder):
    add_tensors(folder, {(name := f"{ATTENTION}.o_proj.svd_lowrank_l1"): torch.eye(2)})
    with_keys(**{name: "W8A8_SVD_DYNAMIC"})(folder)


R4 = {"R4": {"apply": [{"location": "input", "targets": ["re:.*down_proj$"]}]}}


@pytest.mark.parametrize(
    ("name", "spoil", "fragment", "loaders"),
    [
        ("msmodelslim-quarot", with_online_heads, "rotates at run time", ()),
        ("msmodelslim-quarot", with_a_branch, "W8A8_SVD_DYNAMIC", ()),
        ("msmodelslim-quarot", relabelled("W8A8S"), "W8A8S", (SGLANG,)),
        ("msmodelslim-quarot", relabelled("W4A4_FLATQUANT_DYNAMIC"), "FLATQUANT", (VLLM, NEWER)),
        ("msmodelslim-quarot", with_keys(reduce_quant_type="x"), "reduce", (VLLM, NEWER, SGLANG)),
        (
            "llmcompressor-spinquant",
            in_settings(lambda s: s["transform_config"]["config_groups"].update(R4)),
            "R4 rotates input at run time",
            (),
        ),
        (
            "llmcompressor-int8-cache",
            in_settings(lambda s: s["kv_cache_scheme"].update(num_bits=4)),
            "kv_cache_scheme",
            (),
        ),
    ],
)
def test_check_answers_where_eval_cannot(name, spoil, fragment, loaders, tmp_path, cli):
    spoil(folder := copy_of(DATA / name, tmp_path))
    with pytest.raises(ValueError, match=fragment):
        load(folder)
    for server in VLLM, NEWER, SGLANG:
        status, out, _ = cli("check", folder, "--soc", "a2", "--server", server)
        assert status == (server not in loaders) and fragment in out, out


def test_bad_scales_are_named(tmp_path, cli):
    folder, name = copy_of(DATA / "msmodelslim-c8", tmp_path), f"{ATTENTION}.v_proj.kv_cache_"
    rewrite(folder, lambda state: state[f"{name}offset"].fill_(3))
    status, out, _ = cli("check", folder, "--soc", "a2", "--server", VLLM)
    assert status == 1 and "an INT8 cache with zero points" in out
    rewrite(folder, lambda state: state[f"{name}scale"].zero_())
    with pytest.raises(ValueError, match="kv_cache_scale must be above 0"):
        load(folder)
    rewrite(folder, lambda s: s | {name + part: torch.ones(3) for part in ("scale", "offset")})
    assert_one_line(cli("check", folder, "--soc", "a2"), "must have 1 or 64 values")


def test_the_description_is_found_where_each_server_looks(tmp_path, report):
    folder = copy_of(DATA / "msmodelslim-quarot", tmp_path)
    labels, wanted = json.loads((folder / DESCRIPTION).read_text()), logits_of(load(folder))

    def loaders(settings):
        edit_json(folder / "config.json", lambda c: c | {"quantization_config": settings})
        assert torch.equal(logits_of(load(folder)), wanted)
        verdicts = report("check", folder, "--soc", "a2")["servers"]
        return [name for name, each in verdicts.items() if None in each.values()]

    assert loaders(labels) == loaders({}) == [VLLM, SGLANG]
    assert loaders({"group_size": 0, "w_bit": 8, "a_bit": 8}) == [SGLANG]
    (folder / DESCRIPTION).rename(folder / "quant_model_description_w8a8.json")
    assert loaders(labels) == [VLLM]
    (folder / "quant_model_description_w8a8.json").unlink()
    assert loaders(labels) == [VLLM]


@pytest.mark.parametrize(
    ("settings", "suffix", "loaders"),
    [
        ({"quant_method": "fp8", "weight_block_size": [64, 128]}, "_scale_inv", [NEWER]),
        ({"quant_method": "fp8", "activation_scheme": "static"}, "_scale", []),
        ({"quant_method": "bitsandbytes"}, ".absmax", []),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "_scale_2", []),
    ],
)
def test_a_checkpoint_for_a_gpu_gets_a_scheme_that_loads(settings, suffix, loaders, tmp_path, cli):
    def for_a_gpu(state):
        for name, each in [*state.items()]:
            if name.endswith("_proj.weight"):
                state[name] = each.to(
                    torch.float8_e4m3fn if "fp8" in str(settings) else torch.uint8
                )
                state[name + suffix] = torch.ones(len(each) // 64, each.shape[1] // 128)

    rewrite(folder := copy_of(DATA / "float", tmp_path), for_a_gpu)
    edit_json(folder / "config.json", lambda config: config | {"quantization_config": settings})
    status, out, _ = cli("check", folder, "--soc", "a2", "--server", VLLM)
    assert status == 1 and "--scheme w8a8_dynamic, w8a8_dynamic_ct, w8a8 or w8a16" in out, out
    assert "7 of 7 quantized" in out and ("needs a 950" in out) == ("bits" not in str(settings))
    for server in VLLM, NEWER, SGLANG:
        assert cli("check", folder, "--soc", "950", "--server", server)[0] == (
            server not in loaders
        )


def test_a_float_model_gets_a_verdict(llama, tmp_path, cli):
    assert "no quantized layer" in cli("check", llama, "--soc", "a2", "--server", VLLM)[1]
    assert [cli("check", llama, "--soc", "a2", "--tp", tp)[0] for tp in (2, 3)] == [0, 1]
    settings = {"quantization_config": {"quant_method": "awq", "bits": 4}}
    edit_json(copy_of(llama, tmp_path) / "config.json", lambda config: config | settings)
    assert cli("check", tmp_path / "copy", "--soc", "a2")[0] == 1


SIZES = {"vocab_size": 96, "hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
SIZES |= {"q_lora_rank": 64, "index_n_heads": 2, "index_topk": 32}
PUBLISHED = {
    "deepseek_v4": {"head_dim": 64, "o_groups": 2, "o_lora_rank": 32, "index_head_dim": 64},
    "glm_moe_dsa": {"intermediate_size": 128, "num_key_value_heads": 4, "first_k_dense_replace": 1},
}


@pytest.mark.parametrize("kind", PUBLISHED)
def test_stand_ins_for_published_rotated_models(kind, tmp_path, report):
    source, folder = (
        save_model(tmp_path / "float", kind, **SIZES | PUBLISHED[kind]),
        tmp_path / "out",
    )
    report("quantize", source, folder, "--scheme", W8A8)
    wanted, labels = logits_of(load(folder)), json.loads((folder / DESCRIPTION).read_text())
    assert {labels[name] for name in labels if re.search("compressor|weights_proj", name)} == {
        "FLOAT"
    }
    rotation = {"rotation_map": {"global_rotation": "optional/quarot.safetensors"}}
    if kind == "deepseek_v4":  # Its published names have no prefix.
        rewrite(folder, lambda state: {k.removeprefix("model."): v for k, v in state.items()})
        edit_json(folder / DESCRIPTION, lambda d: {k.removeprefix("model."): d[k] for k in d})
        add_tensors(folder, {"mtp.0.e_proj.weight": torch.eye(128)})
    with_keys(optional={"quarot": rotation})(folder)
    if kind == "glm_moe_dsa":
        rewrite(folder, lambda state: state | {"rot.weight": torch.eye(128)})
        add_tensors(folder, {f"{ATTENTION}.indexer.{role}_rot": torch.eye(128) for role in "qk"})
        indexer = {f"{ATTENTION}.indexer.quant_type": "QK_INT8_DYNAMIC"}
        with_keys(is_rot_used=True, indexer_quant_type="INT8_DYNAMIC", **indexer)(folder)
        with pytest.raises(NotImplementedError, match="up to 32 tokens"):
            load(folder)(TOKENS.repeat(1, 3))
    assert "QuaRot" in str(report("check", folder, "--soc", "a3", "--server", VLLM)["notes"])
    assert torch.equal(logits_of(load(folder)), wanted)
