"""What calibration gains, what it leaves as it was, and the memory that it takes."""

import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import sheet
from emulation import error_of, rough
from foothill.nn import QuantizedLinear, load, quantize_
from foothill.nn.calibrate.gptq import Noise, Rounder
from foothill.schemes import SCHEMES
from foothill.schemes.scheme import Surroundings
from tiny_models import (
    TEXT,
    W4A16,
    W8A8,
    WRITTEN,
    assert_one_line,
    copy_of,
    float_model,
    logits_of,
    rewrite,
    save_mixture,
)

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def uneven(mixture, tmp_path_factory):
    """The same function, with a few large channels before each layer, as trained models have."""
    folder = copy_of(mixture, tmp_path_factory.mktemp("uneven"))

    def stretch(state):
        for name, tensor in state.items():
            if "input_layernorm" in name or ("up_proj" in name and tensor.dim() == 2):
                tensor[::16] *= 16
            if name.endswith(
                ("q_proj.weight", "k_proj.weight", "v_proj.weight", "down_proj.weight")
            ):
                tensor[:, ::16] /= 16

    rewrite(folder, stretch)
    return folder


def divergence(report, model, calibration, *options):
    facts = report(
        "eval", model, "--text", calibration[1], "--max-tokens", 256, "--no-speed", *options
    )
    return facts["results"][1]["kl_divergence"]


@pytest.mark.parametrize("scheme", WRITTEN)
def test_calibration_helps_and_changes_no_form(scheme, uneven, tmp_path, report, calibration):
    plain, fitted = (
        report("quantize", uneven, tmp_path / str(i), "--scheme", scheme, *calibration[: 4 * i])
        for i in (0, 1)
    )
    assert plain["servers"] == fitted["servers"]
    forms = (
        {k: (v.dtype, v.shape) for k, v in sheet.tensors_in(tmp_path / n).items()} for n in "01"
    )
    assert next(forms) == next(forms)
    assert divergence(report, tmp_path / "1", calibration) < 0.8 * divergence(
        report, tmp_path / "0", calibration
    )


def test_gptq_agrees_with_the_textbook():
    x, weight = rough(400, 96).double() @ rough(96, 96, seed=1).double(), rough(24, 96, seed=2)
    scheme, products = SCHEMES["w4a8_dynamic"], x.T @ x
    rounder = Rounder(products.float(), 10**9)
    (stored,) = rounder.quantize(scheme, [weight.numpy()], np.dtype(np.float16), 0)
    scale, diagonal = torch.tensor(stored["weight_scale"][:, 0]), products.diagonal()
    products += torch.diag(0.1 * diagonal + 0.01 * diagonal.median())
    rest, left, codes = (
        weight.double(),
        diagonal.argsort(descending=True).tolist(),
        torch.zeros(24, 96),
    )
    while left:
        inverse, i = products[left][:, left].inverse(), left[0]
        codes[:, i] = (rest[:, i] / scale).round().clamp(-8, 7)
        rest[:, left] -= (rest[:, i] - codes[:, i] * scale)[:, None] * inverse[0] / inverse[0, 0]
        left = left[1:]
    assert (codes == sheet.int4_values(torch.tensor(stored["weight"]).T).T).float().mean() > 0.99


def test_weights_allow_for_the_noise_of_their_inputs():
    """Each input has a twin, and only the first of the two is noisy, and a little too small."""
    clean, half = torch.randn(400, 32, generator=torch.manual_seed(0)), np.dtype(np.float16)
    x, noisy = clean.repeat(1, 2), torch.cat([0.9 * clean + clean.roll(1, 0), clean], 1)
    weight, scheme = torch.cat([rough(24, 32), torch.zeros(24, 32)], 1), SCHEMES["w4a4_mxfp4"]
    errors, gains = [], []
    for noise in None, Noise(x, noisy):
        (stored,) = Rounder(x.T @ x, 400, noise).quantize(scheme, [weight.numpy()], half, 0)
        layer = QuantizedLinear(stored, torch.float16, scheme=scheme.name)
        given, wanted = noisy @ layer(torch.eye(64)), x @ weight.T
        errors.append((given - wanted).norm())
        gains.append(float((given * wanted).sum() / wanted.square().sum()))
    assert errors[1] < 0.5 * errors[0]
    assert gains[0] < 0.93 < 0.97 < gains[1] < 1.03


@pytest.mark.parametrize("scheme", ["w8a8", W4A16, "w4a4_mxfp4"])
def test_every_way_gives_the_same_model(scheme, uneven, tmp_path, report, calibration):
    lines = tmp_path / "text.jsonl"
    lines.write_text(json.dumps({"text": calibration[1].read_text()}), "utf-8-sig")
    for out, text in ("a", calibration[1]), ("b", lines):
        report(
            "quantize",
            uneven,
            tmp_path / out,
            "--scheme",
            scheme,
            "--calibration",
            text,
            *calibration[2:],
        )
    for path in (tmp_path / "a").iterdir():
        assert path.read_bytes() == (tmp_path / "b" / path.name).read_bytes()
    assert divergence(report, uneven, calibration, "--scheme", scheme, *calibration) == divergence(
        report, tmp_path / "a", calibration
    )
    tokens = transformers.AutoTokenizer.from_pretrained(uneven)(
        calibration[1].read_text(), return_tensors="pt"
    ).input_ids
    in_memory = quantize_(float_model(uneven), scheme, calibration=tokens[0, :2048])
    assert torch.equal(logits_of(in_memory), logits_of(load(tmp_path / "a")))


def test_static_w8a8(uneven, tmp_path, report, calibration):
    facts = report(
        "quantize", uneven, tmp_path, "--scheme", "w8a8", *calibration, "--server", "vllm-ascend"
    )
    assert facts["schemes"] == {"w8a8": 11, W8A8: 12}
    state = sheet.tensors_in(tmp_path)
    assert (
        len({state[f"model.layers.0.self_attn.{each}_proj.input_scale"].item() for each in "qkv"})
        == 1
    )
    assert error_of(logits_of(load(tmp_path)), logits_of(float_model(uneven))) < 0.1


def test_an_expert_without_tokens_is_rounded(tmp_path, report, calibration):
    source = save_mixture(tmp_path / "float", num_experts=48, num_experts_per_tok=1)
    notes = report("quantize", source, tmp_path / "a", "--scheme", W4A16, *calibration)["notes"]
    report("quantize", source, tmp_path / "b", "--scheme", W4A16)
    fitted, plain = (sheet.tensors_in(tmp_path / name) for name in "ab")
    names = [f"model.layers.1.mlp.experts.{e}" for e in range(48)]
    same = [
        n for n in names if torch.equal(*(s[f"{n}.up_proj.weight_packed"] for s in (fitted, plain)))
    ]
    assert 1 < len(same) < 48 and notes[0].startswith(
        f"{same[0]} and {len(same) - 1} others: rounded to nearest"
    )


def test_bad_calibration_is_refused(llama, tmp_path, cli, calibration, text):
    (tmp_path / "short").write_text(TEXT[:500])
    command = "quantize", llama, tmp_path / "out", "--scheme"
    for words, fragment in [
        (
            (*command, W4A16, "--calibration", tmp_path / "short"),
            "has 500 tokens; calibration needs at least 2048",
        ),
        ((*command, W4A16, *calibration[:3], 9), "must be at least 2048"),
        ((*command, W4A16, *calibration[2:]), "give --calibration FILE"),
        ((*command, W4A16, "--max-kl", 0.1), "give --calibration FILE"),
        ((*command, W4A16, *calibration, "--max-kl", 1e-12), "the least that was found"),
        ((*command, "w8a8"), "needs calibration text"),
        (
            ("quantize", llama, calibration[1].parent, "--force", "--scheme", W4A16, *calibration),
            "no checkpoint that Foothill wrote",
        ),
    ]:
        assert_one_line(cli(*words), fragment)
    assert not (tmp_path / "out").exists()
    assert (
        "in the calibration text too"
        in cli(
            "eval",
            llama,
            "--text",
            calibration[1],
            "--max-tokens",
            99,
            "--no-speed",
            "--scheme",
            W4A16,
            *calibration,
        )[1]
    )


def test_a_failure_leaves_the_model_as_it_was(llama, calibration):
    model = load(llama)
    model.model.layers[1].mlp.up_proj.weight.data[3, 4] = torch.inf
    before = {name: each.clone() for name, each in model.state_dict().items()}
    with pytest.raises(
        ValueError, match=r"layers\.1\.mlp\.down_proj gets values that are not finite"
    ):
        quantize_(model, W8A8, calibration=calibration[1])
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("scheme", ["w4a4_mxfp4", "w4a16_awq"])
def test_max_kl(scheme, uneven, tmp_path, report, calibration):
    def quantize(limit, *options):
        facts = report(
            "quantize",
            uneven,
            tmp_path / "out",
            "--force",
            "--scheme",
            scheme,
            *calibration,
            "--max-kl",
            limit,
            *options,
        )
        assert facts["held_out_kl"] <= limit
        report("check", tmp_path / "out", "--soc", "950", "--server", "sglang")
        return facts

    loose = quantize(9)
    tight = quantize(loose["held_out_kl"] / 3)
    assert not loose["widened"] and tight["widened"] and loose["bytes"] < tight["bytes"]
    # Every fourth window was held out, and the tiny tokenizer has a token for each letter.
    letters = calibration[1].read_text()[:2048]
    windows = [letters[first : first + 128] for first in range(0, 2048, 128)]
    held, fitted = "".join(windows[3::4]), "".join(w for i, w in enumerate(windows) if i % 4 < 3)
    learned = {i + j for i in range(501) if held[i : i + 12] in fitted for j in range(12)}
    is_new = torch.tensor([i not in learned for i in range(512)]).view(4, 128)
    tokens = transformers.AutoTokenizer.from_pretrained(uneven)(held, return_tensors="pt").input_ids
    with torch.no_grad():
        laws = [
            torch.distributions.Categorical(
                logits=load(each, torch.float32)(tokens.view(4, 128)).logits
            )
            for each in (uneven, tmp_path / "out")
        ]
    divergences = torch.distributions.kl_divergence(*laws)[:, :-1][is_new[:, 1:]]
    assert learned and float(divergences.mean()) == pytest.approx(tight["held_out_kl"], rel=0.01)


@pytest.mark.parametrize("kind", ["one line", "shuffled lines", "pasted twice"])
def test_max_kl_refuses_held_out_text_that_is_not_new(kind, llama, tmp_path, cli):
    lines = [TEXT[first : first + 20] for first in range(0, 400, 20)]
    text = {
        "one line": "Hello, world. " * 300,
        "shuffled lines": "".join(random.Random(0).choices(lines, k=200)),
        "pasted twice": TEXT[:1100] * 2,
    }[kind]
    (tmp_path / "text").write_text(text)
    options = "--scheme", W4A16, "--calibration", tmp_path / "text", "--max-kl", 9
    assert_one_line(cli("quantize", llama, tmp_path / "out", *options), "text: repeats itself")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("size", [1e-7, 0])
def test_static_w8a8_keeps_the_bias_of_a_dead_channel(size):
    weight, bias, x = rough(8, 64), torch.full((8,), 0.0123), rough(5, 64, seed=1)
    weight[0] *= size
    scheme, around = SCHEMES["w8a8"], ("", np.dtype(np.float16), bias.numpy())
    inputs = float(x.min()), float(x.max())
    stored = scheme.completed(scheme.quantize(weight.numpy(), 0), Surroundings(*around, inputs))
    y = QuantizedLinear(stored, torch.float16, scheme="w8a8")(x)
    assert error_of(y[:, 0], bias[:5]) < 0.002 and error_of(y, x @ weight.T + bias) < 0.05


def test_max_kl_chooses_only_what_the_server_loads(uneven, tmp_path, report, calibration):
    options = (
        "--scheme",
        W4A16,
        *calibration,
        "--max-kl",
        9,
        "--server",
        "vllm-ascend",
        "--soc",
        "a2",
    )
    assert report("quantize", uneven, tmp_path, *options)["schemes"] == {
        "w8a8_dynamic_ct": 11,
        W4A16: 12,
    }


def test_ranks_write_the_same_tensors(uneven, tmp_path, report, calibration, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    options = ["--scheme", W8A8, "--expert-scheme", "w4a8_dynamic", *map(str, calibration)]
    command = [
        *torchrun,
        "--nproc-per-node=2",
        "-m",
        "foothill",
        "quantize",
        uneven,
        tmp_path / "a",
        *options,
        "--json",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    alone, together = (
        report("quantize", uneven, tmp_path / "b", *options),
        json.loads(result.stdout),
    )
    assert (
        sum("-of-00002" in name for name in together["files"]) == 2
        and together["bytes"] == alone["bytes"]
    )
    torch.testing.assert_close(
        *(sheet.tensors_in(tmp_path / name) for name in "ab"), rtol=0, atol=0
    )
    assert divergence(report, tmp_path / "a", calibration) > 0  # So it records its source.


def test_speeds_are_left_out_without_room(llama, text, report, monkeypatch):
    monkeypatch.setattr("foothill.cli.versions.memory_info", lambda: (10**6, 10**6))
    facts = report("eval", llama, *text, "--scheme", W8A8)
    assert (
        facts["results"][1]["decode_tokens_per_second"] is None
        and "speeds are left out" in facts["notes"][0]
    )


def test_only_one_decoder_layer_is_held(mixture, text, report, calibration, monkeypatch):
    """The slow test below measures it."""
    import weakref

    from foothill.nn.models.loading import Loaded

    alive, most, make = weakref.WeakSet(), [], Loaded.block

    def block(self, name):
        alive.add(made := make(self, name))
        most.append(len(alive))
        assert all(each.dim() < 3 for each in made.parameters())
        return made

    monkeypatch.setattr(Loaded, "block", block)
    report("eval", mixture, *text, "--scheme", W4A16, *calibration, "--no-speed")
    assert max(most) == 2


@pytest.mark.slow
def test_a_model_of_four_times_the_memory():
    result = subprocess.run(
        [sys.executable, ROOT / "bench/python/larger_than_memory.py"],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
