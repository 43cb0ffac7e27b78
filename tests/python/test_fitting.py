"""Whether a rank's weights fit a chip, and how much cache is left."""

import json

import pytest

from foothill.checkpoint import Checkpoint
from foothill.checkpoint.outline import Outline
from foothill.serving import memory
from tiny_models import W8A8, copy_of, edit_json, save_mixture


def llama_bytes(tp):
    """Two layers 128 wide and 576 inside, with 4 and 2 heads of 32, and a tied vocabulary of 96."""
    outputs = (128 + 2 * 576) // tp + 2 * max(64 // tp, 32)
    codes = outputs * 128 + 128 * (128 + 576) // tp
    scales_and_offsets, norms = 2 * 4 * (outputs + 2 * 128), 2 * 128 * 2
    return 2 * (codes + scales_and_offsets + norms) + 2 * 128 + 2 * 96 * 128 // tp


@pytest.mark.parametrize(("tp", "heads"), [(1, 2), (2, 1), (4, 1)])
def test_a_rank_s_share(quantized, report, tp, heads):
    found = report("check", quantized[W8A8], "--soc", "Ascend910B4", "--tp", tp)["memory"]
    usable, token = int(0.92 * (30198 << 20)), 2 * 2 * heads * 32 * 2
    assert found == {
        "usable_bytes": usable,
        "weight_bytes": llama_bytes(tp),
        "bytes_per_token": token,
        "cache_tokens": (usable - llama_bytes(tp)) // token,
    }


def test_weights_that_do_not_fit_get_the_fewest_ranks_that_can_run(quantized, cli, monkeypatch):
    def check(device_bytes, *options):
        monkeypatch.setattr(memory, "soc_memory", lambda: device_bytes)
        return cli("check", quantized[W8A8], "--soc", "a2", *options)[:2]

    # Three ranks would hold it, but cannot share four heads.
    status, text = check(llama_bytes(2))
    assert status == 1 and "use at least 4 ranks, as in --tp 4." in text
    status, text = check(llama_bytes(2), "--tp", 4)
    assert status == 0 and "tokens of cache" in text
    status, text = check(1000)
    assert status == 1 and "no --tp or --ep cures it" in text


def test_experts_spread_further_than_heads(tmp_path, report, monkeypatch):
    source, out = save_mixture(tmp_path / "float", num_experts=64), tmp_path / "out"
    report("quantize", source, out, "--scheme", W8A8)
    options = "check", out, "--soc", "a2", "--server", "vllm-ascend"
    on_four = report(*options, "--tp", 4, "--ep", 4)["memory"]["weight_bytes"]
    monkeypatch.setattr(memory, "soc_memory", lambda: on_four)

    (problem,) = report(*options, status=1)["problems"]
    assert problem["fix"] == "use at least 8 ranks, as in --tp 4 --ep 8"
    assert report(*options, "--tp", 4, "--ep", 8)["ok"]


@pytest.mark.parametrize(
    ("entries", "values"),
    [
        ({"kv_lora_rank": 512, "qk_rope_head_dim": 64}, 2 * 576),
        ({"kv_lora_rank": 512, "qk_rope_head_dim": 64, "index_head_dim": 128}, 2 * 704),
        ({"layer_types": ["linear_attention", "full_attention"]}, 2 * 32),
        ({"full_attention_interval": 2, "head_dim": 256}, 2 * 256),
        ({"num_attention_heads": None}, None),
    ],
    ids=json.dumps,
)
def test_the_cache_of_other_kinds_of_attention(quantized, tmp_path, entries, values):
    folder = copy_of(quantized[W8A8], tmp_path)
    edit_json(folder / "config.json", lambda config: config.update(entries))
    assert Outline(Checkpoint(folder)).cached_values(ranks=2) == values
