import copy
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers.pytorch_utils import Conv1D

import emulation
import foothill
from emulation import error_of, rough
from foothill import _core
from foothill.nn import QuantizedLinear, W8A8FeedForward, quantize_
from foothill.nn.models.selection import select_layers
from foothill.schemes.recipe import Recipe
from tiny_models import DUAL_LEVEL, SCHEMES, TOKENS, W4A16, W8A8, float_model, logits_of


def quantized_names(model):
    return {name for name, each in model.named_modules() if isinstance(each, QuantizedLinear)}


@pytest.mark.parametrize("scheme", SCHEMES)
@given(
    n=st.integers(1, 70),
    pairs=st.integers(1, 600),
    dtype=st.sampled_from([torch.float32, torch.float16, torch.bfloat16]),
    transposed=st.booleans(),
    group_size=st.sampled_from([32, 128]),
)
def test_a_layer_agrees_with_its_emulation(scheme, n, pairs, dtype, transposed, group_size):
    k = 2 * pairs - (scheme != DUAL_LEVEL and n % 2)
    weight, bias, x = (
        rough(n, k, dtype=dtype),
        rough(n, dtype=dtype),
        rough(2, 3, k, dtype=dtype, seed=1),
    )
    weight[n // 2, : k // 2] = 0
    layer = Conv1D(n, k) if transposed else torch.nn.Linear(k, n)
    layer.weight.data, layer.bias.data = weight.T.contiguous() if transposed else weight, bias
    model = quantize_(
        torch.nn.Sequential(layer), scheme, group_size=group_size if scheme == W4A16 else None
    )
    half = torch.float16 if dtype == torch.float16 else torch.bfloat16
    y, exact = model(x), emulation.linear(scheme, x.to(half), weight, bias, group_size)
    assert y.dtype == dtype
    if scheme == W8A8:
        # An activation on a rounding boundary may fall either way.
        assert error_of(y, exact) < 0.01
    else:
        emulation.assert_near(y.to(half), exact)


@pytest.mark.parametrize("soc", [None, "a2", "950"])
@pytest.mark.parametrize("bias", [False, True])
def test_the_fused_block_agrees_with_its_emulation(llama, bias, soc, capfd):
    model = float_model(llama)
    block, x = model.model.layers[0].mlp, rough(9, 128, dtype=torch.bfloat16)
    if bias:
        block.up_proj.bias = torch.nn.Parameter(rough(576, dtype=x.dtype))
    gate, up = (
        emulation.linear(W8A8, x, each.weight, each.bias)
        for each in (block.gate_proj, block.up_proj)
    )
    hidden = torch.mul(*emulation.int8_rows(gate * gate.sigmoid() * up))
    exact = (hidden @ emulation.fake_int8_weight(block.down_proj.weight, x.dtype).T).detach()

    fused = quantize_(model, W8A8).model.layers[0].mlp
    foothill.set_soc(soc)
    foothill.set_log(True)
    assert error_of(fused(x), exact) < 0.005
    assert capfd.readouterr().err.count("foothillDequantSwigluQuant(x=INT32[9, 1152]") == 1


def test_only_plain_swiglu_blocks_are_fused(llama):
    model = float_model(llama)
    model.model.layers[1].mlp.act_fn = torch.nn.GELU()
    quantize_(model, W8A8)
    assert [isinstance(each.mlp, W8A8FeedForward) for each in model.model.layers] == [True, False]


def test_skip(llama):
    names = quantized_names(
        quantize_(float_model(llama), W8A8, skip=["layers.0", "[qk]_proj", "mlp.up_proj"])
    )
    kept = "self_attn.v_proj", "self_attn.o_proj", "mlp.gate_proj", "mlp.down_proj"
    assert names == {f"model.layers.1.{name}" for name in kept}
    assert len(quantized_names(quantize_(float_model(llama), W8A8, skip="lm_head"))) == 14


@pytest.mark.parametrize(
    ("pattern", "skipped"),
    [
        ("re:.*[qk]_proj$", r"[qk]_proj"),
        ("re:model.layers.1.self", r"1\.self_attn"),
        (r"re:.*\.experts\..*", "experts"),
        ("model.layers.{1,7}.self_attn.{q, o}_proj", r"1\.self_attn\.[qo]"),
        ("layers.{0..1}.self_attn", "self_attn"),
        ("*o_proj*", "o_proj"),
        *((router, "^$") for router in ("mlp.gate", "*gate", "re:.*mlp.gate$", "*layernorm*")),
    ],
)
def test_skip_takes_other_tools_patterns(pattern, skipped, mixture):
    every, left = (
        select_layers(float_model(mixture), Recipe.of(W8A8, None, skip, None, False)).schemes
        for skip in ((), pattern)
    )
    assert left.keys() == {name for name in every if not re.search(skipped, name)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": W4A16, "skip": "re:q_proj"}, "or re: and a regular expression"),
        ({"scheme": W4A16, "skip": "re:("}, "no valid pattern"),
        ({"scheme": W4A16, "skip": "{0..999999999}"}, "the limit is 4096"),
        ({"scheme": "w8a8"}, "--calibration FILE, or take w8a8_dynamic"),
        ({"scheme": "w2"}, "scheme is 'w2'; it must be one of"),
        ({"scheme": W4A16, "skip": ["proj"]}, "skip has 'proj'; it must match"),
        ({"scheme": W4A16, "skip": ["*"]}, "no float linear layer"),
        ({"scheme": W4A16, "group_size": 48}, "multiple of 32"),
        ({"scheme": W8A8, "group_size": 64}, "only w4a16"),
        ({"scheme": W8A8}, r"layers\.1\.mlp\.down_proj\.weight holds nan for output 3, input 4"),
    ],
)
def test_a_refusal_leaves_the_model_as_it_was(llama, options, message):
    model = float_model(llama)
    model.model.layers[1].mlp.down_proj.weight.data[3, 4] = torch.nan
    with pytest.raises(ValueError, match=message):
        quantize_(model, **options)
    assert not quantized_names(model)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_quantized_model_behaves_as_a_module(llama, scheme):
    model = quantize_(float_model(llama), scheme)
    logits = logits_of(model)
    assert (
        model.generate(TOKENS, min_new_tokens=3, max_new_tokens=3)[0, 24] == logits[0, -1].argmax()
    )
    assert torch.equal(logits_of(copy.deepcopy(model)), logits)

    block, x = model.model.layers[0].mlp, rough(3, 128, dtype=torch.bfloat16)
    expected = block(x)
    assert torch.equal(pickle.loads(pickle.dumps(block)).half()(x), expected)
    assert block(x[:0]).shape == (0, 128)
    other = model.model.layers[1].mlp
    other.load_state_dict(block.state_dict())
    assert torch.equal(other(x), expected)
    with pytest.raises(ValueError, match=r"\[\.\.\., 128\]"):
        block(x.T)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_repeated_calls_follow_their_inputs_and_the_settings(llama, scheme, capfd):
    block = quantize_(float_model(llama), scheme).model.layers[0].mlp
    inputs = [rough(1, 2, 128, seed=seed) for seed in range(32)]
    foothill.set_check(True)  # Which plans every call anew.
    expected = [block(x) for x in inputs]
    foothill.set_check(False)
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(block, inputs), expected))
    foothill.set_isa("portable")
    foothill.set_log(True)
    block(inputs[0])
    assert "kernel=portable/" in capfd.readouterr().err


def test_row_counts_that_alternate_are_each_planned_once(llama, monkeypatch):
    layer = quantize_(float_model(llama), "w4a16").model.layers[0].mlp.up_proj
    inputs = [rough(rows, 128, seed=rows) for rows in (1, 5, 2, 16)]
    foothill.set_check(True)
    expected = [layer(x) for x in inputs]
    foothill.set_check(False)
    replay = mock.Mock(wraps=_core.Replay)
    monkeypatch.setattr(_core, "Replay", replay)
    for _ in range(3):
        assert all(map(torch.equal, map(layer, inputs), expected))
    assert replay.call_count == len(inputs)
