import codecs
import math
import subprocess
import sys

import pytest
import torch
import transformers

import foothill
from foothill.nn import load, quantize_
from tiny_models import (
    DUAL_LEVEL,
    SCHEMES,
    TEXT,
    W4A16,
    W8A8,
    copy_of,
    float_model,
    rewrite,
    save_gpt2,
    save_llama,
    weights_file,
)


def test_info(report, cli):
    foothill.set_isa("portable")
    foothill.set_num_threads(3)
    foothill.set_soc("a3")
    facts = report("info")
    assert (facts["isa"], facts["threads"], facts["soc"]) == ("portable", 3, "Ascend910_9391")
    assert "CPU path      portable" in cli("info")[1]


def test_inspect(quantized, report, cli):
    facts = report("inspect", quantized[W8A8])
    weights, rows = 2 * 128 * (2 * 128 + 2 * 64 + 3 * 576), 2 * (3 * 128 + 2 * 64 + 2 * 576)
    assert facts["schemes"][W8A8] == {"tensors": 42, "bytes": weights + 8 * rows}
    assert facts["format_version"] == 1
    assert "total, in 1 file  48 tensors" in cli("inspect", quantized[W8A8])[1]


def test_check_and_inspect_need_neither_data_nor_torch(quantized, tmp_path):
    path = weights_file(copy_of(quantized[W4A16], tmp_path))
    raw = path.read_bytes()
    header = 8 + int.from_bytes(raw[:8], "little")
    path.write_bytes(raw[:header].ljust(len(raw), b"\xff"))
    script = "import sys; sys.modules['torch'] = None; from foothill.cli import main; exit(main())"
    for words, status in [
        (["check", "--soc=a2"], 0),
        (["inspect"], 0),
        (["quantize", "--scheme=w4a16", "x"], 2),
    ]:
        result = subprocess.run(
            [sys.executable, "-c", script, *words, path.parent], capture_output=True, text=True
        )
        assert result.returncode == status, result.stderr
    assert result.stderr == "foothill: this command needs torch: pip install 'foothill[models]'\n"


@pytest.mark.parametrize("soc", ["a2", "a3", "950"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_check_by_chip(quantized, scheme, soc, report):
    refused = scheme == DUAL_LEVEL and soc != "950"
    facts = report("check", quantized[scheme], "--soc", soc, status=int(refused))
    assert (facts["ok"], facts["layers"]) == (not refused, 14)
    for problem in facts["problems"]:
        assert "does not have this operator" in problem["message"] and W8A8 in problem["fix"]
        assert (problem["status"], len(problem["layers"])) == (161002, 14)


@pytest.mark.parametrize(
    ("scheme", "changes", "options", "layer", "message", "fix"),
    [
        (
            W4A16,
            {},
            ["--tp", 4],
            "down_proj",
            "gets 144, which cuts a group of 32",
            "size of 1, 2, 3, 6 or 9",
        ),
        (W4A16, {}, ["--tp", 4], "o_proj", "antiquantGroupSize is 32", "size of 1 or 2"),
        (W8A8, {}, ["--tp", 3], "q_proj", "N is 128, which 3 ranks cannot", "1, 2, 4, 8 or 16"),
        (W8A8, {}, ["--dtype", "float16"], "q_proj", "x2Scale has dtype FLOAT16", "in bfloat16"),
        (W4A16, {"intermediate_size": 100}, [], "up_proj", "multiple of 8", "--skip up_proj"),
        (
            DUAL_LEVEL,
            {"intermediate_size": 96},
            ["--soc", 950],
            "down_proj",
            "must be [128, 2, 2]",
            "pad weight_scale",
        ),
        (
            W8A8,
            {"intermediate_size": 65536, "hidden_size": 8, "num_hidden_layers": 1},
            [],
            "up_proj",
            "65535",
            "size of 4 (this layer alone takes a size of 4, 8 or 16)",
        ),
    ],
)
def test_check_names_the_fix(scheme, changes, options, layer, message, fix, tmp_path, cli, report):
    out = tmp_path / "out"
    cli("quantize", save_llama(tmp_path / "float", **changes), out, "--scheme", scheme)
    problems = report("check", out, "--soc", "a2", *options, status=1)["problems"]
    (problem,) = (each for each in problems if any(name.endswith(layer) for name in each["layers"]))
    assert message in problem["message"] and fix in problem["fix"]
    assert f"Fix: {problem['fix']}." in cli("check", out, "--soc", "a2", *options)[1]


def test_check_sends_experts_through_the_fused_swiglu(tmp_path, cli, report):
    out = tmp_path / "out"
    cli(
        "quantize",
        save_llama(tmp_path / "float", intermediate_size=10560, hidden_size=8),
        out,
        "--scheme",
        W8A8,
    )
    report("check", out, "--soc", "a2")
    rewrite(out, lambda state: {k.replace("mlp", "mlp.experts.0"): v for k, v in state.items()})
    description = out / "quant_model_description.json"
    description.write_text(description.read_text().replace("mlp", "mlp.experts.0"))
    assert "20992" in report("check", out, "--soc", "a2", status=1)["problems"][0]["message"]
    report("check", out, "--soc", "a2", "--tp", 2)


def test_eval_agrees_with_a_direct_computation(llama, text, report, tmp_path):
    plot = tmp_path / "errors.png"
    facts = report("eval", llama, *text, "--scheme", *SCHEMES, "--plot", plot)
    results = {each["scheme"]: each for each in facts["results"]}
    assert list(results) == ["float", *SCHEMES] and facts["tokens"] == 39 + 39 + 19
    assert plot.read_bytes().startswith(b"\x89PNG")

    windows = (
        transformers.AutoTokenizer.from_pretrained(llama)(TEXT, return_tensors="pt")
        .input_ids[:, :100]
        .split(40, 1)
    )
    targets = torch.cat([window[0, 1:] for window in windows])

    def logits(model):
        with torch.no_grad():
            return torch.cat([model(window).logits[0, :-1] for window in windows])

    reference = transformers.AutoModelForCausalLM.from_pretrained(llama, dtype=torch.float32)
    exact = logits(reference)
    rounded = logits(quantize_(reference, W4A16))
    for name, values in (("float", exact), (W4A16, rounded)):
        loss = torch.nn.functional.cross_entropy(values, targets)
        assert results[name]["perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)
    laws = [torch.distributions.Categorical(logits=values) for values in (exact, rounded)]
    divergence = float(torch.distributions.kl_divergence(*laws).mean())
    assert results[W4A16]["kl_divergence"] == pytest.approx(divergence, rel=1e-3)
    assert (
        results[W4A16]["top1_agreement"] == int((exact.argmax(-1) == rounded.argmax(-1)).sum()) / 97
    )
    assert results["float"]["weight_bytes"] == 2 * float_model(llama).num_parameters()
    assert len(results[W4A16]["layer_errors"]) == 14
    for name, error in results[W4A16]["layer_errors"].items():
        assert (
            0
            < results[W8A8]["layer_errors"][name]
            < error
            < results[DUAL_LEVEL]["layer_errors"][name]
        )


def test_eval_of_a_checkpoint_finds_its_float_model(llama, quantized, text, report, tmp_path):
    def accuracy(*words):
        keys = "scheme", "perplexity", "kl_divergence", "weight_bytes"
        return [[each[key] for key in keys] for each in report("eval", *words, *text)["results"]]

    expected = accuracy(llama, "--scheme", W8A8)
    text[1].write_bytes(codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode())
    assert accuracy(quantized[W8A8]) == expected
    assert expected[1][3] == report("inspect", quantized[W8A8])["bytes"]
    moved = copy_of(quantized[W8A8], tmp_path)
    assert accuracy(moved) == [[W8A8, expected[1][1], None, expected[1][3]]]
    assert accuracy(moved, "--reference", llama) == expected


def test_a_profile_changes_only_the_verdict(llama, quantized, text, report, tmp_path):
    expected = report("eval", quantized[DUAL_LEVEL], *text)["results"][1]["perplexity"]
    foothill.set_soc("a2")
    verdicts = report("quantize", llama, tmp_path / "out", "--scheme", DUAL_LEVEL)["servers"]

    assert all(reason for each in verdicts.values() for reason in each.values())
    assert report("eval", tmp_path / "out", *text)["results"][1]["perplexity"] == expected
    assert load(tmp_path / "out")(torch.arange(4)[None]).logits.isfinite().all()


def test_eval_prints_a_table(tmp_path, text, cli):
    status, out, errors = cli("eval", save_gpt2(tmp_path / "gpt2"), *text, "--scheme", W8A8)
    assert (status, errors) == (0, "")
    assert [line.split()[0] for line in out.splitlines()] == ["scheme", "float", W8A8, "97"]


@pytest.mark.slow
def test_w8a8_keeps_a_real_model_s_perplexity(text, report):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    exact, rounded = report("eval", model, *text[:2], "--max-tokens", 2048, "--scheme", W8A8)[
        "results"
    ]
    assert rounded["perplexity"] < 1.05 * exact["perplexity"] < 30


def test_progress_bars_show_only_on_a_terminal(llama, text, tmp_path, cli, monkeypatch):
    command = "quantize", llama, tmp_path / "out", "--scheme", W8A8, "--force"
    assert cli(*command)[2] == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "quantizing:" in cli(*command)[2]
    assert "predicting:" in cli("eval", tmp_path / "out", *text)[2]


@pytest.mark.parametrize("rotated", ["hidden states", "values"])
def test_eval_compares_only_what_is_in_one_basis(rotated, llama, tmp_path, text, report):
    """As QuaRot leaves a model: the same function, with other values inside."""
    model, folder = float_model(llama).float().requires_grad_(False), copy_of(llama, tmp_path)
    for name, each in model.named_parameters():
        if "norm" in name:
            each.fill_(1)  # So that they commute with a rotation.
    model.save_pretrained(folder)
    turn = torch.linalg.qr(torch.randn(128, 128)).Q
    heads = torch.linalg.qr(torch.randn(32, 32)).Q
    for name, each in model.named_parameters():
        if rotated == "hidden states" and each.dim() == 2:
            each.copy_(turn.T @ each if "o_proj" in name or "down" in name else each @ turn)
        elif "v_proj" in name:
            each.copy_(torch.block_diag(*[heads] * 2).T @ each)
        elif "o_proj" in name:
            each.copy_(each @ torch.block_diag(*[heads] * 4))
    model.save_pretrained(copy_of(llama, tmp_path / "turned"))
    report("quantize", tmp_path / "turned/copy", tmp_path / "out", "--scheme", W8A8)
    plot = tmp_path / "plot.png"
    facts = report(
        "eval", tmp_path / "out", *text, "--no-speed", "--reference", folder, "--plot", plot
    )
    result = facts["results"][1]
    assert result["kl_divergence"] < 0.002
    if rotated == "values":
        assert plot.exists() and 0 < max(result["layer_errors"].values()) < 0.05
    else:
        assert not plot.exists() and not result["layer_errors"]
        assert "in another basis" in facts["notes"][-1] and "smoothing" not in str(facts["notes"])
