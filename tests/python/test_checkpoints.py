"""What `quantize` writes, and the forms in which other tools write the same."""

import codecs
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file

import emulation
from foothill.nn import QuantizedLinear, load, quantize_
from tiny_models import (
    DUAL_LEVEL,
    SCHEMES,
    TOKENS,
    W4A16,
    W8A8,
    copy_of,
    edit_json,
    float_model,
    logits_of,
    rewrite,
    save_gpt2,
    save_llama,
    save_neox,
    weights_file,
)

RELEASED = Path(__file__).parents[1] / "data/checkpoints"
DOWN = "model.layers.0.mlp.down_proj"
DESCRIPTION = "quant_model_description.json"

SOURCES = {
    "bfloat16": save_llama,
    "float16, sharded, untied": lambda folder: save_llama(
        folder, torch.float16, "200KB", tie_word_embeddings=False
    ),
    "float32, ragged, biased": lambda folder: save_llama(
        folder,
        torch.float32,
        hidden_size=72,
        intermediate_size=530,
        mlp_bias=True,
        attention_bias=True,
    ),
    "gpt2": save_gpt2,
    "gpt-neox": save_neox,
}


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("source", SOURCES)
def test_a_reloaded_model_gives_the_logits_of_one_quantized_in_memory(
    source, scheme, tmp_path, cli
):
    folder, out = SOURCES[source](tmp_path / "float"), tmp_path / "out"
    assert cli("quantize", folder, out, "--scheme", scheme, "--shard-size", "40KB")[0] == 0
    assert len(list(out.glob("*-of-*.safetensors"))) > 1
    loaded, in_memory = load(out), quantize_(float_model(folder), scheme)
    assert torch.equal(logits_of(loaded), logits_of(in_memory))
    assert not torch.equal(logits_of(loaded), logits_of(float_model(folder)))
    floats = [each for each in loaded.modules() if isinstance(each, torch.nn.Linear)]
    assert floats == [loaded.get_output_embeddings()]
    assert loaded.generate(TOKENS, min_new_tokens=4, max_new_tokens=4).shape == (1, 28)


@pytest.mark.parametrize(
    ("scheme", "parts"),
    [
        (
            DUAL_LEVEL,
            {
                "weight": ("U8", [128, 288]),
                "weight_scale": ("U8", [128, 18]),
                "weight_dual_scale": ("F32", [128, 2, 1]),
            },
        ),
        (
            W8A8,
            {
                "weight": ("I8", [128, 576]),
                "weight_scale": ("F32", [128, 1]),
                "weight_offset": ("F32", [128, 1]),
            },
        ),
        (
            W4A16,
            {
                "weight_packed": ("I32", [128, 72]),
                "weight_scale": ("BF16", [128, 18]),
                "weight_shape": ("I32", [2]),
            },
        ),
    ],
)
def test_names_types_and_shapes(quantized, scheme, parts):
    folder = quantized[scheme]
    with safe_open(weights_file(folder), "pt") as file:
        assert file.metadata()["foothill_format_version"] == "1"
        names = file.keys()
        slices = {name: file.get_slice(name) for name in names if name.startswith(DOWN)}
        found = {name: (each.get_dtype(), each.get_shape()) for name, each in slices.items()}
    assert found == {f"{DOWN}.{part}": form for part, form in parts.items()}
    assert transformers.AutoTokenizer.from_pretrained(folder)("ab")["input_ids"] == [65, 66]
    if scheme != W4A16:
        labels = {name: scheme.upper() if "_proj" in name else "FLOAT" for name in names}
        description = json.loads((folder / DESCRIPTION).read_text())
        assert description == {
            "model_quant_type": scheme.upper(),
            "lm_head.weight": "FLOAT",
            **labels,
        }


def test_the_stored_bytes_mean_what_the_format_says(llama, quantized):
    weight = load_file(weights_file(llama))[f"{DOWN}.weight"]
    state = load_file(weights_file(quantized[DUAL_LEVEL]))
    parts = (
        state[f"{DOWN}.weight"],
        state[f"{DOWN}.weight_dual_scale"][..., 0],
        state[f"{DOWN}.weight_scale"][..., None],
    )
    assert torch.equal(
        emulation.dual_level_values(*parts), emulation.fake_dual_level_weight(weight)
    )
    state = load_file(weights_file(quantized[W8A8]))
    codes, scale = emulation.int8_rows(weight)
    assert torch.equal(state[f"{DOWN}.weight"], codes.char())
    assert torch.equal(state[f"{DOWN}.weight_scale"], scale)


def test_compressed_tensors_reads_w4a16(llama, tmp_path, cli):
    cli("quantize", llama, tmp_path, "--scheme", W4A16, "--group-size", 64, "--skip", "q_proj")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert emulation.error_of(logits_of(theirs), logits_of(load(tmp_path))) < 0.03
    original = float_model(llama)
    expected = emulation.fake_int4(original.get_submodule(DOWN).weight, 64, torch.bfloat16)
    assert torch.equal(theirs.get_submodule(DOWN).weight, expected.bfloat16())


def as_float8(folder):
    def unpack(state):
        for name in [name for name in state if name.endswith("_proj.weight")]:
            state[name] = emulation.E2M1[emulation.nibbles(state[name])].to(torch.float8_e4m3fn)

    rewrite(folder, unpack)


def with_the_scheme_in_its_file_names(folder):
    weights_file(folder).rename(folder / f"quant_model_weight_{DUAL_LEVEL}.safetensors")
    (folder / DESCRIPTION).rename(folder / f"quant_model_description_{DUAL_LEVEL}.json")


def with_other_keys_and_a_stale_index(folder):
    extra = {"version": "1.0.0", "group_size": 32, "metadata": {}, "lm_head.weight": "FLOAT"}
    edit_json(folder / DESCRIPTION, lambda content: content | extra)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "gone"}}')


def as_saved_on_windows(folder):
    for path in folder.glob("*.json"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))


@pytest.mark.parametrize(
    "form",
    [
        as_float8,
        with_the_scheme_in_its_file_names,
        with_other_keys_and_a_stale_index,
        as_saved_on_windows,
    ],
)
def test_other_forms_load_alike(form, quantized, tmp_path, cli):
    folder = copy_of(quantized[DUAL_LEVEL], tmp_path)
    form(folder)
    assert torch.equal(logits_of(load(folder)), logits_of(load(quantized[DUAL_LEVEL])))
    assert cli("check", folder, "--soc", "950")[0] == (form is as_saved_on_windows)


@pytest.mark.parametrize(("inner", "factor"), [(".linear", ".div.mul_scale"), ("", ".mul_scale")])
@pytest.mark.parametrize("scheme", [DUAL_LEVEL, W8A8])
def test_smoothed_layers(scheme, inner, factor, llama, quantized, tmp_path):
    folder, smooth = copy_of(quantized[scheme], tmp_path), 200 * emulation.scales(576)

    def wrap(content, value):
        return {key.replace(DOWN, DOWN + inner): each for key, each in content.items()} | {
            DOWN + factor: value
        }

    rewrite(folder, lambda state: wrap(state, smooth))
    edit_json(folder / DESCRIPTION, lambda content: wrap(content, "FLOAT"))
    x = emulation.rough(4, 576, dtype=torch.bfloat16)
    smoothed = x * smooth.bfloat16()
    exact = emulation.linear(
        scheme, smoothed, load_file(weights_file(llama))[f"{DOWN}.weight"], None
    )
    tolerance = 0.004 if scheme == DUAL_LEVEL else 0.03
    assert emulation.error_of(load(folder).get_submodule(DOWN)(x), exact) < tolerance


def test_a_source_saved_on_windows(llama, quantized, tmp_path, cli):
    source, out = save_llama(tmp_path / "float", shard_size="200KB"), tmp_path / "out"
    as_saved_on_windows(source)
    assert cli("quantize", source, out, "--scheme", W8A8)[0] == 0
    assert torch.equal(logits_of(load(out)), logits_of(load(quantized[W8A8])))
    assert (out / "tokenizer.json").read_bytes() == (llama / "tokenizer.json").read_bytes()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_format_version_1_opens(scheme):
    """These folders were written by the first release. Never write them again."""
    model = load(RELEASED / "v1" / scheme)
    source = load_file(RELEASED / "v1/float/model.safetensors")
    layers = {
        name: each for name, each in model.named_modules() if isinstance(each, QuantizedLinear)
    }
    assert len(layers) == 7
    for name, layer in layers.items():
        x = emulation.rough(3, layer.in_features, dtype=torch.bfloat16)
        exact = emulation.linear(scheme, x, weight := source[f"{name}.weight"], None)
        if scheme == DUAL_LEVEL:  # That release rounded weights as it does activations.
            exact = emulation.fake_dual_level(x) @ emulation.fake_dual_level(weight).T
        assert emulation.error_of(layer(x), exact) < 0.006
    assert all(torch.equal(each, source[name]) for name, each in model.named_parameters())


def test_memory_stays_under_four_tensors():
    script = Path(__file__).parents[2] / "bench/python/memory.py"
    command = [
        sys.executable,
        script,
        "--layers",
        "24",
        "--vocabulary",
        "4096",
        "--shard-size",
        "8MB",
        "--scheme",
        W8A8,
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
