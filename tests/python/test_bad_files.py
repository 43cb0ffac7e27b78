"""Each gives one line that names the file and the cause, and leaves nothing behind."""

import pytest
import torch

from foothill.checkpoint import CheckpointError
from foothill.nn import load
from tiny_models import (
    DUAL_LEVEL,
    TEXT,
    W4A16,
    W8A8,
    assert_one_line,
    copy_of,
    edit_json,
    rewrite,
    save_llama,
    weights_file,
)

UP = "model.layers.1.mlp.up_proj"
NORM = "model.norm.weight"


def cut_to(size):
    return lambda folder: weights_file(folder).write_bytes(weights_file(folder).read_bytes()[:size])


def written(name, content):
    return lambda folder: (folder / name).write_bytes(content)


def without(name):
    return lambda folder: rewrite(folder, lambda state: state.pop(name))


def changed(name, change):
    return lambda folder: rewrite(
        folder, lambda state: state | {name: change(state[name]).contiguous()}
    )


def filled(name, value):
    return changed(name, lambda tensor: tensor.index_fill(0, torch.tensor(2), value))


def edited(file, **changes):
    return lambda folder: edit_json(folder / file, lambda content: content | changes)


@pytest.mark.parametrize(
    ("spoil", "fragments"),
    [
        (cut_to(-1), ["model.safetensors: is truncated"]),
        (cut_to(100), ["model.safetensors: is truncated"]),
        (cut_to(0), ["model.safetensors: is truncated"]),
        (written("model.safetensors", b"version https://git-lfs"), ["Git LFS"]),
        (written("model.safetensors", b"\2\0\0\0\0\0\0\0[]"), ["model.safetensors: has a damaged"]),
        (
            lambda folder: weights_file(folder).rename(folder / "pytorch_model.bin"),
            ["only pickles"],
        ),
        (lambda folder: (folder / "config.json").unlink(), ["config.json: No such file"]),
        (written("config.json", b'{"a": 1,}'), ["config.json: is not valid JSON", "line 1"]),
        (written("tokenizer.json", b"{"), ["tokenizer.json: is not valid JSON"]),
        (
            edited("config.json", model_type="own", auto_map={"AutoConfig": "own.Config"}),
            ["remote code"],
        ),
        (edited("config.json", hidden_size="wide"), ["config.json: is not a valid config"]),
        (
            edited("config.json", intermediate_size=512),
            ["model.safetensors: ", "config.json needs"],
        ),
        (without(f"{UP}.weight"), [f"model.safetensors: the tensor {UP}.weight is missing"]),
        (without(NORM), [f"{NORM} is missing"]),
        (
            filled(f"{UP}.weight", torch.nan),
            [f"model.safetensors: {UP}.weight holds NaN at [2, 0]"],
        ),
        (filled(f"{UP}.weight", torch.inf), [f"model.safetensors: {UP}.weight holds inf"]),
        (filled(NORM, torch.nan), [f"{NORM} holds NaN"]),
    ],
)
def test_a_bad_source(spoil, fragments, llama, tmp_path, cli):
    source = copy_of(llama, tmp_path)
    spoil(source)
    result = cli("quantize", source, tmp_path / "out", "--scheme", W8A8, "--shard-size", "50KB")
    assert_one_line(result, source, *fragments)
    assert list(tmp_path.iterdir()) == [source]


def test_a_bad_index(tmp_path, cli):
    save_llama(tmp_path, shard_size="200KB")
    shard = sorted(tmp_path.glob("*.safetensors"))[1]
    shard.unlink()
    assert_one_line(cli("inspect", tmp_path), f"{shard}: is missing")
    edited("model.safetensors.index.json", weight_map={NORM: "../x.safetensors"})(tmp_path)
    assert_one_line(cli("inspect", tmp_path), "must be in the same folder")


@pytest.mark.parametrize(
    ("scheme", "spoil", "fragment"),
    [
        (W8A8, cut_to(-1), "is truncated"),
        (W8A8, without(f"{UP}.weight_scale"), f"{UP}.weight_scale is missing"),
        (W8A8, without(NORM), f"description.json: lists the tensor {NORM}, which is missing"),
        (
            W8A8,
            changed(f"{UP}.weight", torch.Tensor.half),
            "is F16; for w8a8_dynamic it must be I8",
        ),
        (W8A8, changed(f"{UP}.weight", torch.t), "it must be [128, 1]"),
        (W8A8, lambda folder: (folder / "quant_model_description.json").unlink(), "no description"),
        (W8A8, lambda folder: rewrite(folder, len, {"foothill_format_version": "2"}), "version 2"),
        (DUAL_LEVEL, changed(f"{UP}.weight_scale", lambda scale: scale[:, 1:]), "must be [576, 4]"),
        (W4A16, without(f"{UP}.weight_packed"), f"{UP}.weight_packed is missing"),
        (W4A16, changed(f"{UP}.weight_scale", lambda scale: scale[:, 1:]), "must be [576, 4]"),
    ],
)
def test_a_bad_header(scheme, spoil, fragment, quantized, tmp_path, cli):
    folder = copy_of(quantized[scheme], tmp_path)
    spoil(folder)
    assert_one_line(cli("check", folder, "--soc", "950"), folder, fragment)


@pytest.mark.parametrize(
    ("scheme", "spoil", "fragment"),
    [
        (W8A8, filled(f"{UP}.weight_scale", torch.nan), "holds NaN"),
        (W8A8, filled(f"{UP}.weight_offset", 1), "is not zero"),
        (W8A8, edited("config.json", intermediate_size=512), "config.json needs"),
        (W8A8, edited("config.json", vocab_size=97), r"config.json needs \[97, 128\]"),
        (W8A8, edited("config.json", num_hidden_layers=1), "has no linear layer"),
        (W8A8, edited("config.json", mlp_bias=True), "bias is missing"),
        (DUAL_LEVEL, filled(f"{UP}.weight_scale", 255), "which is NaN"),
        (
            DUAL_LEVEL,
            changed(f"{UP}.weight", lambda _: torch.full((576, 128), 5).to(torch.float8_e4m3fn)),
            "as FP4",
        ),
        (W4A16, changed(f"{UP}.weight_shape", lambda shape: shape + 1), "but weight_packed"),
        (W4A16, without(NORM), f"{NORM} is missing"),
    ],
)
def test_bad_data(scheme, spoil, fragment, quantized, tmp_path):
    folder = copy_of(quantized[scheme], tmp_path)
    spoil(folder)
    with pytest.raises(CheckpointError, match=rf"^{folder}/\w+\.safetensors: .*{fragment}"):
        load(folder)


def test_a_config_cannot_name_code_to_run(llama, tmp_path):
    folder = copy_of(llama, tmp_path)
    (folder / "own.py").write_text("raise SystemExit")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edited("config.json", auto_map=classes, attn_implementation="own")(folder)
    with pytest.warns(UserWarning, match="names code of its own"):
        assert load(folder).config._attn_implementation == "sdpa"


def test_bad_arguments(llama, quantized, tmp_path, cli):
    text, out = tmp_path / "text", tmp_path / "out"
    text.write_text(TEXT)
    (tmp_path / "plot.png").write_text("mine")
    (tmp_path / "latin").write_bytes(b"caf\xe9")
    (tmp_path / "empty").write_text("")
    evaluate = "eval", llama, "--scheme", W8A8, "--text"
    for words, fragment in [
        (
            ("quantize", llama, llama, "--scheme", W8A8, "--force"),
            "no checkpoint that Foothill wrote",
        ),
        (("quantize", llama, text, "--scheme", W8A8, "--force"), "is a file"),
        (("quantize", tmp_path / "none", out, "--scheme", W8A8), "no such folder"),
        (("quantize", quantized[W8A8], out, "--scheme", W8A8), "already quantized"),
        (("quantize", llama, out, "--scheme", W8A8, "--group-size", 64), "only w4a16"),
        (("check", quantized[W8A8], "--soc", "a9"), "it must be a2, a3, 950"),
        (("eval", llama, "--text", text), "give --scheme"),
        (("eval", quantized[W8A8], "--text", text, "--scheme", W8A8), "do not apply"),
        ((*evaluate, tmp_path / "none"), "none: No such file"),
        ((*evaluate, tmp_path / "latin"), "save it as UTF-8"),
        ((*evaluate, tmp_path / "empty"), "empty: has fewer than"),
        ((*evaluate, text, "--context", 999), "must be 2 to 128"),
        ((*evaluate, text, "--plot", tmp_path / "plot.png"), "plot.png: exists, and"),
    ]:
        assert_one_line(cli(*words), fragment)
    assert not out.exists()
