import pytest
import torch

import forking
import models
import served

MODES = pytest.mark.parametrize("eager", [True, False], ids=["eager", "graphs"])


@MODES
@pytest.mark.parametrize("scheme", ["float", "w8a8_dynamic"])
@pytest.mark.parametrize("kind", ["llama", "qwen3"])
def test_a_dense_model(kind, scheme, eager, tmp_path):
    model = models.save(tmp_path / "float", kind)
    if scheme != "float":
        model = models.quantized(model, tmp_path / scheme, scheme)
    served.check(
        model, tmp_path, 1 if scheme == "float" else 2, run=forking.run, enforce_eager=eager
    )


def test_an_a3_in_float16_with_graphs_only_for_decoding(tmp_path):
    model = models.save(tmp_path / "float", "llama", torch.float16)
    mode = {"cudagraph_mode": "FULL_DECODE_ONLY"}
    served.check(model, tmp_path, soc="a3", compilation_config=mode)
