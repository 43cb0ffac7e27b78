"""Each tensor and setting is applied, refused by name, or said to be left out."""

import json
import re
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch.nn.utils.parametrizations import weight_norm

from emulation import error_of, rough
from foothill.checkpoint import CheckpointError
from foothill.nn import QuantizedLinear, W8A8FeedForward, load, quantize_
from tiny_models import (
    DESCRIPTION,
    DUAL_LEVEL,
    W4A16,
    W8A8,
    add_tensors,
    assert_not_passed,
    assert_one_line,
    copy_of,
    edit_json,
    float_model,
    logits_of,
    rewrite,
    save,
    save_model,
    weights_file,
)

FIRST = "model.layers.0"
SIZES = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 2}
DECODER = SIZES | {"intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2}


def test_biases_that_the_model_has_no_place_for_are_added(llama, tmp_path, cli):
    names = f"{FIRST}.input_layernorm", "model.norm", f"{FIRST}.self_attn.o_proj"
    biases = {name: rough(128, dtype=torch.bfloat16, seed=n) / 8 for n, name in enumerate(names)}
    source, expected = copy_of(llama, tmp_path), float_model(llama)
    add_tensors(source, {f"{name}.bias": bias for name, bias in biases.items()})
    for name, bias in biases.items():
        expected.get_submodule(name).register_forward_hook(lambda _, x, y, bias=bias: y + bias)
    assert cli("quantize", source, tmp_path / "out", "--scheme", W8A8)[0] == 0
    assert error_of(logits_of(float_model(llama)), logits_of(expected)) > 0.3
    assert error_of(logits_of(load(source)), logits_of(expected)) < 0.02
    assert error_of(logits_of(load(tmp_path / "out")), logits_of(expected)) < 0.05
    assert cli("check", tmp_path / "out", "--soc", "a2")[0] == 0


@pytest.mark.parametrize(
    ("scheme", "name", "tensor"),
    [
        (W8A8, f"{FIRST}.self_attn.o_proj.heads_rotation", torch.eye(4)),
        (W8A8, f"{FIRST}.self_attn.k_proj.kv_cache_offset", torch.ones(64)),
        (W8A8, f"{FIRST}.self_attn.sinks", torch.ones(4)),
        (W8A8, f"{FIRST}.input_layernorm.bias", torch.ones(64)),
        (W8A8, "model.embed_tokens.bias", torch.ones(96)),
        (W8A8, "model.layers.2.input_layernorm.weight", torch.ones(128)),
        (W8A8, "norm.weight", torch.ones(128)),
        (W4A16, f"{FIRST}.mlp.up_proj.weight_zero_point", torch.zeros(72, 4, dtype=torch.int32)),
        (W4A16, f"{FIRST}.mlp.up_proj.weight_zero_point", torch.ones(576, 4, dtype=torch.int8)),
        (W4A16, f"{FIRST}.mlp.up_proj.input_scale", torch.ones(1)),
    ],
)
def test_another_tensor_is_refused_by_name(scheme, name, tensor, quantized, tmp_path, cli):
    folder = copy_of(quantized[scheme], tmp_path)
    add_tensors(folder, {name: tensor})
    with pytest.raises(CheckpointError, match=name):
        load(folder)
    assert_not_passed(cli("check", folder, "--soc", "a2"), name.rpartition(".")[2])
    assert name in cli("inspect", folder)[1]


@pytest.mark.filterwarnings("error::UserWarning")
def test_tensors_that_change_nothing_load_without_a_word(quantized, tmp_path):
    folder = copy_of(quantized[W4A16], tmp_path)
    tensors = {
        f"{FIRST}.self_attn.rotary_emb.inv_freq": torch.ones(16),
        f"{FIRST}.mlp.up_proj.weight_zero_point": torch.zeros(576, 4, dtype=torch.int8),
        "lm_head.weight": load_file(weights_file(folder))["model.embed_tokens.weight"].clone(),
    }
    add_tensors(folder, tensors)
    (folder / "._model.safetensors").write_bytes(b"\0\5\26\7")
    assert torch.equal(logits_of(load(folder)), logits_of(load(quantized[W4A16])))
    (folder / "._model.safetensors").unlink()
    add_tensors(folder, {"lm_head.weight": -tensors["lm_head.weight"]})
    with pytest.raises(CheckpointError, match=r"lm_head\.weight differs .* tie_word_embeddings"):
        load(folder)


@pytest.mark.parametrize("scheme", [W8A8, W4A16])
def test_a_prediction_layer_is_left_out_and_said_to_be(scheme, llama, tmp_path, text, report, cli):
    source, out = copy_of(llama, tmp_path), tmp_path / "out"
    edit_json(source / "config.json", lambda config: config | {"num_hidden_layers": 1})
    assert_one_line(cli("quantize", source, out, "--scheme", scheme), "no place", "layers.1")
    edit_json(source / "config.json", lambda config: config | {"num_nextn_predict_layers": 1})
    assert "layers.1." in report("quantize", source, out, "--scheme", scheme)["notes"][0]
    assert "left out" in report("eval", out, *text)["notes"][0]
    report("check", out, "--soc", "a2")
    if scheme == W4A16:
        ignored = json.loads((out / "config.json").read_text())["quantization_config"]["ignore"]
        assert "model.layers.1.mlp.up_proj" in ignored


def in_the_group(**changes):
    return lambda settings: settings["config_groups"]["group_0"].update(changes)


def in_the_weights(**changes):
    return lambda settings: settings["config_groups"]["group_0"]["weights"].update(changes)


def with_a_second_group_size(settings):
    group = settings["config_groups"]["group_0"]
    settings["config_groups"]["b"] = group | {"weights": group["weights"] | {"group_size": 33}}


@pytest.mark.parametrize(
    ("change", "fragment"),
    [
        (lambda s: s.update(kv_cache_scheme={"num_bits": 8}), "no tensor is a k_scale"),
        (lambda s: s.update(transform_config={"config_groups": {}}), None),
        (lambda s: s.update(sparsity_config={"format": "sparse-24"}), "sparsity_config is set"),
        (lambda s: s.update(config_groups=[]), "config_groups is []; it must be an object"),
        (in_the_group(output_activations={"num_bits": 8}), "group_0.output_activations is set"),
        (in_the_group(input_activations={"num_bits": 8}), "and INT8 inputs"),
        (in_the_group(format="nvfp4-pack-quantized"), "nvfp4"),
        (in_the_weights(strategy="block"), "weights by block"),
        (in_the_weights(num_bits="4"), "group_0.weights.num_bits is '4'"),
        (in_the_weights(group_size=32.5), "weights.group_size is 32.5"),
        (with_a_second_group_size, "groups of 32 and w4a16 in groups of 33"),
        (in_the_weights(num_bits=4.0, group_size=32.0), None),
        (lambda s: s.update(kv_cache_scheme=None, sparsity_config={}, transform_config={}), None),
    ],
)
def test_compressed_tensors_settings(change, fragment, quantized, tmp_path, cli):
    folder = copy_of(quantized[W4A16], tmp_path)
    edit_json(folder / "config.json", lambda config: change(config["quantization_config"]))
    if fragment:
        assert_not_passed(cli("check", folder, "--soc", "a2"), fragment)
        with pytest.raises(CheckpointError, match=re.escape(fragment)):
            load(folder)
    else:
        assert torch.equal(logits_of(load(folder)), logits_of(load(quantized[W4A16])))


@pytest.mark.parametrize(
    ("key", "value", "is_lacking"),
    [
        (f"{FIRST}.self_attn.quant_type", "FP8_DYNAMIC", True),
        ("kv_cache_type", "C8", True),
        ("optional", {"other": {}}, True),
        (f"{FIRST}.self_attn.quant_type", "FLOAT", False),
        ("fa_quant_type", None, False),
        ("tomorrow", 1, False),
    ],
)
def test_a_description_s_settings(key, value, is_lacking, quantized, tmp_path, text, cli, report):
    """Servers pass over those that come without tensors."""
    folder = copy_of(quantized[W8A8], tmp_path)
    edit_json(folder / DESCRIPTION, lambda content: content | {key: value})
    said = [key in note for note in report("inspect", folder)["notes"]]
    assert said == [True] * (is_lacking or key == "tomorrow")
    assert (key in str(report("check", folder, "--soc", "a2"))) == bool(said)
    assert not is_lacking or key in cli("eval", folder, *text)[2]


def test_mxfp4_experts_are_named(llama, tmp_path, report, cli):
    folder = copy_of(llama, tmp_path)
    parts = "gate_up_proj_blocks", "gate_up_proj_scales"
    add_tensors(folder, {f"{FIRST}.mlp.experts.{p}": torch.ones(2, 16).byte() for p in parts})
    settings = {"quantization_config": {"quant_method": "mxfp4"}}
    edit_json(folder / "config.json", lambda config: config | settings)
    assert report("inspect", folder)["schemes"]["MXFP4"]["tensors"] == 2
    assert_one_line(cli("quantize", folder, tmp_path / "out", "--scheme", W8A8), "in MXFP4")


def test_what_lies_beside_the_weights(llama, tmp_path, report, cli):
    source, out = copy_of(llama, tmp_path), tmp_path / "out"
    copied = "own.py", "helper.py", "additional_chat_templates/a.jinja", "processor_config.json"
    (source / "additional_chat_templates").mkdir()
    for name in copied:
        (source / name).write_text("{}" if name.endswith("json") else "raise SystemExit")
    shutil.copy(weights_file(source), source / "consolidated.safetensors")
    changes = {"auto_map": {"AutoModel": "own.M"}, "quantization_config": {"quant_method": "fp8"}}
    edit_json(source / "config.json", lambda config: config | changes)
    stale, unread = report("quantize", source, out, "--scheme", W8A8)["notes"]
    assert "no tensor is quantized" in stale and unread.startswith("consolidated.safetensors")
    assert all((out / name).read_bytes() == (source / name).read_bytes() for name in copied)
    assert "quantization_config" not in (out / "config.json").read_text()
    (source / "adapter_config.json").write_text("{}")
    assert_one_line(cli("quantize", source, out, "--scheme", W8A8, "--force"), "an adapter")


def test_the_language_part_of_qwen3_5(tmp_path, report):
    torch.manual_seed(0)
    language = DECODER | {"head_dim": 32, "layer_types": ["linear_attention", "full_attention"]}
    language |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
    config = transformers.Qwen3_5Config(
        text_config=language, vision_config=vision | {"out_hidden_size": 64}
    )
    model = transformers.Qwen3_5ForConditionalGeneration(config)
    source, out = save(model, tmp_path / "float", torch.bfloat16), tmp_path / "out"
    assert "visual" in report("quantize", source, out, "--scheme", W8A8)["notes"][0]
    with pytest.warns(UserWarning, match="visual.*left out"):
        assert error_of(logits_of(load(out)), logits_of(model.eval())) < 0.05
    report("check", out, "--soc", "a2")


def test_stacked_experts_are_held_against_the_config(tmp_path, cli):
    source = save_model(tmp_path / "float", "mixtral", **DECODER, num_local_experts=3)
    assert cli("quantize", source, tmp_path / "whole", "--scheme", W8A8)[0] == 0
    assert error_of(logits_of(load(tmp_path / "whole")), logits_of(float_model(source))) < 0.1
    rewrite(source, lambda state: state.pop(f"{FIRST}.block_sparse_moe.experts.1.w2.weight"))
    result = cli("quantize", source, tmp_path / "out", "--scheme", W8A8)
    assert_one_line(result, "experts.1.w2.weight is missing")


def test_a_cap_on_attention_is_applied(tmp_path):
    settings = DECODER | {"head_dim": 32, "query_pre_attn_scalar": 1}
    source = save_model(tmp_path, "gemma2", **settings, attn_logit_softcapping=0.01)
    eager = transformers.AutoModelForCausalLM.from_pretrained(source, attn_implementation="eager")
    assert torch.equal(logits_of(load(source)), logits_of(eager))


@pytest.mark.parametrize(
    ("kind", "settings", "kept"),
    [
        ("mamba", SIZES, "dt_proj and 1 other: left in float, as its parent reads"),
        ("falcon", SIZES | {"num_attention_heads": 2}, None),
    ],
)
def test_models_with_unusual_layers(kind, settings, kept, tmp_path, report):
    source, out = save_model(tmp_path / "float", kind, **settings), tmp_path / "out"
    notes = report("quantize", source, out, "--scheme", W8A8)["notes"]
    assert [kept in note for note in notes] == [True] * bool(kept)
    assert error_of(logits_of(load(out)), logits_of(float_model(source))) < 0.05


class Scaled(torch.nn.Linear):
    def forward(self, x):
        return 10 * super().forward(x)


class Clamped(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).clamp(-7, 7)


class Respelled(torch.nn.Linear):
    def forward(self, x):
        return x @ self.weight.T + self.bias


def patched():
    layer = torch.nn.Linear(64, 64)
    layer.forward = lambda x: -torch.nn.Linear.forward(layer, x)
    return layer


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Scaled(64, 64), "a forward of its own"),
        (lambda: Clamped(64, 64), "a forward of its own"),
        (patched, "a forward of its own"),
        (lambda: weight_norm(torch.nn.Linear(64, 64)), "more than a weight"),
        (lambda: torch.nn.Linear(63, 64), "an even number of inputs"),
        (lambda: torch.nn.TransformerEncoderLayer(64, 2, 64, batch_first=True), "parent reads"),
    ],
)
def test_a_layer_that_cannot_be_replaced_stays(make, reason):
    model = torch.nn.ModuleDict({"plain": Respelled(64, 64), "odd": make()})
    modules = list(model.odd.modules())
    with pytest.warns(UserWarning, match=f"^odd.*: left in float, as .*{reason}"):
        quantize_(model, DUAL_LEVEL)
    assert isinstance(model.plain, QuantizedLinear) and list(model.odd.modules()) == modules


@pytest.mark.parametrize("name", ["mlp", "mlp.act_fn", "mlp.up_proj", "self_attn.o_proj"])
def test_earlier_hooks_still_act(llama, name):
    model = float_model(llama)
    plain = logits_of(model)
    hook = model.get_submodule(f"{FIRST}.{name}").register_forward_hook(lambda _, x, y: -y)
    hooked = logits_of(model)
    quantize_(model, W8A8)
    assert error_of(logits_of(model), hooked) < 0.05 < 0.2 < error_of(plain, hooked)
    hook.remove()
    assert error_of(logits_of(model), plain) < 0.05
    assert isinstance(model.model.layers[1].mlp, W8A8FeedForward)
