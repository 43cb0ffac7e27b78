"""diffusers' transformers and pipelines, and the rules of SGLang's loader for them."""

import functools
import json
import shutil

import diffusers
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import foothill.nn
import tiny_diffusion
from foothill.cli import main
from tiny_diffusion import FLUX, QWEN, SETTINGS, WAN, output_of
from tiny_models import (
    DESCRIPTION,
    DUAL_LEVEL,
    W8A8,
    assert_one_line,
    copy_of,
    edit_json,
    rewrite,
    weights_file,
)

SGLANG = "--soc", "950", "--server", "sglang"
SHORT = "--steps", 3, "--size", "48x32"
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Of a transformer in float, and in dual-level."""

    @functools.cache
    def made(kind):
        source, out = tmp_path_factory.mktemp("float"), tmp_path_factory.mktemp("out")
        tiny_diffusion.transformer(kind).save_pretrained(source)
        assert main(["quantize", str(source), str(out), "--scheme", DUAL_LEVEL]) == 0
        return source, out

    return made


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    return tiny_diffusion.save_wan_pipeline(tmp_path_factory.mktemp("pipeline"))


def error_of(found, exact):
    return ((found - exact).norm() / exact.norm()).item()


def weights_as_sglang_reads(state):
    for name in [each.removesuffix("_dual_scale") for each in state if "_dual_" in each]:
        codes, fine, coarse = (state[name + end] for end in ("", "_scale", "_dual_scale"))
        n, k = codes.shape
        assert (codes.dtype, fine.dtype) == (torch.float8_e4m3fn, torch.uint8)
        assert (fine.shape, coarse.shape) == ((n, k // 32), (n, k // 512, 1)) and k % 512 == 0
        assert torch.isin(codes.float().abs(), FP4).all()
        scales = 2 ** (fine.float() - 127) * coarse[..., 0].repeat_interleave(16, 1)
        yield name, codes.float() * scales.repeat_interleave(32, 1)


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_transformer_is_written_for_sglang_and_runs(kind, folders, report):
    source, out = folders(kind)
    assert report("check", out, *SGLANG)["layers"] >= 10
    assert DUAL_LEVEL in report("inspect", out)["schemes"]
    model, reference = (
        foothill.nn.load(out, torch.float32),
        tiny_diffusion.transformer(kind).float(),
    )
    assert torch.equal(output_of(foothill.nn.load(source, torch.float32)), output_of(reference))
    weights = dict(weights_as_sglang_reads(load_file(weights_file(out))))
    for name, weight in weights.items():
        assert error_of(weight, reference.get_parameter(name)) < 0.13
        # One-hot rows lose nothing as inputs.
        layer = model.get_submodule(name.removesuffix(".weight"))
        assert error_of(layer(torch.eye(weight.shape[1])[::7]) - layer.bias, weight.T[::7]) < 0.01
    reference.load_state_dict(weights, strict=False)
    assert 0 < error_of(output_of(model), output_of(reference)) < 0.2


@pytest.mark.parametrize(
    ("kind", "label"),
    [(WAN, "blocks.0.ffn.fc_out.weight"), (QWEN, "transformer_blocks.0.img_mod.weight")],
)
def test_a_float_layer_is_listed_under_sglang_s_name(kind, label, folders, tmp_path, report):
    folder = copy_of(folders(kind)[1], tmp_path)
    edit_json(folder / DESCRIPTION, lambda labels: labels.pop(label) and None)
    (problem,) = report("check", folder, *SGLANG, status=1)["problems"]
    assert f'"{label}": "FLOAT"' in problem["fix"]


def test_what_sglang_would_not_load(tmp_path, folders, report):
    def messages(folder, *options):
        return str(report("check", folder, *SGLANG, *options, status=1)["problems"])

    model = foothill.nn.quantize_(tiny_diffusion.transformer(FLUX), W8A8, skip="*embed*")
    model.save_pretrained(tmp_path / "all")
    assert torch.equal(output_of(foothill.nn.load(tmp_path / "all")), output_of(model))
    assert "ff.net.2" in messages(tmp_path / "all")
    assert "ff.net.2" not in messages(tmp_path / "all", "--tp", 2)
    assert "no multiple of 512" in messages(folders(WAN)[1], "--tp", 2)

    def in_pairs(state):
        return state | {
            name: torch.zeros(len(each), each.shape[1] // 2, dtype=torch.uint8)
            for name, each in state.items()
            if each.dtype == torch.float8_e4m3fn
        }

    rewrite(folder := copy_of(folders(WAN)[1], tmp_path), in_pairs)
    assert "stored in pairs" in messages(folder)
    assert "does not serve diffusion" in messages(folders(WAN)[1], "--server", "vllm-ascend")
    edit_json(folder / "config.json", lambda config: config | {"_class_name": "Newer"})
    assert "Newer, whose rules Foothill lacks" in messages(folder)


@pytest.mark.parametrize("kind", SETTINGS)
def test_eval_of_a_transformer(kind, folders, report):
    source, out = folders(kind)
    exact, stored = report("eval", out, *SHORT)["results"]
    _, coarse, fine = report("eval", source, *SHORT, "--scheme", DUAL_LEVEL, W8A8)["results"]
    assert (exact["psnr"], exact["step_errors"]) == (None, [0] * 3)
    assert (stored["psnr"], stored["step_errors"]) == (coarse["psnr"], coarse["step_errors"])
    assert fine["psnr"] > coarse["psnr"] + 10 and 0 < fine["step_errors"][0] < 0.01


def test_a_pipeline(pipeline, tmp_path, report, cli):
    out, picture = tmp_path / "out", tmp_path / "both.png"
    written = report("quantize", pipeline, out, "--scheme", DUAL_LEVEL, *SGLANG)
    assert written["components"].keys() == {"transformer", "transformer_2"}
    assert report("check", out, *SGLANG)["components"].keys() == written["components"].keys()
    options = "--prompt", "a cat", "--frames", 5, "--seed", 3, "--plot", picture
    result = report("eval", out, *SHORT, *options)["results"][1]

    def video(pipe):
        sizes = {"width": 48, "height": 32, "num_frames": 5, "num_inference_steps": 3}
        return pipe("a cat", **sizes, generator=torch.Generator().manual_seed(3)).frames

    loaded = foothill.nn.load(out, torch.float32)
    misses = video(loaded) - video(diffusers.WanPipeline.from_pretrained(pipeline))
    assert result["psnr"] == pytest.approx(-10 * np.log10(np.square(misses).mean()), abs=0.01)
    assert picture.read_bytes().startswith(b"\x89PNG")
    loaded.save_pretrained(tmp_path / "saved")
    assert np.array_equal(video(foothill.nn.load(tmp_path / "saved")), video(loaded))


def test_force_replaces_only_what_quantize_wrote(pipeline, tmp_path, cli):
    command = "quantize", pipeline, (out := tmp_path / "out"), "--scheme", W8A8
    assert cli(*command)[0] == 0
    assert_one_line(cli(*command), "--force")
    (out / "notes.txt").write_text("mine")
    assert cli(*command, "--force")[0] == 0 and (out / "notes.txt").exists()
    for mine in out / "vae/notes.txt", out / "transformer/notes.txt":
        mine.write_text("mine")
        assert_one_line(cli(*command, "--force"), mine.parent, "in the way")
        mine.unlink()
    assert_one_line(
        cli("quantize", pipeline, pipeline, "--scheme", W8A8, "--force"), "no checkpoint"
    )


def test_bad_input(pipeline, folders, llama, text, tmp_path, calibration, cli):
    source, scheme = folders(FLUX)[0], ("--scheme", W8A8)
    assert_one_line(cli("eval", pipeline, *scheme, *text), "--text does not apply")
    assert_one_line(cli("eval", llama, *scheme, *text, "--seed", 0), "--seed does not apply")
    assert_one_line(cli("eval", llama, *scheme), "give --text")
    assert_one_line(cli("eval", source, *scheme, "--prompt", "a"), "without its encoders")
    assert_one_line(cli("eval", source, *scheme, "--frames", 5), "--frames", "FluxPipeline")
    for model in source, pipeline:
        result = cli("quantize", model, tmp_path / "out", *scheme, *calibration)
        assert_one_line(result, "calibrating a diffusion model is not implemented")
    folder = copy_of(pipeline, tmp_path)
    index = json.loads((folder / "model_index.json").read_text())
    edit_json(folder / "model_index.json", lambda _: index | {"vae": ["own_code", "Decoder"]})
    assert_one_line(cli("eval", folder, *scheme), "remote code is never run")
    shutil.rmtree(folder / "vae")
    assert_one_line(cli("quantize", folder, tmp_path / "out", *scheme), "vae: is missing")
    assert not (tmp_path / "out").exists()


def test_dual_level_is_no_worse_than_msmodelslim():
    """It has 11.18% on Gaussian weights."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2048, 256, False))
    weight = model[0].weight.detach().normal_().clone()
    assert error_of(foothill.nn.quantize_(model, DUAL_LEVEL)(torch.eye(2048)).T, weight) < 0.1118
