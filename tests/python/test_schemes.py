"""Each scheme's model, against a float one with its weights that rounds its inputs in torch."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from compressed_tensors import ModelCompressor, QuantizationConfig
from compressed_tensors.quantization import apply_quantization_config, preset_name_to_scheme
from compressed_tensors.quantization.lifecycle.forward import fake_quantize
from compressed_tensors.quantization.utils import calculate_qparams

import foothill
import sheet
from emulation import error_of, rough
from foothill.checkpoint import CheckpointError
from foothill.nn import load, quantize_
from foothill.schemes import SCHEMES
from tiny_models import (
    DESCRIPTION,
    TOKENS,
    WRITTEN,
    assert_not_passed,
    copy_of,
    edit_json,
    float_model,
    logits_of,
    rewrite,
    save_llama,
)

KEPT = Path(__file__).parents[1] / "data/checkpoints"
UP = "model.layers.1.mlp.up_proj"


def assert_agrees(model, source, layers, floats=None):
    """Module by module on the same inputs, where one rounding cannot grow; then the logits."""
    reference, own, errors = (
        sheet.reference_model(source, layers, floats),
        dict(model.named_modules()),
        {},
    )
    for name, module in reference.named_modules():
        if name in layers or f"{name}.0.down_proj" in layers:
            module.register_forward_hook(
                lambda _, x, y, name=name: errors.update({name: error_of(own[name](*x), y)})
            )
    expected = logits_of(reference)
    assert errors and max(errors.values()) < 0.012, errors
    is_coarse = any(
        fake and error_of(fake(x := rough(4, 64).bfloat16()), x) > 0.02
        for _, fake in layers.values()
    )
    assert error_of(logits_of(model), expected) < (0.25 if is_coarse else 0.04)


def assert_near_the_source(layers, source):
    state = sheet.tensors_in(source)
    assert all(0 < error_of(w, state[f"{name}.weight"]) < 0.2 for name, (w, _) in layers.items())


@pytest.mark.parametrize("scheme", WRITTEN)
def test_what_is_written(scheme, mixture, tmp_path, report):
    facts = report("quantize", mixture, tmp_path, "--scheme", scheme)
    layers, model = sheet.meanings(tmp_path, mixture), load(tmp_path, torch.float32)
    assert len(layers) == facts["layers"] == 2 * 4 + 3 + 3 * 4
    assert_near_the_source(layers, mixture)
    assert_agrees(model, mixture, layers)
    assert torch.equal(
        logits_of(load(tmp_path)), logits_of(quantize_(float_model(mixture), scheme))
    )

    twin = copy.deepcopy(model)
    twin.load_state_dict(model.state_dict())
    assert torch.equal(logits_of(twin), logits_of(model))


@pytest.mark.parametrize("scheme", WRITTEN)
def test_experts_take_the_grouped_matmul(scheme, mixture, capfd):
    model = quantize_(float_model(mixture), "float", expert_scheme=scheme)
    foothill.set_log(True)
    logits_of(model)
    assert capfd.readouterr().err.count("aclnnGroupedMatmul") == (0 if "dual" in scheme else 3)


@pytest.mark.parametrize("form", sheet.FORMS)
def test_what_other_tools_write(form, mixture, tmp_path, report):
    layers = sheet.meanings(sheet.write_form(mixture, tmp_path, form), mixture)
    assert_near_the_source(layers, mixture)
    model = load(tmp_path, torch.float32)
    assert_agrees(model, mixture, layers)
    expected = logits_of(model)
    model.load_state_dict(model.state_dict())
    assert torch.equal(logits_of(model), expected)
    assert len(report("inspect", tmp_path)["schemes"]) == 2


def test_any_mix_in_one_model(mixture, tmp_path, text, report):
    forms = ["static", "w8a16 smoothed", "w4a8 in two levels", "w4a16 in groups", "mix", None]
    order = iter(forms * 9)
    sheet.write_form(
        mixture,
        tmp_path / "out",
        "static",
        lambda name: next(order) or ("mix" if "experts" in name else None),
    )
    assert_agrees(
        load(tmp_path / "out", torch.float32), mixture, sheet.meanings(tmp_path / "out", mixture)
    )
    facts = report("eval", tmp_path / "out", "--reference", mixture, *text)["results"][1]
    assert facts["scheme"].count("+") == 4 and 0 < facts["kl_divergence"] < 0.02


def test_a_static_model_in_float16(tmp_path, report):
    source = save_llama(tmp_path / "float", torch.float16, attention_bias=True)
    folder = sheet.write_form(source, tmp_path / "out", "static")
    x, (weight, fake) = rough(9, 128).half(), sheet.meanings(folder, source)[UP]
    rewrite(
        folder, lambda s: s | {k: v.view(torch.int32).long() for k, v in s.items() if "deq_" in k}
    )
    assert error_of(load(folder).get_submodule(UP)(x), fake(x) @ weight.T) < 0.012
    report("check", folder, "--soc", "a2")
    problems = report("check", folder, "--soc", "a2", "--dtype", "bfloat16", status=1)["problems"]
    assert [each["fix"] for each in problems] == ["serve the model in float16"]


def preset(name, targets=("Linear",), **weights):
    scheme = preset_name_to_scheme(name, list(targets)).model_dump()
    return scheme | {"weights": scheme["weights"] | weights}


def static_preset(**inputs):
    by_tensor = {"num_bits": 8, "type": "int", "strategy": "tensor", "dynamic": False}
    return preset("W8A8") | {"input_activations": by_tensor | inputs}


CHANNEL = {"strategy": "channel", "group_size": None}
UNPACKED = {"format": "int-quantized"}
PRESETS = {
    "w8a8_dynamic_ct": [preset("W8A8")],
    "w8a8_ct": [static_preset()],
    "w8a8_ct with zero points": [static_preset(symmetric=False)],
    "w4a8_ct": [preset("W4A8", **CHANNEL) | UNPACKED],
    "w4a8_packed_ct in groups": [preset("W4A8", group_size=32)],
    "w8a8_fp8_ct": [preset("FP8_DYNAMIC")],
    "w4a16": [preset("W4A16", group_size=64)],
    "w4a16_asymmetric": [preset("W4A16_ASYM", group_size=32)],
    "w8a16_ct": [preset("W8A16", **CHANNEL)],
    "w4a8_ct w8a8_dynamic_ct": [
        preset("W8A8"),
        preset("W4A8", ["re:.*mlp.*"], **CHANNEL) | UNPACKED,
    ],
}


def write_with_the_package(source, folder, groups):
    """Returns each layer's weight as the package restores it."""
    model, layers = float_model(source), {}
    config = {f"group_{i}": each for i, each in enumerate(groups)}
    apply_quantization_config(model, QuantizationConfig(config_groups=config, ignore=["lm_head"]))
    for name, layer in model.named_modules():
        if scheme := getattr(layer, "quantization_scheme", None):
            weights, inputs = scheme.weights, scheme.input_activations
            values = layer.weight.data.unflatten(1, (-1, weights.group_size or layer.in_features))
            scale, zero = calculate_qparams(values.amin(2), values.amax(2), weights)
            layer.weight_scale.data, layer.weight_zero_point.data = scale, zero
            fake = inputs and sheet.by_token(448 if inputs.type == "float" else 127)
            if inputs and not inputs.dynamic:
                (
                    layer.input_scale.data.fill_(1 / 16),
                    layer.input_zero_point.data.fill_(0 if inputs.symmetric else -20),
                )
                fake = sheet.by_tensor(layer.input_scale.data, layer.input_zero_point.data.float())
            layers[name] = fake_quantize(layer.weight.data, scale, zero, weights).double(), fake
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return layers


@pytest.mark.parametrize("names", PRESETS)
def test_what_compressed_tensors_writes(names, tmp_path, report):
    source, out = (
        save_llama(tmp_path / "float", intermediate_size=192, attention_bias=True),
        tmp_path / "out",
    )
    layers = write_with_the_package(source, out, PRESETS[names])
    assert set(report("inspect", out)["schemes"]) == {
        "unquantized",
        *(n for n in names.split() if n[1].isdigit()),
    }
    assert_agrees(load(out, torch.float32), source, layers)
    report("check", out, "--soc", "950")


@pytest.mark.parametrize(
    ("name", "words"), [("FP8", "FP8 weights by tensor"), ("FP8_BLOCK", "block FP8")]
)
def test_other_presets_are_refused_by_name(name, words, quantized, tmp_path, cli):
    folder = copy_of(quantized["w4a16"], tmp_path)
    edit_json(
        folder / "config.json",
        lambda c: c["quantization_config"].update(config_groups={"a": preset(name)}),
    )
    assert_not_passed(cli("check", folder, "--soc", "950"), words)


def test_compressed_tensors_reads_a_mix(llama, tmp_path, cli, calibration):
    options = "--scheme", "w4a16", *calibration, "--max-kl", 0.0004
    assert "w8a8_dynamic_ct: " in cli("quantize", llama, tmp_path, *options)[1]
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert error_of(logits_of(theirs), logits_of(load(tmp_path))) < 0.04


@pytest.mark.parametrize(
    ("form", "change", "fragment"),
    [
        ("gptq", {"desc_act": True}, "desc_act is set"),
        ("gptq", {"bits": 8}, "gptq of 8 bits"),
        ("gptq", {"checkpoint_format": "marlin"}, "format marlin"),
        ("awq", {"version": "gemv"}, "format gemv"),
        ("awq", {"group_size": 64}, "for a w4a16_awq layer of"),
    ],
)
def test_other_settings_are_refused_by_name(form, change, fragment, llama, tmp_path, cli):
    sheet.write_form(llama, tmp_path, form)
    edit_json(tmp_path / "config.json", lambda config: config["quantization_config"].update(change))
    assert_not_passed(cli("check", tmp_path, "--soc", "a2"), fragment)


@pytest.mark.parametrize(
    ("form", "part", "change", "fragment"),
    [
        ("gptq", "g_idx", lambda t: t.flip(0), "reorders the groups"),
        ("w4a4", "weight", lambda t: t * 9, "one INT4 in each byte"),
        ("w4a8 unpacked", "weight_offset", lambda t: t + 1, "is not zero"),
        ("static", "input_scale", lambda t: t * 0, "must be above 0"),
    ],
)
def test_bad_values_are_refused_by_name(form, part, change, fragment, llama, tmp_path):
    name = f"{UP}.{part}"
    rewrite(
        sheet.write_form(llama, tmp_path, form), lambda state: state | {name: change(state[name])}
    )
    with pytest.raises(CheckpointError, match=f"{name} .*{fragment}"):
        load(tmp_path)


def test_w4a8_is_stored_as_servers_split_it(mixture, tmp_path, report):
    report(
        "quantize", mixture, tmp_path, "--scheme", "w8a8_dynamic", "--expert-scheme", "w4a8_dynamic"
    )
    description, state = (
        json.loads((tmp_path / DESCRIPTION).read_text()),
        sheet.tensors_in(tmp_path),
    )
    assert {k: v for k, v in description.items() if "." not in k} == {
        "model_quant_type": "W8A8_DYNAMIC",
        "version": "1.0.0",
        "group_size": 0,
    }
    for name, (weight, _) in sheet.meanings(tmp_path, mixture).items():
        assert description[f"{name}.weight"] == (
            "W4A8_DYNAMIC" if "experts" in name else "W8A8_DYNAMIC"
        )
        if "experts" in name:
            sums = 8 * weight.unflatten(1, (16 if "down" in name else 1, -1)).sum(2)
            torch.testing.assert_close(state[f"{name}.scale_bias"], sums.float())


@pytest.mark.parametrize(
    ("scheme", "stretch", "shift"), [("w8a8_mxfp8", 1, 8), ("w4a4_mxfp4", 8 / 7, 2)]
)
def test_mx_exponents_are_msmodelslim_s(scheme, stretch, shift):
    weight = rough(16, 128, dtype=torch.bfloat16)
    layer = torch.nn.Linear(128, 16)
    layer.weight.data = weight
    exponents = quantize_(torch.nn.Sequential(layer), scheme)[0].state_dict()["weight_scale"]
    peaks = weight.double().abs().unflatten(1, (-1, 32)).amax(2)
    assert torch.equal(exponents.double(), (peaks * stretch).log2().floor() - shift + 127)


def test_block_scaled_fp8_is_a_float_source(mixture, tmp_path, report):
    source, plain = copy_of(mixture, tmp_path), copy_of(mixture, tmp_path / "plain")
    coded, restored = {}, {}
    for name, weight in sheet.tensors_in(mixture).items():
        if sheet.LAYER.fullmatch(name):
            scales = (
                rough(-(-weight.shape[0] // 48), -(-weight.shape[1] // 80)).abs().clamp(0.5, 2)
                / 999
            )
            whole = torch.kron(scales, torch.ones(48, 80))[: weight.shape[0], : weight.shape[1]]
            coded |= {
                name: (weight / whole).clamp(-448, 448).to(torch.float8_e4m3fn),
                f"{name}_scale_inv": scales,
            }
            restored[name] = (coded[name].float() * whole).bfloat16()
    rewrite(source, lambda state: state | coded), rewrite(plain, lambda state: state | restored)
    settings = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [48, 80],
    }
    edit_json(source / "config.json", lambda config: config | {"quantization_config": settings})
    for folder, out in (source, "a"), (plain, "b"):
        report("quantize", folder, tmp_path / out, "--scheme", "w8a8_dynamic")
    torch.testing.assert_close(*(sheet.tensors_in(tmp_path / out) for out in "ab"), rtol=0, atol=0)
    assert "block-scaled FP8" in report("inspect", source)["schemes"]


@pytest.mark.parametrize(
    "name",
    [*sorted(set(WRITTEN) - {"w4a16", "w8a8_dynamic", "w4a4_mxfp4_dualscale"}), "w8a8", "w4a16"],
)
def test_kept_checkpoints_open(name):
    """Never write these folders again."""
    folder, source = KEPT / "v1-experts" / name, KEPT / "v1-experts/float"
    floats = {
        k: v for k, v in sheet.tensors_in(folder).items() if "norm" in k or k.endswith(".bias")
    }
    model = load(folder, torch.float32)
    assert_agrees(model, source, sheet.meanings(folder, source), floats)
    assert model.generate(TOKENS, min_new_tokens=2, max_new_tokens=2).shape == (1, 26)


def test_desc_act_without_groups_reorders_nothing(llama, tmp_path, report):
    sheet.write_form(llama, tmp_path, "gptq")
    rewrite(
        tmp_path,
        lambda state: {
            name: each[:1] if name.endswith(("scales", "qzeros")) else each * ("g_idx" not in name)
            for name, each in state.items()
        },
    )
    logits = []
    for desc_act in False, True:
        changes = {"group_size": -1, "desc_act": desc_act}
        edit_json(
            tmp_path / "config.json", lambda c, new=changes: c["quantization_config"].update(new)
        )
        logits.append(logits_of(load(tmp_path)))
    assert torch.equal(*logits) and report("check", tmp_path, "--soc", "a2")["ok"]


@pytest.mark.parametrize("scheme", ["w4a4_mxfp4", "w8a8_mxfp8"])
def test_float_codes_are_the_nearest_and_ties_go_away_from_zero(scheme):
    type = SCHEMES[scheme].weight_type.name
    codes = np.unique(np.abs(np.arange(16 if "4a4" in scheme else 127, dtype=np.uint8).view(type)))
    codes = codes.astype(np.float32)
    ties = (codes[:-1] + codes[1:]) / 2
    given = np.concatenate([codes, ties, np.nextafter(ties, 0), [1e9, np.inf]], dtype=np.float32)
    wanted = np.concatenate([codes, codes[1:], codes[:-1], codes[[-1, -1]]])
    for sign, first in (1, 0), (-1, 1):  # An even and an odd count.
        assert (SCHEMES[scheme].nearest(sign * given[first:]) == sign * wanted[first:]).all()
