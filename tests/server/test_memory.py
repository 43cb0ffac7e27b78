"""`check` says what a rank holds, and the real server is the judge."""

import json
import re

import pytest

import forking
import models
import served
from foothill.cli import main


@pytest.mark.parametrize(
    ("kind", "tp", "ep"), [("llama", 1, 1), ("deepseek_v3", 1, 1), ("qwen3_moe", 2, 2)]
)
def test_check_knows_what_a_rank_holds(kind, tp, ep, tmp_path, capsys):
    source = models.save(tmp_path / "float", kind, hidden_size=1024, vocab_size=4096)
    model = models.quantized(source, tmp_path / "out", "w8a8_dynamic")
    capsys.readouterr()
    assert main(f"check {model} --soc a2 --tp {tp} --ep {ep} --json".split()) == 0
    memory = json.loads(capsys.readouterr().out)["memory"]

    ranks = {"tensor_parallel_size": tp, "enable_expert_parallel": ep > 1}
    log, results = served.start(model, tmp_path, run=forking.run, enforce_eager=True, **ranks)
    assert results is not None, log[-12000:]

    def logged(pattern):
        return float(re.search(pattern, log)[1].replace(",", ""))

    weights = re.search(r"(?:model weights|Model loading) took (\d+\.(\d+)) G", log)
    cache = logged(r"Available KV cache memory: ([\d.]+) GiB") * 2**30
    tokens = logged(r"KV cache size: ([\d,]+) tokens")
    rounding = 0.5 * 10 ** -len(weights[2])  # One release logs only two decimals.
    gibibytes = float(weights[1])
    assert memory["weight_bytes"] / 2**30 == pytest.approx(
        gibibytes, abs=0.1 * gibibytes + rounding
    )
    assert memory["bytes_per_token"] == pytest.approx(cache / tokens, rel=0.02)
