"""`check` passes a checkpoint exactly if the real server computes it rightly."""

import codecs
import functools
import re

import pytest
import torch

import foothill.nn
import forking
import forms
import models
import served
from foothill.checkpoint import Checkpoint
from foothill.cli import main
from forms import edit_json, rewrite, sheet

SERVER = f"vllm-ascend@{served.RELEASE}"
OURS = re.compile("not implemented in Foothill|Foothill does not implement|InterpreterError")
"""A failure that says nothing about the server."""
FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
FUSED["fused_qkv_a_proj"] = "q_a_proj", "kv_a_proj_with_mqa"
DESCRIPTION = "quant_model_description.json"


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    @functools.cache
    def made(kind, **changes):
        folder, changes = tmp_path_factory.mktemp("float"), {"num_hidden_layers": 1} | changes
        if kind == "experts":
            return forms.mixture(folder, **changes)
        return models.save(folder, "llama", **changes)

    return made


@pytest.fixture
def write(source, tmp_path):
    def written(form, kind, *options, **changes):
        both = (form, None) if kind == "linear" else (None, form)
        model = source(kind, **changes)
        return forms.write(model, tmp_path / "model", *both, *options)

    return written


def errors_of_layers(reference, calls):
    """Each on the server's own input, where one rounding cannot grow."""
    for name, (x, y) in calls.items():
        parent, _, leaf = name.rpartition(".")
        if f"{name}.down_proj" not in calls:
            layers = [reference.get_submodule(f"{parent}.{n}") for n in FUSED.get(leaf, [leaf])]
            with torch.no_grad():
                expected = torch.cat([each(x[None])[0] for each in layers], 1).float()
            yield ((y.float() - expected).norm() / expected.norm()).item()


def assert_check_is_right(model, soc="a2", tp=1, ep=1, dtype="auto"):
    words = "check", model, "--server", SERVER, "--soc", soc, "--tp", tp, "--ep", ep
    status = main([*map(str, words), *["--dtype", dtype] * (dtype != "auto")])
    options = {"tensor_parallel_size": tp, "enable_expert_parallel": ep > 1, "dtype": dtype}
    log, answers = served.start(
        model, model.parent, soc, run=forking.briefly, enforce_eager=True, **options
    )
    if answers is None:
        assert not OURS.search(log), log[-6000:]
        assert status == 1, log[-6000:]
        return
    reference = foothill.nn.load(model, getattr(torch, dtype, None))
    nats = max(served.errors_of(reference, each)[0].median().item() for each in answers)
    layers = max(errors_of_layers(reference, torch.load(model.parent / "calls.pt")), default=0)
    print(f"errors: {nats:.3f} nats, and {layers:.4f} in a layer")
    is_coarse = any("a4" in each.scheme for each in Checkpoint(model).layers.values())
    is_right = nats < (2 if is_coarse else 0.4) and layers < (0.1 if is_coarse else 0.05)
    assert status == (0 if is_right else 1), (nats, layers)


OF_OTHERS = "static", "mix", "w4a4", "w8a16 shifted", "w8a16 in groups", "w8a16 smoothed"
OF_OTHERS += "w4a16 in groups", "w4a16 unpacked", "w4a8 in groups", "w4a8 unpacked in groups"
OF_OTHERS += "w4a8 unpacked by channel", "gptq", "gptq_v2", "fp8", "fp8 relabelled"
KINDS = "linear", "experts"
EVERY = [(form, kind) for form in (*forms.WRITTEN, *forms.COMPRESSED, *OF_OTHERS) for kind in KINDS]
MX = [(form, kind) for form, kind in EVERY if "mx" in form and not re.search("dual|_ct", form)]
# One for each of the plug-in's ways to compute, in any release.
WAYS = [
    *((form, kind) for form in ("w8a8_dynamic", "w4a8_dynamic", "w8a8_fp8_ct") for kind in KINDS),
    *((form, "linear") for form in ("w8a16", "static", "mix", "w4a4", "w4a8 unpacked in groups")),
    ("w4a8 in groups", "linear"),
    *(
        (form, "experts")
        for form in ("w4a16", "w4a8_ct", "w4a8 in groups", "w4a8_ct in groups", "mix")
    ),
    *MX,
]


@pytest.mark.parametrize(("form", "kind"), EVERY)
def test_a_scheme(form, kind, write):
    assert_check_is_right(write(form, kind), forms.soc_of(form))


@pytest.mark.parametrize(("form", "kind"), WAYS)
def test_the_other_chip(form, kind, write):
    assert_check_is_right(write(form, kind), "950" if forms.soc_of(form) == "a2" else "a2")


@pytest.mark.parametrize(("form", "kind"), WAYS)
def test_float16(form, kind, write):
    assert_check_is_right(write(form, kind), forms.soc_of(form), dtype="float16")


# The newer release spawns its ranks from a fork, and each makes the imports again.
@pytest.mark.parametrize(
    ("form", "kind"),
    [way for way in WAYS if served.RELEASE == "0.23.0" or way[0] == "w4a8_dynamic"],
)
def test_two_ranks(form, kind, write):
    assert_check_is_right(write(form, kind), forms.soc_of(form), tp=2)


@pytest.mark.parametrize("form", [form for form, kind in WAYS if kind == "linear"])
def test_a_bias(form, write):
    assert_check_is_right(write(form, "linear", attention_bias=True), forms.soc_of(form))


@pytest.mark.parametrize("width", [96, 112], ids=["three blocks", "a short block"])
@pytest.mark.parametrize(("form", "kind"), [*MX, ("w4a16", "experts")])
def test_the_last_block(form, kind, width, write):
    name = "intermediate_size" if kind == "linear" else "moe_intermediate_size"
    assert_check_is_right(write(form, kind, **{name: width}), forms.soc_of(form))


@pytest.mark.parametrize(
    ("tp", "ep", "changes"),
    [
        (2, 1, {"moe_intermediate_size": 96}),
        (2, 2, {"moe_intermediate_size": 96}),
        (2, 2, {"num_experts": 7}),
        (3, 1, {}),
    ],
)
def test_a_split(tp, ep, changes, write):
    assert_check_is_right(write("w4a16", "experts", **changes), tp=tp, ep=ep)


def in_config(change):
    return lambda model: edit_json(
        model / "config.json", lambda config: change(config["quantization_config"]) and None
    )


def in_description(change):
    return lambda model: edit_json(model / DESCRIPTION, lambda labels: change(labels) and None)


def with_a_bom(model):
    (model / DESCRIPTION).write_bytes(codecs.BOM_UTF8 + (model / DESCRIPTION).read_bytes())


def with_whole_sums(model):
    rewrite(model, lambda s: s | {k: v.sum(1, True) for k, v in s.items() if "scale_bias" in k})


UP = "model.layers.0.mlp.up_proj.weight"
CT, GROUPS_OF_64 = ("w8a8_dynamic_ct", "linear"), ("w4a16", "experts", "--group-size", 64)
SPOILED = {
    "nothing": (GROUPS_OF_64, lambda model: None),
    "float layers are listed": (
        (*CT, "--skip", "o_proj"),
        in_config(lambda c: c.update(ignore=["lm_head"])),
    ),
    "quantized layers are targeted": (CT, in_config(lambda c: c["ignore"].append("re:.*o_proj"))),
    "group_size at the top": (GROUPS_OF_64, in_config(lambda c: c.pop("group_size"))),
    "no group_size": (("w4a8_dynamic", "experts"), in_description(lambda d: d.pop("group_size"))),
    "another group_size": (
        ("w4a8_dynamic", "experts"),
        in_description(lambda d: d.update(group_size=32)),
    ),
    "another group_size of mx": (
        ("w8a8_mxfp8", "linear"),
        in_description(lambda d: d.update(group_size=0)),
    ),
    "no group_size of mx": (
        ("w8a8_mxfp8", "linear"),
        in_description(lambda d: d.pop("group_size")),
    ),
    "a bom": (("w8a16", "linear"), with_a_bom),
    "lower case": (("w8a16", "linear"), in_description(lambda d: d.update({UP: "w8a16"}))),
    "whole sums": (("w4a8_dynamic", "experts"), with_whole_sums),
}


@pytest.mark.parametrize("name", SPOILED)
def test_a_lapse(name, write):
    arguments, spoil = SPOILED[name]
    spoil(model := write(*arguments))
    assert_check_is_right(model, forms.soc_of(arguments[0]))


@pytest.mark.parametrize(
    ("form", "in_float"),
    [
        ("mix", "k_proj|experts"),
        ("mix", "o_proj|experts"),
        ("dynamic", r"experts.\d.down_proj"),
        ("dynamic", r"experts.[1-7]"),
    ],
)
def test_a_mix_with_float(form, in_float, source, tmp_path):
    model = tmp_path / "model"
    sheet.write_form(
        source("experts"), model, form, lambda n: None if re.search(in_float, n) else form
    )
    assert_check_is_right(model)


def test_an_expert_s_bias(write):
    model = write("w8a8_dynamic", "experts")
    experts = [
        name for name in sheet.tensors_in(model) if re.search(r"experts.*proj.weight$", name)
    ]
    biases = {name.replace(".weight", ".bias"): torch.ones(256) for name in experts}
    rewrite(model, lambda state: state | biases)
    edit_json(model / DESCRIPTION, lambda labels: labels | dict.fromkeys(biases, "FLOAT"))
    assert_check_is_right(model)


@pytest.mark.parametrize("kind", ["llama", "deepseek_v3"])
def test_tied_embeddings(kind, tmp_path):
    model = models.save(tmp_path / "float", kind, tie_word_embeddings=True, num_hidden_layers=1)
    assert_check_is_right(models.quantized(model, tmp_path / "model", "w8a8_dynamic"))


def test_gpt2(tmp_path, monkeypatch):
    monkeypatch.setitem(models.SETTINGS, "gpt2", {})
    model = models.save(tmp_path / "float", "gpt2")
    assert_check_is_right(models.quantized(model, tmp_path / "model", "w8a8_dynamic"))
