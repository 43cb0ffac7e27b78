import pytest

import forking
import forms
import models
import served

MODES = pytest.mark.parametrize("eager", [True, False], ids=["eager", "graphs"])


def mixture(folder, scheme):
    model = forms.mixture(folder / "float")
    return model if scheme == "float" else models.quantized(model, folder / scheme, scheme)


@MODES
@pytest.mark.parametrize("scheme", ["float", "w8a8_dynamic"])
def test_a_mixture(scheme, eager, tmp_path):
    slack = 1 if scheme == "float" else 2
    served.check(mixture(tmp_path, scheme), tmp_path, slack, run=forking.run, enforce_eager=eager)


@MODES
@pytest.mark.parametrize(
    ("scheme", "spreads_experts"),
    [("float", False), ("w8a8_dynamic", True)],
    ids=["tensor-parallel", "expert-parallel"],
)
def test_two_ranks(scheme, spreads_experts, eager, tmp_path):
    ranks = {"tensor_parallel_size": 2, "enable_expert_parallel": spreads_experts}
    slack = 1 if scheme == "float" else 2
    served.check(
        mixture(tmp_path, scheme), tmp_path, slack, run=forking.run, enforce_eager=eager, **ranks
    )


@pytest.mark.parametrize("ranks", [1, 2])
def test_checked_mode_finds_no_race(ranks, tmp_path, monkeypatch):
    monkeypatch.setenv("FOOTHILL_CHECK", "1")
    served.check(mixture(tmp_path, "w8a8_dynamic"), tmp_path, 2, tensor_parallel_size=ranks)
