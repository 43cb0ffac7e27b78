"""What `check` says of a whole model, beyond each layer's calls."""

import codecs
import sys

import pytest

from tiny_models import (
    DESCRIPTION,
    W4A16,
    W8A8,
    assert_one_line,
    copy_of,
    edit_json,
    rewrite,
    save_llama,
    weights_file,
)


def without_tensors(fragment):
    def kept(content):
        return {name: value for name, value in content.items() if fragment not in name}

    return lambda folder: (rewrite(folder, kept), edit_json(folder / DESCRIPTION, kept))


def configured(**changes):
    return lambda folder: edit_json(folder / "config.json", lambda config: config | changes)


@pytest.mark.parametrize(
    ("spoil", "fragment", "needs_transformers"),
    [
        (lambda folder: (folder / "config.json").unlink(), "config.json: No such file", False),
        (without_tensors("layers.1."), "no tensor of model.layers.1,", False),
        (configured(num_hidden_layers=3), "no tensor of model.layers.2,", False),
        (configured(hidden_size=64), "hidden_size of 64", False),
        (without_tensors("1.self_attn.o_proj"), "o_proj.weight is missing", True),
        (without_tensors("model.norm"), "model.norm.weight is missing", True),
        (configured(num_key_value_heads=4), "config.json needs 128 and 128", True),
        (configured(tie_word_embeddings=False), "lm_head.weight is missing", True),
    ],
)
def test_a_folder_that_is_not_its_config_s_model(
    spoil, fragment, needs_transformers, quantized, tmp_path, cli, report, monkeypatch
):
    folder = copy_of(quantized[W8A8], tmp_path)
    spoil(folder)
    assert_one_line(cli("check", folder, "--soc", "a2"), fragment)
    monkeypatch.setitem(sys.modules, "foothill.nn.models.architecture", None)
    if needs_transformers:
        assert "foothill[models]" in report("check", folder, "--soc", "a2")["notes"][0]
    else:
        assert_one_line(cli("check", folder, "--soc", "a2"), fragment)


def test_shards_are_counted_without_their_index(llama, tmp_path, cli):
    assert cli("quantize", llama, tmp_path, "--scheme", W4A16, "--shard-size", "50KB")[0] == 0
    (tmp_path / "model.safetensors.index.json").unlink()
    assert cli("check", tmp_path, "--soc", "a2")[0] == 0
    last = max(tmp_path.glob("*.safetensors"))
    last.unlink()
    assert_one_line(cli("inspect", tmp_path), f"{last}: is missing")


@pytest.mark.parametrize(
    ("heads", "shared", "tp", "fragment", "sizes"),
    [
        (4, 2, 8, "4 attention heads", "1, 2 or 4"),
        (6, 2, 3, "2 key-value heads", "1, 2 or 6"),
        (6, 2, 6, None, None),  # Each rank has a copy of one, though 6 does not divide k_proj.
    ],
)
def test_ranks_share_whole_heads(heads, shared, tp, fragment, sizes, tmp_path, cli, report):
    changes = {"num_attention_heads": heads, "num_key_value_heads": shared, "head_dim": 16}
    source = save_llama(tmp_path / "float", hidden_size=96, **changes)
    cli("quantize", source, tmp_path / "out", "--scheme", W8A8)
    facts = report("check", tmp_path / "out", "--soc", "a2", "--tp", tp, status=int(bool(fragment)))
    assert facts["ok"] == (fragment is None)
    if fragment:
        assert fragment in facts["problems"][0]["message"]
        assert facts["problems"][0]["fix"].endswith(f"size of {sizes}")


def test_a_float_layer_must_divide_too(tmp_path, cli, report):
    source, out = save_llama(tmp_path / "float", intermediate_size=65), tmp_path / "out"
    cli("quantize", source, out, "--scheme", W8A8, "--skip", "mlp")
    problems = report("check", out, "--soc", "a2", "--tp", 2, status=1)["problems"]
    assert sorted(each["message"][:7] for each in problems) == ["K is 65", "N is 65"]


def test_fused_layers_count_as_one(tmp_path, cli, report):
    sizes = {"intermediate_size": 32768, "hidden_size": 8, "num_hidden_layers": 1}
    out = tmp_path / "out"
    cli("quantize", save_llama(tmp_path / "float", **sizes), out, "--scheme", W8A8)
    problem = report("check", out, "--soc", "a2", status=1)["problems"][0]
    assert "to 65536 outputs" in problem["message"] and "size of 2, 4" in problem["fix"]
    report("check", out, "--soc", "a2", "--tp", 2)
    report("check", out, "--soc", "950")


@pytest.mark.parametrize("scheme", [W8A8, W4A16])
@pytest.mark.parametrize(("skip", "fused"), [("v_proj", "qkv_proj"), ("up_proj", "gate_up_proj")])
def test_fused_layers_share_a_scheme(scheme, skip, fused, llama, tmp_path, cli, report):
    command = "quantize", llama, tmp_path, "--scheme", scheme, "--force", "--skip"
    status, out, _ = cli(*command, skip)
    assert status == 0 and f"Warning: servers fuse layers into {fused}" in out
    (problem,) = report("check", tmp_path, "--soc", "a2", status=1)["problems"]
    assert f"{skip} in float" in problem["message"]
    assert "servers fuse" not in cli(*command, *problem["fix"].split("--skip")[1].split())[1]
    report("check", tmp_path, "--soc", "a2")


def with_a_bom(folder):
    (folder / DESCRIPTION).write_bytes(codecs.BOM_UTF8 + (folder / DESCRIPTION).read_bytes())


def in_lower_case(folder):
    edit_json(folder / DESCRIPTION, lambda content: {k: v.lower() for k, v in content.items()})


def named_after_the_scheme(folder):
    weights_file(folder).rename(folder / f"quant_model_weight_{W8A8}.safetensors")
    (folder / DESCRIPTION).rename(folder / f"quant_model_description_{W8A8}.json")


@pytest.mark.parametrize(
    ("spoil", "fragment"),
    [
        (with_a_bom, "BOM"),
        (in_lower_case, "upper case"),
        (named_after_the_scheme, f"rename it to {DESCRIPTION}"),
        (without_tensors("lm_head"), 'add "lm_head.weight": "FLOAT"'),
    ],
)
def test_descriptions_that_only_foothill_reads(spoil, fragment, quantized, tmp_path, cli):
    folder = copy_of(quantized[W8A8], tmp_path)
    spoil(folder)
    status, out, _ = cli("check", folder, "--soc", "a2")
    assert status == 1 and fragment in out and "The model would be refused" in out
