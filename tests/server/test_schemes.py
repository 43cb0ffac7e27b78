"""Every scheme that `check` says the server loads, through a whole scenario."""

import pytest

import forking
import forms
import served
from foothill.checkpoint import Checkpoint
from foothill.checkpoint.roles import EXPERT
from foothill.serving.servers import SERVERS

SERVER = SERVERS[f"vllm-ascend@{served.RELEASE}"]
# The forms of the linear layers and of the experts. test_experts.py has w8a8_dynamic.
PAIRS = [
    ("w8a16", "w4a8_dynamic"),
    ("w8a8_dynamic_ct", "w4a16"),
    (None, "w8a8_dynamic_ct"),
    (None, "w4a8_ct"),
    ("static", None),
    ("mix", None),
    ("w4a4", None),
    *((form, form) for form in ("w8a8_mxfp8", "w4a8_mxfp", "w4a4_mxfp4", "w8a8_fp8_ct")),
    ("fp8 relabelled", "fp8 relabelled"),
    *{
        "0.23.0": [
            ("w4a8 unpacked in groups", None),
            ("w4a8 in groups", "w4a8 in groups"),
            (None, "mix"),
        ],
        "0.35.0rc1": [
            ("w4a8_dynamic", None),
            *((form, form) for form in ("w8a8_mxfp8_ct", "w4a4_mxfp4_ct")),
        ],
    }[served.RELEASE],
]


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    source = forms.mixture(tmp_path_factory.mktemp("float"), num_hidden_layers=1)
    return {
        pair: forms.write(source, tmp_path_factory.mktemp("m") / "model", *pair) for pair in PAIRS
    }


def test_no_scheme_is_left_out(checkpoints):
    layers = [each for model in checkpoints.values() for each in Checkpoint(model).layers.items()]
    for is_expert, listed in (False, SERVER.linear), (True, SERVER.experts):
        tried = {each.scheme for name, each in layers if bool(EXPERT.fullmatch(name)) == is_expert}
        assert tried | {"w8a8_dynamic"} == set(listed)


@pytest.mark.parametrize("eager", [True, False], ids=["eager", "graphs"])
@pytest.mark.parametrize(("linear", "experts"), PAIRS)
def test_a_scheme(linear, experts, eager, checkpoints, tmp_path):
    form = linear or experts
    # On A2, a linear layer in NZ has no groups of 32.
    soc = "950" if form == "w4a8 in groups" else forms.soc_of(form)
    options = {"soc": soc, "run": forking.run, "enforce_eager": eager}
    served.check(checkpoints[linear, experts], tmp_path, forms.slack_of(form), **options)
