from itertools import accumulate

import numpy as np
import pytest
import torch

import foothill
from foothill import FoothillError, torch_npu
from foothill.torch_npu import npu_fused_infer_attention_score as infer
from foothill.torch_npu import npu_fusion_attention as fusion
from plain_attention import DEVICE, array, assert_near, attention, gaussian, ints, paged, tiled

HEADS, KEY_HEADS, WIDTH, SCALE = 6, 2, 16, 0.3
COUNTS = {"num_heads": HEADS, "num_key_value_heads": KEY_HEADS, "scale": SCALE}
TEMPLATE = torch.ones(2048, 2048, dtype=torch.int8).triu(1).to(DEVICE)
# More queries than one piece; fewer keys than queries; none of either.
QUERIES, KEYS = [300, 1, 7, 0, 2], [333, 40, 5, 3, 0]
RULES = {
    0: lambda d: lambda i, j: True,
    2: lambda d: lambda i, j: j <= i,
    3: lambda d: lambda i, j: j <= i + d,
    4: lambda d: lambda i, j: (i + d - 9 <= j) & (j <= i + d + 2),
}


def sequences(lengths, heads, seed, dtype=torch.float16, width=WIDTH):
    return [gaussian(n, heads, width, seed=seed + i, dtype=dtype) for i, n in enumerate(lengths)]


def operands(queries=QUERIES, keys=KEYS, dtype=torch.float16, value_width=WIDTH):
    return (
        sequences(queries, HEADS, 10, dtype),
        sequences(keys, KEY_HEADS, 20, dtype),
        sequences(keys, KEY_HEADS, 30, dtype, value_width),
    )


def expected_of(q, k, v, mode):
    each = [
        attention(*x, SCALE, RULES[mode](len(x[1]) - len(x[0]))) for x in zip(q, k, v, strict=True)
    ]
    return list(zip(*each, strict=True))


def totals(lengths):
    return list(accumulate(lengths))


@pytest.mark.parametrize("cache", [None, "BSH", "BNSD"])
@pytest.mark.parametrize("mode", RULES)
def test_packed_sequences(mode, cache):
    q, k, v = operands(dtype=torch.bfloat16, value_width=8)
    options = {"actual_seq_lengths_kv": totals(KEYS), "block_size": 128}
    keys, values = torch.cat(k), torch.cat(v)
    if cache:
        (keys, table), (values, _) = paged(k, 16), paged(v, 16)
        keys, values = (
            x.flatten(2) if cache == "BSH" else x.transpose(1, 2) for x in (keys, values)
        )
        options = {
            "actual_seq_lengths_kv": torch.tensor(KEYS),
            "block_size": 16,
            "block_table": table,
        }
    options |= {"sparse_mode": mode, "atten_mask": TEMPLATE if mode else None}
    options |= {"pre_tokens": 9, "next_tokens": 2, "softmax_lse_flag": True}
    padded = torch.cat([*q, q[2]])
    out, sums = infer(
        padded,
        keys,
        values,
        input_layout="TND",
        actual_seq_lengths=totals(QUERIES),
        **options,
        **COUNTS,
    )
    outs, peaks, weights = map(np.concatenate, expected_of(q, k, v, mode))
    assert_near(out[:-7], outs)
    assert not out[-7:].any()
    with np.errstate(divide="ignore"):
        assert_near(sums[:-7], (peaks + np.log(weights))[..., None])


def in_layout(x, layout):
    """From BSND."""
    x = {"BNSD": x.transpose(1, 2), "SBH": x.transpose(0, 1)}.get(layout, x)
    return x.flatten(2) if layout.endswith("H") else x


@pytest.mark.parametrize("layout", ["BSH", "BSND", "BNSD"])
def test_padded_batches(layout):
    q, k, v = operands([5, 9], [12, 4])
    batches = (torch.nn.utils.rnn.pad_sequence(x, True, 7) for x in (q, k, v))
    lengths = {"actual_seq_lengths": [5, 9], "actual_seq_lengths_kv": [12, 4]}
    given = [in_layout(x, layout) for x in batches]
    options = {"input_layout": layout, "sparse_mode": 3, "atten_mask": TEMPLATE.bool()[None]}
    out, sums = infer(*given, **options, **lengths, **COUNTS)
    outs = [torch.from_numpy(x) for x in expected_of(q, k, v, 3)[0]]
    assert_near(out, in_layout(torch.nn.utils.rnn.pad_sequence(outs, True), layout).numpy())
    assert sums.shape == (0,) and out.is_contiguous()

    workspace = torch_npu._npu_fused_infer_attention_score_get_max_workspace(*given, **COUNTS)
    targets = [torch.empty_like(out), torch.empty(1, device=DEVICE)]
    infer.out(*given, **options, **lengths, **COUNTS, workspace=workspace, out=targets)
    assert torch.equal(targets[0], out)


@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize("shape", [(270, 9), (2, 270, 9), (1, HEADS, 270, 9), (2, 1, 270, 9)])
def test_full_masks(shape, mode):
    q, k, v = map(torch.stack, operands([270] * 2, [9] * 2))
    mask = gaussian(*shape, seed=1) > 0.5
    options = {"atten_mask": mask.byte() * 3, "sparse_mode": mode}
    out, _ = infer(q, k, v, input_layout="BSND", pre_tokens=262, next_tokens=3, **options, **COUNTS)
    hidden = np.broadcast_to(array(mask[:, None] if len(shape) == 3 else mask), (2, HEADS, 270, 9))
    for b in range(2):

        def sees(i, j, b=b):
            return (hidden[b] == 0) & ((mode == 1) | (i - 262 <= j) & (j <= i + 3))

        assert_near(out[b], attention(q[b], k[b], v[b], SCALE, sees)[0])


def test_a_lone_query_has_no_mode_but_may_have_a_mask():
    q, k, v = map(torch.stack, operands([1] * 2, [9] * 2))
    out, _ = infer(q, k, v, input_layout="BSND", sparse_mode=2, atten_mask=TEMPLATE, **COUNTS)
    assert_near(out[1], attention(q[1], k[1], v[1], SCALE)[0])
    mask = gaussian(2, 9, seed=1) > 0
    out, _ = infer(q, k, v, input_layout="BSND", atten_mask=mask, next_tokens=0, **COUNTS)
    assert_near(out[1], attention(q[1], k[1], v[1], SCALE, lambda i, j: array(mask[1])[j] == 0)[0])


@pytest.mark.parametrize("order", ["", "TND"])
@pytest.mark.parametrize("mode", RULES)
def test_fusion_of_packed_sequences(mode, order):
    q, k, v = operands(dtype=torch.float32)
    lengths = {"actual_seq_qlen": (*totals(QUERIES), 0), "actual_seq_kvlen": [*totals(KEYS), 0]}
    options = {"atten_mask": TEMPLATE if mode else None, "sparse_mode": mode or 3, "scale": SCALE}
    options |= {"pre_tockens": 9, "next_tockens": 2, "softmax_layout": order}
    out, *statistics, unused, a, b, c = fusion(
        *map(torch.cat, (q, k, v)), HEADS, "TND", **lengths, **options
    )
    outs, *expected = expected_of(q, k, v, mode)
    assert_near(out, np.concatenate(outs))
    for given, parts in zip(statistics, expected, strict=True):
        memory = np.concatenate([(part if order else part.T).ravel() for part in parts])
        assert_near(given, memory.repeat(8).reshape(-1, HEADS, 8))
    assert (unused.numel(), a, b, c) == (0, 0, 0, 0)


@pytest.mark.parametrize("layout", ["BSH", "BSND", "BNSD", "SBH"])
def test_fusion_of_batches_has_a_gradient(layout):
    leaves = [torch.stack(x).requires_grad_() for x in operands([5] * 2, [5] * 2, torch.float32)]
    given = [in_layout(x, layout) for x in leaves]
    out, peak, *_ = fusion(*given, HEADS, layout, atten_mask=TEMPLATE, sparse_mode=2, scale=SCALE)
    q, k, v = (x.transpose(1, 2).repeat_interleave(HEADS // x.shape[2], 1).double() for x in leaves)
    scores = (q @ k.mT * SCALE).masked_fill(TEMPLATE[:5, :5].bool(), -torch.inf)
    expected = in_layout((scores.softmax(3) @ v).transpose(1, 2), layout)
    assert_near(out, array(expected))
    assert_near(peak, array(scores.amax(3, True)).repeat(8, 3))
    gradients = (torch.autograd.grad(y.sin().sum(), leaves) for y in (out, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("arrange", [lambda cache: cache, tiled])
def test_paged_decoding(arrange):
    lengths = [37, 1, 16]
    q, k, v = operands([1] * 3, lengths)
    (keys, table), (values, _) = paged(k, 16), paged(v, 16)
    query, out = torch.cat(q), torch.empty_like(torch.cat(q))
    given = query, arrange(keys), arrange(values), KEY_HEADS, HEADS, SCALE, table
    given += torch.tensor(lengths, dtype=torch.int32), out
    workspace = torch_npu._npu_paged_attention_get_workspace(*given)
    assert torch_npu._npu_paged_attention(*given, workspace=workspace) is None
    assert_near(out, np.concatenate(expected_of(q, k, v, 0)[0]))


@pytest.mark.parametrize("kind", ["none", "ones", "added", "tiled"])
def test_flash_prefill(kind):
    lengths = [20, 3]
    q, k, v = operands(lengths, lengths)
    packed, out = list(map(torch.cat, (q, k, v))), torch.empty_like(torch.cat(q))
    rest = torch.tensor(lengths, dtype=torch.int32), SCALE, HEADS, KEY_HEADS, out
    added = gaussian(32, 32, seed=1).masked_fill(TEMPLATE[:32, :32].bool(), -torch.inf)
    masks = {
        "ones": TEMPLATE[:32, :32].bfloat16(),
        "added": added,
        "tiled": tiled(added[None, :, None]),
    }
    if kind == "none":
        torch_npu._npu_flash_attention_unpad(*packed, *rest)
    else:
        torch_npu._npu_flash_attention(*packed, masks[kind], *rest)
    rule, bias = (
        RULES[0 if kind == "none" else 2](0),
        array(added) if kind in ("added", "tiled") else np.zeros((32, 32)),
    )
    parts = [
        attention(*x, SCALE, rule, bias[:n, :n])[0] for n, *x in zip(lengths, q, k, v, strict=True)
    ]
    assert_near(out, np.concatenate(parts))


def test_memory_is_linear_in_the_length():
    def largest_allocation(length):
        x = gaussian(length, 1, 8, seed=0)
        lengths = {"actual_seq_lengths": [length], "actual_seq_lengths_kv": [length]}
        options = {"input_layout": "TND", "sparse_mode": 3, "atten_mask": TEMPLATE}
        with torch_npu.profiler.profile(profile_memory=True) as profile:
            infer(x, x, x, softmax_lse_flag=True, **lengths, **options)
        return max(event.self_cpu_memory_usage for event in profile.events())

    assert 0 < largest_allocation(4096) < 4.5 * largest_allocation(1024)


def decode(**changes):
    q, k, _ = operands([1, 2], [20, 3])
    cache, table = paged(k, 16)
    options = {"actual_seq_lengths": [1, 3], "actual_seq_lengths_kv": [20, 3], "block_size": 16}
    options |= {"query": torch.cat(q), "key": cache.flatten(2), "value": cache.flatten(2)}
    options |= {"block_table": table, "sparse_mode": 3, "atten_mask": TEMPLATE}
    return infer(**{"input_layout": "TND", **COUNTS, **options, **changes})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actual_seq_lengths": [2, 1]}, "running totals"),
        ({"actual_seq_lengths": None}, "actual_seq_lengths is None"),
        ({"actual_seq_lengths_kv": [20, 23]}, r"block_table\[1, 1\] is -7"),
        ({"actual_seq_lengths_kv": [200, 3]}, "from 0 to 48"),
        ({"actual_seq_lengths_kv": None}, "when block_table is given"),
        ({"block_size": 128}, "block_size is 128"),
        ({"block_table": ints([[0, 1], [2, 0]], torch.int64)}, "block_table has dtype"),
        ({"atten_mask": TEMPLATE[:20, :20]}, "2048, 2048"),
        ({"atten_mask": 1 - TEMPLATE}, "corner"),
        ({"atten_mask": None}, "given in sparse_mode 3"),
        ({"atten_mask": TEMPLATE.half()}, "atten_mask has dtype"),
        ({"num_heads": 3}, "have 3 heads"),
        ({"num_key_value_heads": 4}, "divide the query's 6"),
        ({"query": gaussian(3, HEADS, WIDTH, seed=0, dtype=torch.float32)}, "query has dtype"),
        ({"sparse_mode": 6}, "not implemented"),
        ({"input_layout": "BNSD_BSND"}, "not implemented"),
        ({"pse_shift": TEMPLATE}, "pse_shift is given; that is not implemented"),
        ({"key_antiquant_mode": 1}, "key_antiquant_mode is given"),
        ({"actual_shared_prefix_len": [1]}, "actual_shared_prefix_len is given"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(FoothillError, match=message):
        decode(**changes)


@pytest.mark.parametrize("option", [{"keep_prob": 0.9}, {"pse": TEMPLATE}, {"prefix": [1]}])
def test_fusion_refuses_what_it_leaves_out(option):
    with pytest.raises(NotImplementedError, match=next(iter(option))):
        fusion(*map(torch.stack, operands([2], [2])), HEADS, "BSND", **option)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: infer(*[gaussian(1, 2, 520, seed=0)] * 3), "at most 512"),
        (lambda: fusion(*[gaussian(1, 2, 776, seed=0)] * 3, 1, "BSH"), "at most 768"),
        (lambda: infer(*[gaussian(1, 2, 520, seed=0)] * 3, num_heads=260), "at most 256"),
        (
            lambda: infer(
                *[gaussian(1, 16, 8, seed=0)] * 3,
                block_table=ints([[0]]),
                block_size=16,
                actual_seq_lengths_kv=[16],
            ),
            "multiple of 128",
        ),
    ],
)
def test_rules_of_a2(call, message):
    foothill.set_soc("950")
    call()
    foothill.set_soc("a2")
    with pytest.raises(FoothillError, match=f"{message}.* on Ascend910B1"):
        call()
