"""Who loads what, and that each fix which `check` suggests works."""

import json
import re
import sys

import pytest

import sheet
from foothill.schemes import SCHEMES
from foothill.serving import deployment
from foothill.serving.servers import DIFFUSION_SERVER, SERVERS, TRAITS
from tiny_models import (
    DESCRIPTION,
    W4A16,
    W8A8,
    assert_one_line,
    edit_json,
    rewrite,
    save_gpt2,
    save_mixture,
    save_model,
)

VLLM, SGLANG = BOTH = "vllm-ascend", "sglang"


def loaders_of(report, folder, soc="a2"):
    verdicts = report("check", folder, "--soc", soc)["servers"]
    loaders = tuple(name for name, each in verdicts.items() if None in each.values())
    for name in BOTH:
        report("check", folder, "--soc", soc, "--server", name, status=int(name not in loaders))
    return loaders


def test_the_rules_name_what_exists():
    for server in *SERVERS.values(), DIFFUSION_SERVER:
        named = {*server.linear, *server.experts, *server.refuses}
        assert named - {"*", *server.attention} <= SCHEMES.keys()
        cases = [case for cases in server.refuses.values() for case in cases]
        assert set(" ".join(cases).split()) <= TRAITS.keys()


def test_a_release_has_its_own_rules(llama, mixture, tmp_path, report, cli):
    newer = f"{VLLM}@0.35.0rc1"
    for model, scheme, soc in (llama, "w4a8_dynamic", "a2"), (mixture, W8A8, "950"):
        command = "quantize", model, tmp_path, "--force", "--scheme", scheme, "--soc", soc
        assert report(*command, "--server", newer)["servers"].keys() == {newer}
        assert (
            "by vllm-ascend 0.35.0rc1" in cli("check", tmp_path, "--soc", soc, "--server", newer)[1]
        )
        for name, status in (VLLM, 1), (f"{VLLM}@0.23.0", 1), (newer, 0):
            report("check", tmp_path, "--soc", soc, "--server", name, status=status)


@pytest.mark.parametrize(
    ("scheme", "of_layers", "of_experts"),
    [
        (W8A8, BOTH, BOTH),
        ("w8a8_dynamic_ct", BOTH, BOTH),
        ("w8a16", (), ()),  # The mixture's attention has a bias.
        ("w4a8_dynamic", (), BOTH),
        ("w8a8_mxfp8", BOTH, BOTH),
        ("w4a4_mxfp4", BOTH, BOTH),
        ("w4a8_mxfp", BOTH, BOTH),
        (W4A16, (), BOTH),
        ("w4a16_awq", (SGLANG,), (SGLANG,)),
        ("w4a4_mxfp4_dualscale", (), ()),
    ],
)
def test_written_schemes(scheme, of_layers, of_experts, mixture, tmp_path, report):
    for first, second, loaders in (scheme, "float", of_layers), ("float", scheme, of_experts):
        facts = report(
            "quantize", mixture, tmp_path, "--force", "--scheme", first, "--expert-scheme", second
        )
        assert (
            tuple(name for name, each in facts["servers"].items() if None in each.values())
            == loaders
        )
        assert loaders_of(report, tmp_path, "950" if "mx" in scheme else "a2") == loaders


@pytest.mark.parametrize(
    ("form", "loaders"),
    [
        ("static", BOTH),
        ("mix", (VLLM,)),
        ("w4a4", BOTH),
        ("gptq", (SGLANG,)),
        ("gptq with zero points", ()),
        ("w8a16 with offsets", ()),
        ("w8a16 in groups", ()),
        ("w8a16 smoothed", ()),
        ("w4a16 in groups", ()),
    ],
)
def test_other_tools_forms(form, loaders, llama, tmp_path, report):
    assert loaders_of(report, sheet.write_form(llama, tmp_path, form), "a2") == loaders


def test_w8a16_with_a_bias_needs_float16(llama, mixture, tmp_path, report):
    report("quantize", llama, tmp_path, "--scheme", "w8a16", "--server", VLLM)
    report("quantize", mixture, tmp_path, "--force", "--scheme", "w8a16", "--skip", "experts")
    check = "check", tmp_path, "--soc", "a2", "--server", VLLM
    fixes = {each["fix"] for each in report(*check, status=1)["problems"]}
    assert "serve the model in float16" in fixes


def test_the_line_and_the_status_of_quantize(llama, tmp_path, cli):
    command = "quantize", llama, tmp_path, "--force", "--scheme"
    assert (
        "vllm-ascend 0.23.0 loads it on a2, a3 and 950; sglang 1.0.1 loads"
        in cli(*command, W8A8)[1]
    )
    assert "sglang 1.0.1 loads it on 950." in cli(*command, "w8a8_mxfp8")[1]
    assert (
        cli(*command, "w8a8_mxfp8", "--soc", "a2")[0]
        == cli(*command, W4A16, "--server", SGLANG)[0]
        == 1
    )
    assert (
        "sglang 1.0.1 does not load linear layers in w4a16"
        in cli("check", tmp_path, "--soc", "a2")[1]
    )


def in_config(change):
    return lambda folder: edit_json(
        folder / "config.json", lambda c: change(c["quantization_config"]) and None
    )


@pytest.mark.parametrize(
    ("options", "spoil", "loaders", "fragment"),
    [
        (
            ["w8a8_dynamic_ct", "--skip", "experts"],
            in_config(lambda c: c["ignore"].pop()),
            (),
            "experts.0.down_proj is in float",
        ),
        (
            ["w8a8_dynamic_ct"],
            in_config(lambda c: c["ignore"].append("re:.*o_proj")),
            (),
            "take it as float",
        ),
        (
            ["float", "--expert-scheme", W4A16, "--group-size", 64],
            in_config(lambda c: c.pop("group_size")),
            (SGLANG,),
            "takes for 32",
        ),
        (
            ["w4a16_awq", "--skip", "o_proj"],
            in_config(lambda c: c.pop("modules_to_not_convert")),
            (),
            "look for its qweight",
        ),
        (
            [W8A8, "--expert-scheme", "w4a8_dynamic"],
            lambda f: edit_json(f / DESCRIPTION, lambda c: c.pop("group_size")),
            (),
            "group_size None",
        ),
    ],
)
def test_lapses_of_a_description(options, spoil, loaders, fragment, mixture, tmp_path, report):
    report("quantize", mixture, tmp_path, "--scheme", *options)
    assert SGLANG in loaders_of(report, tmp_path)
    spoil(tmp_path)
    assert loaders_of(report, tmp_path) == loaders
    assert fragment in str(
        report("check", tmp_path, "--soc", "950", "--server", VLLM, status=1)["problems"]
    )


def test_a_pattern_that_never_finishes_is_refused(llama, tmp_path, cli):
    cli("quantize", llama, tmp_path, "--scheme", W4A16)
    in_config(lambda c: c["ignore"].append(r"re:(?:(.)|(\S)|(\D))*\1\2\3\d{9}"))(tmp_path)
    assert_one_line(
        cli("check", tmp_path, "--soc", "a2"), "ignore has a pattern that takes too long"
    )


def test_experts_share_a_scheme(mixture, tmp_path, report):
    def verdict(form_of, *options):
        sheet.write_form(
            mixture, tmp_path, "w4a4", lambda name: form_of(name) if "experts" in name else None
        )
        return str(report("check", tmp_path, "--soc", "a2", *options, status=1)["problems"])

    assert "mix of float and w4a4_dynamic" in verdict(
        lambda name: None if ".2." in name else "w4a4"
    )
    assert "stacks a block's experts" in verdict(
        lambda name: None if "down" in name else "w4a4", "--server", VLLM
    )
    report("check", tmp_path, "--soc", "a2", "--server", SGLANG)
    for server, fragment in (VLLM, "has 16 columns"), (f"{VLLM}@0.35.0rc1", "scales for groups"):
        assert fragment in verdict(lambda name: "w4a8 in two levels", "--server", server)


def test_what_a_server_needs_in_float(tmp_path, report):
    report("quantize", save_gpt2(tmp_path / "gpt2"), tmp_path / "out", "--scheme", W8A8)
    assert loaders_of(report, tmp_path / "out") == (SGLANG,)


@pytest.mark.parametrize(("is_tied", "loaders"), [(False, BOTH), (True, (SGLANG,))])
def test_a_model_that_the_server_does_not_tie(is_tied, loaders, tmp_path, report):
    sizes = {"vocab_size": 96, "hidden_size": 128, "intermediate_size": 128, "num_experts": 8}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 4, "eos_token_id": 1}
    model = save_model(tmp_path / "float", "olmoe", tie_word_embeddings=is_tied, **sizes)
    report("quantize", model, tmp_path / "out", "--scheme", W8A8)
    assert loaders_of(report, tmp_path / "out") == loaders


def test_expert_parallelism(tmp_path, report, cli):
    source, out = (
        save_mixture(tmp_path / "float", moe_intermediate_size=96, num_experts=6),
        tmp_path / "out",
    )
    report("quantize", source, out, "--scheme", "float", "--expert-scheme", W4A16)

    def problems(server, tp, ep):
        result = cli(
            "check", out, "--soc", "a2", "--server", server, "--tp", tp, "--ep", ep, "--json"
        )
        return json.loads(result[1])["problems"]

    assert (
        "cuts a group of 32" in str(problems(VLLM, 2, 1))
        and problems(VLLM, 2, 2) == problems(VLLM, 1, 3) == []
    )
    assert "6 experts, which 4 ranks" in str(problems(VLLM, 4, 4))
    assert "cannot spread experts" in str(problems(SGLANG, 1, 3)) and "cannot spread" in str(
        problems(VLLM, 4, 2)
    )
    assert_one_line(
        cli("quantize", source, out, "--force", "--scheme", W8A8, "--expert-scheme", W4A16),
        "goes with w8a8_dynamic_ct",
    )


def followed(fix, quantize, check):
    """The options of both commands after each way that a fix names."""
    for way in fix.split(", or "):
        way = way.partition(" (")[0]
        if match := re.fullmatch(r"use an? (t|e)\w+-parallel size of (.*)", way):
            yield from (
                (quantize, [*check, f"--{match[1]}p", size])
                for size in re.split(", | or ", match[2])
            )
        elif match := re.fullmatch(r"quantize with (?:a )?(--[\w-]+) (?:of )?(.*)", way):
            yield from (
                ([*quantize, match[1], value], check) for value in re.split(", | or ", match[2])
            )
        else:
            yield [*quantize, *way.partition(" with ")[2].split()], check


@pytest.mark.parametrize(
    ("quantize", "check"),
    [
        (["--scheme", W4A16], ["--server", VLLM]),
        (["--scheme", "w4a16_awq"], ["--server", SGLANG, "--tp", 4]),
        (["--scheme", W8A8, "--expert-scheme", "w8a16"], ["--server", SGLANG, "--tp", 2]),
        (["--scheme", "w4a4_mxfp4"], ["--server", VLLM, "--tp", 2]),
        (["--scheme", W8A8], ["--tp", 3]),
    ],
)
def test_a_fix_cures_its_problem_and_breaks_no_other_rule(
    quantize, check, mixture, tmp_path, cli, calibration
):
    def problems(quantize, check):
        text = calibration if "w8a8" in quantize else []
        assert cli("quantize", mixture, tmp_path, "--force", *quantize, *text)[0] == 0
        return json.loads(cli("check", tmp_path, "--soc", "a2", *check, "--json")[1])["problems"]

    def layers_of(problems):
        return {name for each in problems for name in each["layers"] or ["the model"]}

    before = problems(quantize, check)
    for problem in before[:2]:
        ways = list(followed(problem["fix"], quantize, check))
        assert ways
        for way in ways:
            after = problems(*way)
            assert layers_of(after) <= layers_of(before), (way, after)
            assert not any(
                each["message"] == problem["message"] and each["layers"] == problem["layers"]
                for each in after
            )
    assert before


def test_the_chip_is_asked_once_for_each_kind_of_layer(tmp_path, report, monkeypatch):
    counts, ask = [], deployment.Deployment.flaws_in_calls
    for experts in 4, 64:
        source = save_mixture(tmp_path / f"float{experts}", num_experts=experts)
        report("quantize", source, tmp_path / "out", "--force", "--scheme", W8A8)
        calls = []
        monkeypatch.setattr(
            deployment.Deployment,
            "flaws_in_calls",
            lambda *args, calls=calls: calls.append(1) or ask(*args),
        )
        report("check", tmp_path / "out", "--soc", "a2")
        counts.append(len(calls))
    assert 0 < counts[0] == counts[1]


def test_a_missing_expert_is_named(mixture, tmp_path, report, cli):
    report("quantize", mixture, tmp_path, "--scheme", W4A16)
    rewrite(tmp_path, lambda state: {k: v for k, v in state.items() if ".experts.2." not in k})
    assert_one_line(cli("check", tmp_path, "--soc", "a2"), "experts.2.gate_proj.weight is missing")


def test_options_that_do_not_apply(llama, quantized, tmp_path, cli):
    assert_one_line(cli("check", quantized[W8A8], "--soc", "a2", "--ep", 2), "has no experts")
    command = "quantize", llama, tmp_path, "--scheme"
    assert_one_line(cli(*command, W8A8, "--expert-scheme", W8A8), "the model has none")
    assert_one_line(cli(*command, "float"), "must be another")


def test_patterns_are_not_passed_over_without_regex(llama, tmp_path, cli, monkeypatch):
    cli("quantize", llama, tmp_path, "--scheme", "w8a8_dynamic_ct")
    in_config(lambda c: c["ignore"].append("re:.*o_proj"))(tmp_path)
    monkeypatch.setitem(sys.modules, "regex", None)
    assert_one_line(cli("check", tmp_path, "--soc", "a2", "--server", VLLM), "pip install regex")
    assert cli("inspect", tmp_path)[0] == 0


def test_only_a_mix_s_linear_layers_mind_the_float_type(llama, mixture, tmp_path, report):
    options = "--soc", "a2", "--server", VLLM, "--dtype", "float16"
    report("check", sheet.write_form(llama, tmp_path / "dense", "mix"), *options, status=1)
    experts = tmp_path / "experts"
    sheet.write_form(mixture, experts, "mix", lambda name: "mix" if "experts" in name else None)
    report("check", experts, *options)
