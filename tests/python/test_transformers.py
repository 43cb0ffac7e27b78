"""transformers' own verbs on quantized models."""

import copy
import json
import pickle
import shutil
import weakref
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import foothill.nn.transformers
import sheet
from foothill.nn import load, quantize_, save
from foothill.nn.transformers import FoothillConfig
from tiny_models import (
    DESCRIPTION,
    TOKENS,
    W4A16,
    W8A8,
    WRITTEN,
    copy_of,
    edit_json,
    float_model,
    logits_of,
    rewrite,
    save_gpt2,
    save_model,
    save_neox,
)

OTHER_TOOLS = Path(__file__).parents[1] / "data/other-tools"


def save_mixtral(folder):
    sizes = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1}
    return save_model(folder, "mixtral", **sizes, num_attention_heads=2, num_key_value_heads=2)


def tensors_in(folder):
    return {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}


def description_in(folder):
    config = json.loads((folder / "config.json").read_text())
    return config.get("quantization_config") or json.loads((folder / DESCRIPTION).read_text())


def assert_saved_as_quantize_writes(source, scheme, tmp_path, cli, *skip):
    ours, saved = tmp_path / "ours", tmp_path / "saved"
    assert (
        cli("quantize", source, ours, "--scheme", scheme, *["--skip", *skip] * bool(skip))[0] == 0
    )
    model = quantize_(float_model(source), scheme, skip)
    model.save_pretrained(saved, max_shard_size="200kB")
    assert torch.equal(logits_of(load(saved)), logits_of(model))
    assert description_in(saved) == description_in(ours)
    found, wanted = tensors_in(saved), tensors_in(ours)
    assert all(torch.equal(found[name].double(), each.double()) for name, each in wanted.items())
    assert found.keys() == wanted.keys()


@pytest.mark.parametrize("scheme", WRITTEN)
def test_save_pretrained_writes_what_quantize_does(scheme, mixture, tmp_path, cli):
    assert_saved_as_quantize_writes(mixture, scheme, tmp_path, cli)


@pytest.mark.parametrize("scheme", [W8A8, W4A16])
@pytest.mark.parametrize(
    ("make", "skip"), [(save_mixtral, ()), (save_mixtral, ["experts"]), (save_neox, ())]
)
def test_names_that_transformers_changes(make, skip, scheme, tmp_path, cli):
    assert_saved_as_quantize_writes(make(tmp_path / "float"), scheme, tmp_path, cli, *skip)


@pytest.mark.parametrize("way", ["child", "one layer", "loaded", "copied", "pickled", "static"])
def test_any_way_to_a_quantized_model_is_saved(way, llama, quantized, tmp_path):
    model = load(quantized[W4A16]) if way == "loaded" else float_model(llama)
    if way == "static":
        quantize_(model, "w8a8", calibration=TOKENS.repeat(90, 1).view(18, -1))
    elif way != "loaded":
        quantize_({"child": model.model, "one layer": model.model.layers[1]}.get(way, model), W8A8)
    if way in ("copied", "pickled"):
        model = copy.deepcopy(model) if way == "copied" else pickle.loads(pickle.dumps(model))
        model.model.norm.weight.data *= 2
    model.generation_config.max_new_tokens = 3
    model.save_pretrained(tmp_path)
    assert torch.equal(logits_of(saved := load(tmp_path)), logits_of(model))
    assert saved.generation_config.max_new_tokens == 3


@pytest.mark.parametrize("form", sheet.FORMS)
def test_a_form_that_is_only_read_is_saved_unchanged_or_refused(form, mixture, tmp_path):
    model = load(sheet.write_form(mixture, tmp_path / "other", form))
    try:
        model.save_pretrained(tmp_path / "saved")
    except ValueError as error:
        assert "without loss" in str(error) and not (tmp_path / "saved").exists()
    else:
        assert torch.equal(logits_of(load(tmp_path / "saved")), logits_of(model))


def test_the_folder_may_hold_a_tokenizer_but_no_other_weights(llama, tmp_path):
    transformers.AutoTokenizer.from_pretrained(llama).save_pretrained(out := tmp_path / "out")
    for scheme in W8A8, W4A16:
        quantize_(model := float_model(llama), scheme).save_pretrained(out)
    names = {path.name for path in out.iterdir()}
    assert "tokenizer.json" in names and not any(name.startswith("quant_") for name in names)
    before = tensors_in(folder := copy_of(llama, tmp_path))
    with pytest.raises(ValueError, match="Foothill did not write"):
        model.save_pretrained(folder)
    assert tensors_in(folder).keys() == before.keys()


def test_what_is_not_saved_leaves_nothing(llama, quantized, tmp_path):
    model, out = load(quantized[W8A8]), tmp_path / "out"
    with pytest.raises(NotImplementedError, match="save a LlamaForCausalLM"):
        model.model.save_pretrained(out)
    with pytest.raises(NotImplementedError, match="variant"):
        model.save_pretrained(out, variant="fp16")
    for name, what in ("c8", "an INT8 cache"), ("quarot", "optional.quarot"):
        with pytest.raises(NotImplementedError, match=what):
            load(OTHER_TOOLS / f"msmodelslim-{name}").save_pretrained(out)
    model.model.layers[0] = load(quantized[W4A16]).model.layers[0]
    model.model.layers[1] = quantize_(float_model(llama), "w8a16").model.layers[1]
    with pytest.raises(ValueError, match="cannot share a checkpoint"):
        model.save_pretrained(out)
    model.lm_head.weight = torch.nn.Parameter(2 * model.lm_head.weight)
    with pytest.raises(ValueError, match="no longer tied"):
        model.save_pretrained(out)
    assert not out.exists()


def test_layers_that_were_put_in_by_hand(llama, quantized, tmp_path):
    model = float_model(llama)
    model.model.layers[0] = load(quantized[W8A8]).model.layers[0]
    with pytest.raises(NotImplementedError, match=r"foothill\.nn\.save"):
        model.save_pretrained(tmp_path / "wrong")
    assert not list(tmp_path.rglob("*.safetensors"))
    save(model, tmp_path / "right")
    assert torch.equal(logits_of(load(tmp_path / "right")), logits_of(model))


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (None, {"scheme": W8A8, "expert_scheme": "w4a8_dynamic"}),
        (None, {"scheme": W4A16, "group_size": 64, "skip": "o_proj"}),
        (save_gpt2, {"scheme": W4A16}),
        (save_mixtral, {"scheme": W8A8}),
    ],
)
def test_from_pretrained_quantizes_as_it_loads(make, options, mixture, tmp_path, monkeypatch):
    source, weights = make(tmp_path / "float") if make else mixture, []
    rounded_module = foothill.nn.transformers.rounded_module

    def watched(module, *arguments):
        assert sum(each() is not None for each in weights) <= 2
        weights.extend(map(weakref.ref, module.parameters()))
        return rounded_module(module, *arguments)

    monkeypatch.setattr(foothill.nn.transformers, "rounded_module", watched)
    model = AutoModelForCausalLM.from_pretrained(
        source, quantization_config=FoothillConfig(**options), device_map="auto"
    )
    assert torch.equal(logits_of(model), logits_of(quantize_(float_model(source), **options)))
    model.save_pretrained(tmp_path / "saved")
    assert torch.equal(logits_of(load(tmp_path / "saved")), logits_of(model))
    assert "foothill" not in (tmp_path / "saved/config.json").read_text()


@pytest.mark.parametrize("skip", ["lm_head", "experts"])
def test_from_pretrained_opens_a_checkpoint(skip, mixture, tmp_path, cli):
    cli("quantize", mixture, tmp_path, "--scheme", W8A8, "--skip", skip, "--shard-size", "200kB")
    wanted = logits_of(load(tmp_path))
    model, info = AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=FoothillConfig(), output_loading_info=True
    )
    assert torch.equal(logits_of(model), wanted) and not any(info.values())
    settings = description_in(tmp_path) | {"quant_method": "ascend"}
    edit_json(tmp_path / "config.json", lambda config: config | {"quantization_config": settings})
    assert torch.equal(logits_of(AutoModelForCausalLM.from_pretrained(tmp_path)), wanted)


@pytest.mark.parametrize("name", ["c8", "fa3", "fp8", "quarot"])
def test_from_pretrained_opens_what_msmodelslim_wrote(name):
    folder = OTHER_TOOLS / f"msmodelslim-{name}"
    model = AutoModelForCausalLM.from_pretrained(folder, quantization_config=FoothillConfig())
    assert torch.equal(logits_of(model), logits_of(load(folder)))


def test_from_pretrained_refuses(llama, quantized, tmp_path):
    def opened(folder, *scheme, **options):
        config = FoothillConfig(*scheme)
        return AutoModelForCausalLM.from_pretrained(folder, quantization_config=config, **options)

    with pytest.raises(ValueError, match="give FoothillConfig a scheme"):
        opened(llama)
    with pytest.raises(ValueError, match="is already quantized"):
        opened(quantized[W8A8], W4A16)
    with pytest.raises(NotImplementedError, match="only one device"):
        opened(llama, W8A8, device_map={"model": "cpu", "lm_head": "disk"})
    name = "model.layers.1.mlp.up_proj.weight"
    rewrite(folder := copy_of(llama, tmp_path), lambda state: state[name].fill_(torch.nan))
    with pytest.raises(ValueError, match=r"up_proj\.weight holds nan"):
        opened(folder, W8A8)
    shutil.rmtree(folder)
    rewrite(folder := copy_of(llama, tmp_path), lambda state: state.pop(name))
    with pytest.raises(ValueError, match=r"lacks a tensor of model\.layers\.1\.mlp\.up_proj"):
        opened(folder, W8A8)
