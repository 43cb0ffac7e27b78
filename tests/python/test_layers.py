"""Quantized layers as parts of torch: tracers, hooks, and changes after a first call."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import foothill
from emulation import error_of, rough
from foothill import FoothillError
from foothill.nn import W8A8FeedForward, quantize_
from tiny_models import DUAL_LEVEL, SCHEMES, TOKENS, W4A16, W8A8, float_model, logits_of

# Planned once and replayed; and planned for each call.
ROWS = 1, 20
SCALES = {DUAL_LEVEL: "level0", W4A16: "scale", W8A8: "scale"}
CODES = {DUAL_LEVEL: "tiles", W4A16: "tiles", W8A8: "codes"}


def linear(scheme, n=48, k=64, seed=0, bias=True):
    layer = torch.nn.Linear(k, n, bias=bias, dtype=torch.bfloat16)
    layer.weight.data = rough(n, k, dtype=torch.bfloat16, seed=seed)
    if bias:
        layer.bias.data = rough(n, dtype=torch.bfloat16, seed=seed)
    return layer if scheme is None else quantize_(torch.nn.Sequential(layer), scheme)[0]


def block_of(gate=1, up=2, down=3):
    return W8A8FeedForward(
        linear(W8A8, seed=gate), linear(W8A8, seed=up), linear(W8A8, 64, 48, down)
    )


def outputs(module):
    return torch.cat([module(rough(rows, 64, dtype=torch.bfloat16, seed=9)) for rows in ROWS])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_model_compiles_as_one_graph(llama, scheme):
    model = quantize_(float_model(llama), scheme)
    torch.compiler.reset()
    model.config.use_cache = False  # Older torch cannot trace the making of a cache.
    model.set_attn_implementation("eager")  # Traced by older torch, the default rounds otherwise.
    assert torch.equal(
        logits_of(torch.compile(model, fullgraph=True, backend="eager")), logits_of(model)
    )
    assert model(TOKENS).logits.requires_grad


@pytest.mark.parametrize("scheme", [*SCHEMES, "block"])
def test_tracers_see_one_operator(scheme):
    module = block_of() if scheme == "block" else linear(scheme)
    x, other = rough(2, 3, 64), rough(2, 3, 64, seed=1)
    graph = make_fx(module)(x)
    (node,) = (node for node in graph.graph.nodes if node.op == "call_function")
    assert node.target.namespace == "foothill" and torch.equal(graph(other), module(other))
    assert torch.equal(torch.export.export(module, (x,)).module()(other), module(other))

    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    assert torch.equal(outputs(compiled), outputs(module))
    layer = module.up_proj if scheme == "block" else module
    layer.bias.add_(1)
    assert torch.equal(outputs(compiled), outputs(module))


def test_the_operator_passes_opcheck():
    arguments = rough(3, 64), linear(W4A16).operands(), W4A16, 48, 32, torch.bfloat16
    results = torch.library.opcheck(torch.ops.foothill.quantized_linear.default, arguments)
    assert set(results.values()) == {"SUCCESS"}


EDITS = {
    "in place": lambda layer, name, value: getattr(layer, name).copy_(value),
    "through data": lambda layer, name, value: getattr(layer, name).data.copy_(value),
    "through NumPy": lambda layer, name, value: layer.packed()[name].__setitem__(
        ..., foothill.nn.layers._arrays.to_array(value)
    ),
    "new data": lambda layer, name, value: setattr(getattr(layer, name), "data", value.clone()),
    "new tensor": lambda layer, name, value: setattr(layer, name, value.clone()),
    "new parameter": lambda layer, name, value: setattr(
        layer, name, torch.nn.Parameter(value.clone(), requires_grad=False)
    ),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_an_edit_takes_effect(scheme, edit):
    layer, other = linear(scheme), linear(scheme, seed=5)
    for name, value in other.named_buffers():
        before = outputs(layer)
        EDITS[edit](layer, name, value)
        after = outputs(layer)
        assert not torch.equal(after[:1], before[:1]) and not torch.equal(after[1:], before[1:])
    assert torch.equal(after, outputs(other))
    torch.testing.assert_close(layer.state_dict(), other.state_dict(), rtol=0, atol=0)
    layer.load_state_dict(linear(scheme).state_dict())
    assert torch.equal(outputs(layer), outputs(linear(scheme)))


@pytest.mark.parametrize("scheme", [*SCHEMES, "w4a8_dynamic"])
def test_a_layer_obeys_no_chip_and_later_calls_do(scheme):
    expected = outputs(linear(scheme))
    foothill.set_soc("a2")
    layer = linear(scheme)
    layer.load_state_dict(layer.state_dict())
    assert torch.equal(outputs(layer), expected)
    with pytest.raises(FoothillError, match="does not have this operator"):
        foothill.dual_level_quantize(foothill.cast(np.ones((1, 64), np.float32), "bfloat16"))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_tensor_of_another_shape_is_refused(scheme):
    for name in (CODES[scheme], SCALES[scheme], "bias"):
        layer = linear(scheme)
        outputs(layer)
        getattr(layer, name).data = getattr(layer, name).flatten()[:2]
        with pytest.raises(FoothillError):
            outputs(layer)


@pytest.mark.parametrize("edit", ["in place", "new data", "child", "state_dict"])
@pytest.mark.parametrize("part", ["gate", "up", "down"])
def test_a_block_follows_its_layers(part, edit):
    block, expected, name = block_of(), block_of(**{part: 7}), f"{part}_proj"
    assert not torch.equal(outputs(block), outputs(expected))
    layer, other = getattr(block, name), copy.deepcopy(getattr(expected, name))
    if edit == "child":
        setattr(block, name, other)
    elif edit == "state_dict":
        layer.load_state_dict(other.state_dict())
    else:
        for buffer, value in other.named_buffers():
            EDITS[edit](layer, buffer, value)
    assert torch.equal(outputs(block), outputs(expected))


@pytest.mark.parametrize("scheme", [None, W4A16])
def test_a_block_calls_a_layer_that_it_cannot_fuse(scheme):
    block = block_of()
    outputs(block)
    block.up_proj = linear(scheme, seed=7)
    gate, up, down = block.children()
    assert torch.equal(
        outputs(block), outputs(lambda x: down(torch.nn.functional.silu(gate(x)) * up(x)))
    )


def test_hooks_fire_inside_a_block():
    block, seen = block_of(), []
    fused = outputs(block)
    for layer in block.children():
        for register in (layer.register_forward_hook, layer.register_forward_pre_hook):
            seen.clear()
            with register(lambda module, *_: seen.append(module)):
                assert error_of(outputs(block), fused) < 0.02
            assert seen == [layer] * len(ROWS)
    seen.clear()
    with torch.nn.modules.module.register_module_forward_hook(lambda each, *_: seen.append(each)):
        block(rough(1, 64))
    assert seen == [*block.children(), block]
    with block.down_proj.register_forward_hook(lambda module, inputs, y: y * 0):
        assert not outputs(block).any()
    assert torch.equal(outputs(block), fused)


@pytest.mark.parametrize("way", ["as made", "copy", "pickle", "state_dict"])
def test_a_block_multiplies_its_halves_in_one_call(way, capfd):
    block = block_of()
    if way == "state_dict":
        block.load_state_dict(block_of(4, 5, 6).state_dict())
    elif way != "as made":
        block = copy.deepcopy(block) if way == "copy" else pickle.loads(pickle.dumps(block))
    foothill.set_log(True)
    block(rough(1, 64))
    assert capfd.readouterr().err.count("aclnnQuantMatmul") == 2


@pytest.mark.parametrize("way", ["called", "compiled", "exported"])
@pytest.mark.parametrize("scheme", [W4A16, "w4a8_dynamic", "block"])
def test_backward_raises_and_forward_does_not(scheme, way):
    module = block_of() if scheme == "block" else linear(scheme, n=64)
    for rows in ROWS:
        x = rough(rows, 64)
        expected, run = module(x), module  # A plan is ready now.
        if way == "compiled":
            torch.compiler.reset()
            run = torch.compile(module, fullgraph=True, backend="aot_eager")
        elif way == "exported":
            run = torch.export.export(module, (x,)).module()
        y = run(x.requires_grad_())
        assert torch.equal(y, expected) and not expected.requires_grad
        with pytest.raises(NotImplementedError, match="gradient of a quantized layer"):
            (y + x).sum().backward()
        with torch.no_grad():
            assert not run(x).requires_grad


@pytest.mark.parametrize("name", ["bias", "scale"])
def test_a_buffer_that_is_trained_gets_no_false_gradient(name):
    layer, x = linear(W8A8), rough(1, 64)
    layer(x)
    setattr(layer, name, torch.nn.Parameter(getattr(layer, name)))
    with pytest.raises(NotImplementedError, match="gradient of a quantized layer"):
        layer(x).sum().backward()


def test_forward_mode_gets_no_false_gradient():
    layer, x = linear(W8A8, n=64), rough(1, 64)
    layer(x)
    with pytest.raises(RuntimeError):
        torch.func.jvp(lambda x: layer(x) + x, (x,), (x,))
    with forward_ad.dual_level(), pytest.raises(RuntimeError):
        layer(forward_ad.make_dual(x, x))
