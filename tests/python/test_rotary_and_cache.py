import numpy as np
import pytest
import torch

import foothill
from foothill import FoothillError, torch_npu
from plain_attention import DEVICE, array, assert_near, gaussian, ints, tiled

MODES = ["half", "interleave"]


def rotated(x, turns, mode):
    """Each pair as a complex number, times `turns`. Values beyond the pairs stay."""
    result, pairs = array(x).copy(), turns.shape[-1]
    halves = slice(pairs), slice(pairs, 2 * pairs)
    a, b = halves if mode == "half" else (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2))
    product = (result[..., a] + 1j * result[..., b]) * turns
    result[..., a], result[..., b] = product.real, product.imag
    return result


def tables(*shape, mode):
    """The cosines and sines of each value, and the turn of each pair."""
    cos, sin = gaussian(*shape, seed=1), gaussian(*shape, seed=2)
    wide = (
        torch.cat([x, x], -1) if mode == "half" else x.repeat_interleave(2, -1) for x in (cos, sin)
    )
    return *wide, array(cos) + 1j * array(sin)


@pytest.mark.parametrize("mode", MODES)
def test_rotary_mul(mode):
    x, (cos, sin, turns) = (
        gaussian(2, 3, 5, 12, seed=0).transpose(1, 2),
        tables(1, 5, 1, 6, mode=mode),
    )
    assert_near(torch_npu.npu_rotary_mul(x, cos.float(), sin, mode), rotated(x, turns, mode))
    matrix = x.new_tensor(rotated(torch.eye(12), np.full(6, 1j), mode))
    assert_near(torch_npu.npu_rotary_mul(x, cos, sin, rotate=matrix), rotated(x, turns, mode))


@pytest.mark.parametrize(
    ("mode", "own", "partner"),
    [
        ("quarter", [0, 1, 2, 3, 4, 5, 6, 7], [2, 3, 0, 1, 6, 7, 4, 5]),
        ("interleave-half", [0, 2, 4, 6, 1, 3, 5, 7], [1, 3, 5, 7, 0, 2, 4, 6]),
    ],
)
def test_the_950_s_modes_and_their_gradients(mode, own, partner):
    foothill.set_soc("950")
    leaves = [gaussian(n, 3, 8, seed=n, dtype=torch.float32).requires_grad_() for n in (2, 1, 1)]
    x, cos, sin = leaves
    signs = x.new_tensor([-1 if a < b else 1 for a, b in zip(own, partner, strict=True)])
    results = (
        torch_npu.npu_rotary_mul(*leaves, mode),
        x[..., own] * cos + x[..., partner] * signs * sin,
    )
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), leaves) for y in results))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("layout", "pairs"), [("BSND", 6), ("TND", 6), ("BNSD", 4), ("SBND", 6)])
def test_apply_rotary_works_in_place(layout, pairs, mode):
    foothill.set_soc("950")

    def shape(heads, width):
        return [{"B": 2, "S": 5, "T": 5, "N": heads, "D": width}[axis] for axis in layout]

    q, k = gaussian(*shape(3, 12), seed=3), gaussian(*shape(2, 12), seed=4)
    cos, sin, turns = tables(*shape(1, pairs), mode=mode)
    expected = [rotated(x, turns, mode) for x in (q, k)]
    results = torch_npu.npu_apply_rotary_pos_emb(q, k, cos, sin, layout, mode)
    assert results[0] is q and results[1] is k
    assert_near(q, expected[0]), assert_near(k, expected[1])


POSITIONS = np.array([[3, 0, 9, 9], [1, 2, 3, 4], [8, 7, 6, 5], [0, 5, 0, 5]])


@pytest.mark.parametrize("mode", [*MODES, "interleaved"])
@pytest.mark.parametrize(
    ("sections", "cache_mode", "rows"),
    [
        ([0, 0, 0], "default", [0] * 16),
        ([4, 5, 7], "default", [0] * 4 + [1] * 5 + [2] * 7),
        ([4, 4, 0, 8], "default", [0] * 4 + [1] * 4 + [3] * 8),
        ([8, 4, 4], "interleave", [0, 1, 2] * 4 + [0] * 4),
    ],
)
def test_mrope(sections, cache_mode, rows, mode):
    cache, qkv = gaussian(10, 32, seed=0), gaussian(4, 4 * 64, seed=1)
    q, k = qkv[:, :128], qkv[:, 128:192]
    positions = ints(POSITIONS[: len(sections)] if any(sections) else POSITIONS[0])
    options = {"mrope_section": sections, "rotary_mode": mode, "cache_mode": cache_mode}
    results = torch_npu.npu_mrope(positions, q, k, cache, 64, **options)
    turns = (array(cache[:, :16]) + 1j * array(cache[:, 16:]))[POSITIONS[rows].T, np.arange(16)]
    for result, x in zip(results, (q, k), strict=True):
        assert_near(result, rotated(x.unflatten(1, (-1, 64)), turns[:, None], mode).reshape(4, -1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("mode", MODES)
def test_the_atb_form_works_in_place(mode, dtype):
    cache, q, k = (
        gaussian(10, 8, seed=0, dtype=dtype),
        gaussian(4, 3, 8, seed=1),
        gaussian(4, 8, seed=2),
    )
    turns = (array(cache[:, :4]) + 1j * array(cache[:, 4:]))[POSITIONS[0]]
    expected = rotated(q, turns[:, None], mode), rotated(k, turns, mode)
    torch_npu._npu_rotary_embedding(ints(POSITIONS[0]), q, k, 8, cache, mode == "half")
    assert_near(q, expected[0]), assert_near(k, expected[1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8])
@pytest.mark.parametrize("form", ["Norm", None, "PA_NZ", "atb plain", "atb tiled"])
def test_cache_writes(form, dtype):
    slots = [13, -1, 0, 7, 13, 11]
    new = (gaussian(2, 6, 2, 48, seed=0) * 20).to(dtype)
    expected = (gaussian(2, 3, 5, 2, 48, seed=1) * 20).to(dtype)

    def arranged(both):
        is_tiled = form in ("PA_NZ", "atb tiled")
        return torch.stack([tiled(x, 32 // dtype.itemsize) if is_tiled else x for x in both])

    caches = arranged(expected)
    if form and form.startswith("atb"):
        torch_npu._npu_reshape_and_cache(*new, *caches, ints(slots))
    else:
        torch_npu.npu_scatter_pa_kv_cache(*new, *caches, ints(slots, torch.int64), cache_mode=form)
    for token, slot in enumerate(slots):
        if slot >= 0:
            expected[:, slot // 5, slot % 5] = new[:, token]
    assert torch.equal(caches, arranged(expected))


def test_a_write_too_large_for_the_processor_s_cache():
    tokens, shape = 8200, (65, 128, 7, 160)
    key, slots = gaussian(tokens, *shape[2:], seed=0), ints(range(8319, 8319 - tokens, -1))
    caches = [key.new_zeros(shape) for _ in range(2)]
    slots[-1] = slots[0]
    torch_npu._npu_reshape_and_cache(key, -key, *caches, slots)
    expected = key.new_zeros(8320, *shape[2:]).index_copy(0, slots[1:].long(), key[1:]).view(shape)
    assert torch.equal(caches[0], expected) and torch.equal(caches[1], -expected)


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int16, torch.int32, torch.uint16, torch.uint32]
)
def test_the_cache_takes_other_integers(dtype):
    new, caches = (
        ints(np.arange(200, 208).reshape(2, 1, 1, 4), dtype),
        ints(np.zeros((2, 2, 3, 1, 4)), dtype),
    )
    torch_npu.npu_scatter_pa_kv_cache(*new, *caches, ints([4]), cache_mode="Norm")
    assert (
        caches[:, 1, 1].tolist() == new[:, 0].tolist() and array(caches).sum() == array(new).sum()
    )


def test_writes_and_reads_that_bypass_the_processor_s_cache():
    rows = torch.arange(2 * 4096 * 520, dtype=torch.int32, device=DEVICE).view(2, 4096, 1, 520)
    caches, back = (torch.zeros_like(rows) for _ in range(2))
    pages, blocks = caches.view(2, 32, 128, 1, 520), np.arange(32)[::-1].copy()
    slots = (128 * blocks[:, None] + np.arange(128)).flatten()
    torch_npu.npu_scatter_pa_kv_cache(*rows, *pages, ints(slots), cache_mode="Norm")
    torch_npu.npu_gather_pa_kv_cache(*pages, ints(blocks[None]), ints([4096]), *back)
    assert torch.equal(caches[:, ints(slots)], rows) and torch.equal(back, rows)


X, ROWS, CACHE = (
    gaussian(1, 2, 1, 32, seed=0),
    gaussian(2, 32, seed=1),
    gaussian(3, 4, 1, 32, seed=2),
)


def write(slots, **options):
    torch_npu.npu_scatter_pa_kv_cache(X[0], X[0], CACHE, CACHE, ints(slots), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: write([0, 12], cache_mode="Norm"),
            r"slotMapping\[1\] is 12; it must be below 12",
        ),
        (lambda: write([0, 1]), 'cacheMode "Norm"'),
        (lambda: write([0], cache_mode="Norm"), "slotMapping has shape"),
        (lambda: write([0, 1], seq_lens=ints([2])), "seq_lens is given"),
        (lambda: torch_npu.npu_mrope(ints([0, 2]), ROWS, ROWS, ROWS, 32), r"positions\[1\] is 2"),
        (lambda: torch_npu.npu_mrope(ints([-1, 0]), ROWS, ROWS, ROWS, 32), r"positions\[0\] is -1"),
        (lambda: torch_npu.npu_mrope(ints([0, 1]), ROWS, ROWS, ROWS.float(), 32), "cosSinCache"),
        (lambda: torch_npu.npu_mrope(ints([[0, 1]] * 3), ROWS, ROWS, ROWS, 32), "sum to 16"),
        (lambda: torch_npu.npu_rotary_mul(X, X[..., :16], X), "cos has shape"),
        (lambda: torch_npu.npu_rotary_mul(X, X, X, "quarter"), "the 950's profile"),
        (lambda: torch_npu.npu_apply_rotary_pos_emb(X, X, X, X), "Ascend910B1.* 64 or 128"),
        (lambda: torch_npu.npu_mrope(ints([0, 1]), ROWS, ROWS, ROWS[:, :16], 16), "multiple of 32"),
    ],
)
def test_a_refusal_changes_nothing(call, message):
    foothill.set_soc("a2")
    before = X.clone(), CACHE.clone()
    with pytest.raises(FoothillError, match=message):
        call()
    assert torch.equal(X, before[0]) and torch.equal(CACHE, before[1])


def rotate(width=64, cos_width=None, **options):
    operands = (gaussian(1, 1, 1, n, seed=0) for n in (width, width, *[cos_width or width] * 2))
    return torch_npu.npu_apply_rotary_pos_emb(*operands, **options)


def mrope(head_size, width):
    x, table = (gaussian(1, n, seed=0) for n in (head_size, width))
    return torch_npu.npu_mrope(ints([0]), x, x, table, head_size)


@pytest.mark.parametrize(
    ("chips", "call", "argument"),
    [
        ("a2 a3", lambda: torch_npu.npu_rotary_mul(*[gaussian(1, 1, 896, seed=0)] * 3), "x"),
        ("a2 a3", lambda: torch_npu.npu_rotary_mul(X, X, X, "interleave-half"), "mode"),
        ("a2 a3", lambda: rotate(layout="BNSD"), "layout"),
        ("a2 a3", lambda: rotate(rotary_mode="interleave"), "rotaryMode"),
        ("a2 a3", lambda: rotate(32), "queryRef"),
        ("a2 a3", lambda: rotate(cos_width=32), "cos"),
        ("950", lambda: rotate(1026), "queryRef"),
        ("a2 a3", lambda: mrope(48, 32), "headSize"),
        ("a2 a3", lambda: mrope(32, 16), "cosSinCache"),
    ],
)
def test_a_rule_refuses_only_on_its_chips(chips, call, argument):
    with foothill.without_chip_rules():
        call()
    for soc in (None, "950") if chips != "950" else ():
        foothill.set_soc(soc)
        call()
    for soc in chips.split():
        foothill.set_soc(soc)
        with pytest.raises(FoothillError, match=f"{argument} is .*Ascend.* it must"):
            call()
