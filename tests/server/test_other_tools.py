"""What msmodelslim and llmcompressor really write, and what Foothill makes of it, when served."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import foothill.nn
import forking
import forms
import models
import served
from forms import rewrite
from test_loader import DESCRIPTION, OURS, assert_check_is_right, in_config

DATA = Path(__file__).parents[1] / "data/other-tools"
NAMES = sorted(path.name for path in DATA.iterdir() if not path.name.startswith("float"))


@pytest.fixture
def copy_of(tmp_path):
    def copied(name):
        folder = shutil.copytree(DATA / name, tmp_path / "model")
        for path in (DATA / "float").glob("tokenizer*"):
            shutil.copy(path, folder)
        if "fa3" in name:  # vLLM wants these of a DeepSeek, even without experts.
            models.edit_config(folder, topk_method="noaux_tc", scoring_func="sigmoid")
        return folder

    return copied


@pytest.mark.parametrize("name", NAMES)
def test_a_tool_s_checkpoint(name, copy_of):
    assert_check_is_right(copy_of(name), forms.soc_of(name))


@pytest.mark.parametrize("name", ["llmcompressor-mxfp4", "llmcompressor-mxfp8"])
def test_a_repacked_one(name, copy_of, tmp_path):
    scheme = "w4a4_mxfp4" if "fp4" in name else "w8a8_mxfp8"
    assert_check_is_right(models.quantized(copy_of(name), tmp_path / "out", scheme), "950")


@pytest.mark.parametrize("scheme", ["w8a8_dynamic", "w8a8_dynamic_ct"])
def test_what_save_pretrained_wrote(scheme, tmp_path):
    source = forms.mixture(tmp_path / "float", num_hidden_layers=1)
    foothill.nn.quantize_(foothill.nn.load(source), scheme).save_pretrained(tmp_path / "model")
    for path in source.glob("tokenizer*"):
        shutil.copy(path, tmp_path / "model")
    served.check(tmp_path / "model", tmp_path, 2, run=forking.run, enforce_eager=True)


@pytest.mark.parametrize("place", ["the config alone", "the config, with a method", "hidden"])
def test_where_the_description_is(place, copy_of):
    model = copy_of("msmodelslim-quarot")
    settings = json.loads((model / DESCRIPTION).read_text())
    if place == "hidden":
        settings = {"group_size": 0, "w_bit": 8, "a_bit": 8}
    elif place == "the config alone":
        (model / DESCRIPTION).unlink()
    else:
        settings["quant_method"] = "ascend"
    models.edit_config(model, quantization_config=settings)
    assert_check_is_right(model)


@pytest.mark.parametrize(("soc", "head"), [("a2", 128), ("950", 128), ("950", 32)])
def test_block_fp8_for_a_gpu(soc, head, tmp_path):
    def in_blocks(state):
        for name in [each for each in state if each.endswith("_proj.weight")]:
            state[name] = (1024 * state[name]).to(torch.float8_e4m3fn)
            state[f"{name}_scale_inv"] = torch.full(
                [-(-n // 128) for n in state[name].shape], 2**-10
            )

    model = models.save(tmp_path / "model", "qwen3", num_hidden_layers=1, head_dim=head)
    rewrite(model, in_blocks)
    settings = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [128] * 2,
    }
    models.edit_config(model, quantization_config=settings)
    assert_check_is_right(model, soc)


@pytest.mark.parametrize("name", ["llmcompressor-mxfp4", "llmcompressor-mxfp8"])
def test_mx_as_mixed_precision(name, copy_of):
    model = copy_of(name)
    in_config(lambda settings: settings.update(format="mixed-precision"))(model)
    assert_check_is_right(model, "950")


def test_an_int8_cache_on_the_950(copy_of):
    assert_check_is_right(copy_of("msmodelslim-c8"), "950")


@pytest.mark.skipif(served.RELEASE != "0.23.0", reason="the newer one needs MXFP8 layers too")
def test_latent_attention_on_the_950_names_what_foothill_lacks(copy_of, tmp_path):
    options = {"run": forking.briefly, "enforce_eager": True, "tensor_parallel_size": 1}
    log, answers = served.start(copy_of("msmodelslim-fa3"), tmp_path, "950", **options)
    assert answers is None and OURS.search(log), log[-6000:]
