"""A gradient is right, or backward raises. test_device.py runs these on the device too."""

from functools import partial
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import foothill
from foothill import torch_npu
from foothill.torch_npu import _device
from plain_attention import DEVICE, gaussian, ints

# The samples are made on the host, under no chip's rules.
with mock.patch.object(_device, "is_installed", False):
    soc = foothill.get_soc()
    foothill.set_soc(None)
    from samples import SAMPLES

    foothill.set_soc(soc)

DIFFERENTIABLE = {
    *("npu_rms_norm", "npu_swiglu", "npu_rotary_mul", "npu_fusion_attention", "npu_dtype_cast"),
    *(
        "npu_fast_gelu",
        "npu_moe_gating_top_k",
        "npu_moe_token_permute",
        "npu_moe_token_unpermute",
        "npu_format_cast",
    ),
}
OTHERS = [sample for sample in SAMPLES if sample[0] not in DIFFERENTIABLE]
MISSING = "the gradient of .* is not implemented"


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.itemsize > 1


def prepared(name, args, kwargs):
    """A function of the sample's floats, which returns its float results and what it changed."""
    foothill.set_soc(None)
    values, layout = tree_flatten((args, kwargs))
    is_length = name.endswith(("_attention", "_unpad"))
    values = [
        each.detach().to(DEVICE)
        if isinstance(each, torch.Tensor) and not (is_length and each.dim() == 1)
        else each
        for each in values
    ]
    op = getattr(torch_npu, name).default
    written = [i for i, each in enumerate(op._schema.arguments) if each.is_write]

    def call(*floats):
        copies = [each.clone() for each in floats]
        given = [copies.pop(0) if is_float(each) else each for each in values]
        args, kwargs = tree_unflatten(given, layout)
        results = tree_leaves(op(*args, **kwargs)) + [args[i] for i in written]
        return [each for each in results if is_float(each)]

    return call, list(filter(is_float, values))


@pytest.mark.parametrize(("name", "args", "kwargs"), OTHERS, ids=[each[0] for each in OTHERS])
def test_backward_through_any_other_operator_raises(name, args, kwargs):
    call, floats = prepared(name, args, kwargs)
    expected = call(*floats)
    for leaf in floats:
        leaf.requires_grad_()
        results = call(*floats)
        assert all(map(torch.equal, results, expected))
        for result in results:
            with pytest.raises(NotImplementedError, match=MISSING):
                (result.sum() + leaf.sum()).backward(retain_graph=True)
        leaf.requires_grad_(False)
    if floats and expected:
        torch.compiler.reset()
        compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
        results = compiled(*(each.requires_grad_() for each in floats))
        assert all(map(torch.equal, results, expected))
        with pytest.raises(NotImplementedError, match=MISSING):
            (results[0].sum() + floats[0].sum()).backward()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_change_to_a_view_is_not_taken_for_the_identity(is_compiled):
    def rotate(qk):
        torch_npu._npu_rotary_embedding(ints([0]), qk[:, :8], qk[:, 8:], 8, table, True)

    x, table = gaussian(1, 16, seed=0).requires_grad_(), gaussian(1, 8, seed=1)
    qk = x.clone()
    (torch.compile(rotate, fullgraph=True, backend="aot_eager") if is_compiled else rotate)(qk)
    with pytest.raises(NotImplementedError, match="the gradient of _npu_rotary_embedding"):
        qk.sum().backward()


def test_the_rotation_in_place_takes_leaves_and_has_no_gradient():
    q, k, cos, sin = (gaussian(1, 2, 1, 64, seed=i).requires_grad_(i < 2) for i in range(4))
    expected = torch_npu.npu_rotary_mul(q, cos, sin).detach()
    results = torch_npu.npu_apply_rotary_pos_emb(q, k, cos, sin)
    assert torch.equal(q, expected) and torch.equal(results[0], expected)
    with pytest.raises(RuntimeError, match="the gradient of npu_apply_rotary_pos_emb"):
        results[0].sum().backward()


def rms_norm(x, gamma):
    rstd = 1 / ((x * x).mean(list(range(-gamma.dim(), 0)), True) + 0.01).sqrt()
    return x * rstd * gamma, rstd


def gating(x, bias, norm_type, out_flag, renorm=0):
    chances = x.sigmoid() if norm_type else x.softmax(1)
    chosen = chances.gather(1, (chances + bias).topk(3).indices)
    chosen = chosen / (chosen.sum(1, True) + 0.1) if norm_type or renorm else chosen
    return 2.5 * chosen + 0 * bias.sum(), chances * out_flag


def unpermuted(rows, probs):
    index = INDEX.cpu().view(probs.shape)
    return sum((probs[:, j] * (index[:, j] >= 0))[:, None] * rows[index[:, j]] for j in range(2))


EXPERTS, INDEX = ints([[2, 0], [0, 3], [2, 1]]), ints([4, -1, 0, 4, 2, 5])
gate = partial(torch_npu.npu_moe_gating_top_k, k=3, routed_scaling_factor=2.5, eps=0.1)
# The operator, its definition, and the shapes of the operands.
CASES = {
    "norm": (partial(torch_npu.npu_rms_norm, epsilon=0.01), rms_norm, [(2, 3, 7), (7,)]),
    "wide norm": (partial(torch_npu.npu_rms_norm, epsilon=0.01), rms_norm, [(2, 3, 7), (3, 7)]),
    "swiglu": (
        partial(torch_npu.npu_swiglu, dim=0),
        lambda x: x[:3] / (1 + (-x[:3]).exp()) * x[3:],
        [(6, 5)],
    ),
    "gelu": (torch_npu.npu_fast_gelu, lambda x: x / (1 + (-1.702 * x).exp()), [(3, 5)]),
    "rotary": (
        torch_npu.npu_rotary_mul,
        lambda x, cos, sin: x * cos + torch.cat([-x[..., 2:], x[..., :2]], 2) * sin,
        [(2, 3, 4), (1, 3, 4), (1, 3, 4)],
    ),
    "casts": (
        lambda x: torch_npu.npu_format_cast.default(torch_npu.npu_dtype_cast(x, torch.float32), 29),
        lambda x: x,
        [(3, 5)],
    ),
    **{
        f"gating {kind} {flag}": (
            lambda x, bias, kind=kind, flag=flag: gate(x, bias=bias, norm_type=kind, out_flag=flag),
            partial(gating, norm_type=kind, out_flag=flag),
            [(5, 9), (9,)],
        )
        for kind in (0, 1)
        for flag in (False, True)
    },
    "renormalized gating": (
        lambda x, bias: gate(x, bias=bias, renorm=1),
        partial(gating, norm_type=0, out_flag=False, renorm=1),
        [(5, 9), (9,)],
    ),
    "interleaved rotary": (
        partial(torch_npu.npu_rotary_mul, rotary_mode="interleave"),
        lambda x, cos, sin: x * cos + x[..., [1, 0, 3, 2]] * x.new_tensor([-1, 1, -1, 1]) * sin,
        [(2, 2, 3, 4), (2, 1, 4), (2, 1, 3, 4)],
    ),
    "rotary by a matrix": (
        lambda x, cos, sin, matrix: torch_npu.npu_rotary_mul(x, cos, sin, rotate=matrix),
        lambda x, cos, sin, matrix: x * cos + x @ matrix * sin,
        [(2, 3, 4), (1, 3, 4), (1, 3, 4), (4, 4)],
    ),
    "permute": (
        lambda x: torch_npu.npu_moe_token_permute(x, EXPERTS, 5),
        lambda x: x[[0, 1, 2, 0, 2]],
        [(3, 4)],
    ),
    "reorder": (
        lambda x: torch_npu.npu_moe_token_permute(x, EXPERTS[:, 0]),
        lambda x: x[[1, 0, 2]],
        [(3, 4)],
    ),
    "unpermute": (
        lambda rows, probs: torch_npu.npu_moe_token_unpermute(rows, INDEX, probs),
        unpermuted,
        [(6, 4), (3, 2)],
    ),
    "unpermute without weights": (
        lambda rows: torch_npu.npu_moe_token_unpermute(rows, INDEX[2:]),
        lambda rows: rows[[0, 4, 2, 5]],
        [(6, 4)],
    ),
    "attention": (
        lambda q, k, v: torch_npu.npu_fusion_attention(q, k, v, 2, "BNSD")[0],
        lambda q, k, v: (q @ k.mT).softmax(3) @ v,
        [(2, 2, 3, 4), (2, 1, 5, 4), (2, 1, 5, 4)],
    ),
}


def loss_of(function):
    return lambda *operands: sum(
        each.sin().sum() for each in tree_leaves(function(*operands)) if is_float(each)
    )


def differentiated(loss, operands, how):
    leaves = [each.clone().requires_grad_() for each in operands]
    if how == "torch.func":
        return torch.func.grad(loss, tuple(range(len(leaves))))(*operands)
    if how == "compiled":
        torch.compiler.reset()
        loss = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    first = torch.autograd.grad(
        loss(*leaves), leaves, create_graph=how == "twice", materialize_grads=True
    )
    if how != "twice":
        return first
    return torch.autograd.grad(first[0].square().sum(), leaves, materialize_grads=True)


@pytest.mark.parametrize("how", ["eager", "compiled", "twice", "torch.func"])
@pytest.mark.parametrize("case", CASES)
def test_a_gradient_is_that_of_the_definition(case, how):
    operator, definition, shapes = CASES[case]
    operands = [gaussian(*shape, seed=i, dtype=torch.float32) for i, shape in enumerate(shapes)]
    if (case, how) == ("attention", "twice"):
        with pytest.raises(NotImplementedError, match=MISSING):
            differentiated(loss_of(operator), operands, how)
        return
    exact = [each.cpu().double() for each in operands]
    torch.testing.assert_close(
        [each.cpu().double() for each in differentiated(loss_of(operator), operands, how)],
        differentiated(loss_of(definition), exact, how if how == "twice" else "eager"),
        rtol=1e-4,
        atol=1e-4,
    )


@pytest.mark.parametrize("case", [name for name in CASES if "rotary" in name])
def test_the_rotation_has_a_forward_mode(case):
    *functions, shapes = CASES[case]
    operands, tangents = (
        tuple(gaussian(*x, seed=first + i, dtype=torch.float32) for i, x in enumerate(shapes))
        for first in (0, 9)
    )
    result, expected = (torch.func.jvp(each, operands, tangents)[1] for each in functions)
    torch.testing.assert_close(result, expected)
    with torch.autograd.forward_ad.dual_level():
        x = torch.autograd.forward_ad.make_dual(operands[0], tangents[0])
        results = [each(x, *operands[1:]) for each in functions]
        torch.testing.assert_close(*(torch.autograd.forward_ad.unpack_dual(y)[1] for y in results))


def test_a_tangent_is_not_dropped_either():
    x = gaussian(2, 4, seed=0)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        torch_npu.npu_rms_norm(torch.autograd.forward_ad.make_dual(x, x), x[0])


def test_a_copy_into_another_format_passes_the_gradient_to_its_source():
    old, new = (gaussian(2, 4, seed=i).requires_grad_() for i in range(2))
    target = torch_npu.npu_format_cast_(old.clone(), new)
    gradients = torch.autograd.grad(target.sum(), (old, new), materialize_grads=True)
    assert [each.unique().tolist() for each in gradients] == [[0], [1]]
    assert torch.equal(torch_npu.npu_format_cast_(old, new.detach()), new)


def test_a_cast_to_complex_numbers_keeps_its_history():
    x = gaussian(3, seed=0, dtype=torch.float32).requires_grad_()
    assert torch_npu.npu_dtype_cast(x, torch.complex64).requires_grad
