from itertools import accumulate, chain

import numpy as np
import pytest
import torch

import foothill
from foothill import FoothillError, torch_npu
from foothill.torch_npu import npu_fused_infer_attention_score as infer
from foothill.torch_npu import npu_fusion_attention as fusion
from foothill.torch_npu.ops.attention._chip_rules import RULES as CHIP_RULES
from plain_attention import DEVICE, array, assert_near, attention, gaussian, ints, paged, tiled

HEADS, KEY_HEADS, WIDTH, SCALE = 6, 2, 16, 0.3
COUNTS = {"num_heads": HEADS, "num_key_value_heads": KEY_HEADS, "scale": SCALE}
TEMPLATE = torch.ones(2048, 2048, dtype=torch.uint8).triu(1).to(DEVICE)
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
    foothill.set_soc(None)  # A2 refuses padded queries.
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
    options |= {"sparse_mode": mode, "atten_mask": TEMPLATE.to(torch.int8) if mode else None}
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
    assert sums.tolist() == [0] and out.is_contiguous()

    workspace = torch_npu._npu_fused_infer_attention_score_get_max_workspace(*given, **COUNTS)
    targets = [torch.empty_like(out), torch.empty(1, device=DEVICE)]
    infer.out(*given, **options, **lengths, **COUNTS, workspace=workspace, out=targets)
    assert torch.equal(targets[0], out)
    named = {"attention_out": torch.empty_like(out), "softmax_lse": targets[1]}
    infer.out(*given, **options, **lengths, **COUNTS, **named)
    assert torch.equal(named["attention_out"], out)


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


def arranged(x, layout):
    """From BSND, or TND."""
    if layout == "BSH":
        return x.flatten(2)
    return torch.einsum(f"{'TND' if 'T' in layout else 'BSND'}->{layout}", x)


@pytest.mark.parametrize(
    "layout",
    "NTD TND_NTD NTD_TND BNSD_BSND BSH_BNSD BSND_BNSD BSH_NBSD BSND_NBSD BNSD_NBSD".split(),  # noqa: SIM905
)
def test_a_layout_of_two_parts_converts(layout):
    q, k, v = operands([5] * 2, [7] * 2, value_width=8)
    join = torch.cat if "T" in layout else torch.stack
    lengths = (
        {"actual_seq_lengths": [5, 10], "actual_seq_lengths_kv": [7, 14]} if "T" in layout else {}
    )
    given = [arranged(join(x), layout.split("_")[0]) for x in (q, k, v)]
    out, _ = infer(*given, input_layout=layout, **lengths, **COUNTS)
    expected = join([torch.from_numpy(x) for x in expected_of(q, k, v, 0)[0]])
    assert_near(out, arranged(expected, layout.split("_")[-1]).numpy())
    assert out.is_contiguous()


def test_rotary_parts_add_to_the_scores():
    """Latent attention's prefill, and then its decoding, where a lone query obeys the mode."""
    q, k = sequences([4, 1], HEADS, 10, width=192), sequences([6, 9], KEY_HEADS, 20, width=192)
    v, (whole_q, whole_k) = sequences([6, 9], KEY_HEADS, 30, width=128), map(torch.cat, (q, k))
    options = {"query_rope": whole_q[..., 128:], "key_rope": whole_k[..., 128:]}
    options |= {"actual_seq_lengths": [4, 5], "actual_seq_lengths_kv": [6, 15], **COUNTS}
    out, _ = infer(
        whole_q[..., :128], whole_k[..., :128], torch.cat(v), input_layout="TND", **options
    )
    assert_near(out, np.concatenate(expected_of(q, k, v, 0)[0]))

    q = [x / 8 for x in sequences([1] * 3, HEADS, 10, width=576)]
    k = sequences([20, 0, 3], 1, 20, width=576)
    (cache, table), whole_q = paged(k, 16), torch.stack(q).transpose(1, 2)
    latent, key_rope = cache.transpose(1, 2).split([512, 64], 3)
    options = {"query_rope": whole_q[..., 512:], "key_rope": key_rope, "block_table": table}
    options |= {
        "actual_seq_lengths_kv": [20, 0, 3],
        "block_size": 16,
        **COUNTS,
        "num_key_value_heads": 1,
    }
    options |= {"sparse_mode": 4, "atten_mask": TEMPLATE, "pre_tokens": 9, "next_tokens": 2}
    out, _ = infer(whole_q[..., :512], latent, latent, input_layout="BNSD_NBSD", **options)
    expected = np.stack(expected_of(q, k, [x[..., :512] for x in k], 4)[0])
    assert_near(out, expected.transpose(2, 0, 1, 3))


# A mode, its tables' axes, and the cache's form. b and p are a block and a row in it.
@pytest.mark.parametrize(
    ("mode", "axes", "form"),
    [
        *((0, axes, "BNSD") for axes in ("1", "N1D", "ND", "1N1D")),
        *((1, "BS", "BNSD"), (1, "1BS", "paged"), (2, "N", "paged"), (3, "BNS", "paged")),
        *((4, "bp", "paged"), (5, "bNp", "paged"), (0, "N1D", "tiled")),
        *((0, "1", "stacked"), (0, "ND", "stacked"), (1, "BS", "stacked")),
    ],
)
def test_an_int8_cache(mode, axes, form):
    lengths, width = [20, 7], 64
    q = sequences([1, 1], HEADS, 10, width=width)
    sizes = {"1": 1, "B": 2, "S": 20, "N": KEY_HEADS, "D": width, "b": 5, "p": 16}
    dtype = torch.float16 if mode in (0, 2) else torch.float32
    options, given, meant = {"actual_seq_lengths_kv": lengths, **COUNTS}, [], []
    for seed, name in enumerate(("key", "value")):
        codes = [
            (x * 30).round().clamp(-128, 127)
            for x in sequences(lengths, KEY_HEADS, 5 * seed, width=width)
        ]
        cache, table = paged(codes, 16)
        scale, offset = (
            gaussian(*map(sizes.get, axes), seed=seed + i, dtype=dtype) for i in (40, 50)
        )
        scale, offset = scale / 50, offset * (form != "tiled")
        meant.append([])
        for b, rows in enumerate(codes):
            s, n, d = np.indices(rows.shape)
            places = {"1": 0, "B": b, "S": s, "N": n, "D": d, "p": s % 16}
            place = tuple((places | {"b": table.cpu().numpy()[b, s // 16]})[axis] for axis in axes)
            meant[-1].append(
                torch.from_numpy((array(rows) + array(offset)[place]) * array(scale)[place])
            )
        options |= {f"{name}_antiquant_scale": scale, f"{name}_antiquant_mode": mode}
        options |= {f"{name}_antiquant_offset": None if form == "tiled" else offset}
        cache = cache.nan_to_num().char()
        if form in ("paged", "tiled"):
            options |= {"block_table": table, "block_size": 16}
            given.append(
                tiled(cache, 32).unflatten(1, (KEY_HEADS, -1))
                if form == "tiled"
                else cache.flatten(2)
            )
        else:
            given.append(torch.nn.utils.rnn.pad_sequence(codes, True).char().transpose(1, 2))
    if form == "stacked":
        for part in "scale", "offset", "mode":
            pair = [options.pop(f"{name}_antiquant_{part}") for name in ("key", "value")]
            options[f"antiquant_{part}"] = (
                mode if part == "mode" else (torch.cat if axes == "1" else torch.stack)(pair)
            )
    query = torch.stack(q).transpose(1, 2)
    out, _ = infer(query, *given, input_layout="BNSD", **options)
    assert_near(out.transpose(1, 2), np.stack(expected_of(q, *meant, 0)[0]))
    with pytest.raises(FoothillError, match="keyAntiquantScaleOptional is null; it must be"):
        infer(
            query,
            *given,
            input_layout="BNSD",
            **{k: v for k, v in options.items() if "anti" not in k},
        )


@pytest.mark.parametrize("soc", [None, "a2", "950"])
def test_a_sink_is_a_key_without_a_value(soc):
    foothill.set_soc(soc)
    (q,), (k,), (v,) = operands([20], [30], torch.bfloat16)
    sinks = gaussian(HEADS, seed=1, dtype=torch.bfloat16) + 3
    out, _ = torch_npu.npu_fused_infer_attention_score_v2(
        *(q, k, v),
        **{"actual_seq_qlen": [20], "actual_seq_kvlen": [30], "input_layout": "TND"},
        **{"num_query_heads": HEADS, "num_key_value_heads": KEY_HEADS, "softmax_scale": SCALE},
        learnable_sink=sinks,
    )
    plain, peak, total = attention(q, k, v, SCALE)
    assert_near(out, plain * (total / (total + np.exp(array(sinks) - peak)))[..., None])


def test_a_shift_is_added_to_the_scores():
    q, k, v = map(torch.stack, operands([5], [9]))
    shift = gaussian(1, 1, 6, 12, seed=1)
    out, _ = infer(q, k, v, input_layout="BSND", pse_shift=shift.expand(1, HEADS, 6, 12), **COUNTS)
    assert_near(out[0], attention(q[0], k[0], v[0], SCALE, added=array(shift[0, 0, :5, :9]))[0])


@pytest.mark.parametrize("layout", ["BSH", "BNSD", "TND"])
def test_an_empty_batch_gives_an_empty_result(layout):
    q, k = (gaussian(0, *[3] * (layout != "TND"), n, WIDTH, seed=0) for n in (HEADS, KEY_HEADS))
    q, k = arranged(q, layout), arranged(k, layout)
    assert infer(q, k, k, input_layout=layout, **COUNTS)[0].shape == q.shape
    assert fusion(q, k, k, HEADS, layout)[0].shape == q.shape


@pytest.mark.parametrize("length", [0, 5])
def test_a_lone_query_has_no_length(length):
    given = [torch.stack(x).transpose(1, 2) for x in operands([1], [9])]
    out, _ = infer(*given, input_layout="BNSD", actual_seq_lengths=[length], **COUNTS)
    assert out.any() and torch.equal(out, infer(*given, input_layout="BNSD", **COUNTS)[0])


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


@pytest.mark.parametrize("order", ["", "TND"])
@pytest.mark.parametrize("mode", RULES)
def test_all_results_of_packed_sequences_have_gradients(mode, order):
    leaves = [torch.cat(x).requires_grad_() for x in operands(dtype=torch.float32, value_width=8)]
    lengths = {"actual_seq_qlen": totals(QUERIES), "actual_seq_kvlen": totals(KEYS)}
    options = {"atten_mask": TEMPLATE if mode else None, "sparse_mode": mode, "scale": SCALE}
    options |= {"pre_tockens": 9, "next_tockens": 2, "softmax_layout": order}
    out, peak, total = fusion(*leaves, HEADS, "TND", **lengths, **options)[:3]
    loss = out.sin().sum() + peak.clamp(min=-99).sin().mean(2).sum() + total.log1p().mean(2).sum()

    exact, expected = [x.detach().cpu().double().requires_grad_() for x in leaves], 0
    for q, k, v in zip(
        *(x.split(n) for x, n in zip(exact, (QUERIES, KEYS, KEYS), strict=True)), strict=True
    ):
        sees = RULES[mode](len(k) - len(q))(*np.indices((len(q), len(k))))
        sees = torch.tensor(np.broadcast_to(sees, (len(q), len(k))))
        if not sees.any():
            continue
        q, k, v = (x.transpose(0, 1).repeat_interleave(HEADS // x.shape[1], 0) for x in (q, k, v))
        scores = (q @ k.mT * SCALE).masked_fill(~sees, -torch.inf)[:, sees.any(1)]
        peak = scores.amax(2, True)
        expected += (scores.softmax(2) @ v).sin().sum() + peak.sin().sum()
        expected += (scores - peak).exp().sum(2).log1p().sum()
    gradients = [x.cpu().double() for x in torch.autograd.grad(loss, leaves)]
    torch.testing.assert_close(
        gradients, torch.autograd.grad(expected, exact), rtol=1e-4, atol=1e-4
    )


def test_dropout_keeps_a_share_and_backward_drops_the_same():
    q, k = (gaussian(2, 2, n, 32, seed=n, dtype=torch.float32).requires_grad_() for n in (300, 32))
    v = torch.eye(32, device=DEVICE).repeat(2, 2, 1, 1).requires_grad_()  # Shows the weights.

    def dropped(seed):
        torch.manual_seed(seed)
        return fusion(q, k, v, 2, "BNSD", scale=SCALE, keep_prob=0.75)[0]

    out = dropped(0)
    assert torch.equal(out, dropped(0)) and not torch.equal(out, dropped(1))
    kept = out != 0
    assert abs(kept.float().mean() - 0.75) < 0.01 and not torch.equal(kept[0], kept[1])
    expected = ((q @ k.mT * SCALE).softmax(3) * kept / 0.75) @ v
    torch.testing.assert_close(out, expected)
    gradients = (torch.autograd.grad(y.sin().sum(), (q, k, v)) for y in (out, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("width", [16, 24, 64])
@pytest.mark.parametrize("arrange", [lambda cache: cache, tiled])
def test_paged_decoding(arrange, width):
    lengths = [37, 1, 16]
    q = sequences([1] * 3, HEADS, 10, width=width)
    k, v = (sequences(lengths, KEY_HEADS, seed, width=width) for seed in (20, 30))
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


@pytest.mark.parametrize("form", ["TND", "SBH", "dropout"])
def test_memory_is_linear_in_the_length(form):
    def peak_bytes(length):
        x = gaussian(length, 1, 8, seed=0).requires_grad_()
        causal = {"sparse_mode": 3, "atten_mask": TEMPLATE, "input_layout": "TND"}
        with torch_npu.profiler.profile(profile_memory=True) as profile:
            if form == "TND":
                lengths = {"actual_seq_qlen": [length], "actual_seq_kvlen": [length]}
                fusion(x, x, x, 1, **lengths, **causal)[0].sum().backward()
            else:
                keep = 0.5 if form == "dropout" else 1
                fusion(x, x, x, 1, "SBH", keep_prob=keep)[0].sum().backward()
        events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
        return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))

    assert 0 < peak_bytes(4096) < 5 * peak_bytes(1024)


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
        ({"actual_seq_lengths": None}, "actualSeqLengthsOptional is null"),
        ({"actual_seq_lengths_kv": [20, 23]}, r"blockTableOptional\[1, 1\] is -7"),
        ({"actual_seq_lengths_kv": [200, 3]}, "from 0 to 48"),
        ({"actual_seq_lengths_kv": None}, "when blockTableOptional is given"),
        ({"block_size": 128}, "blockSize is 128"),
        ({"block_table": ints([[0, 1], [2, 0]], torch.int64)}, "blockTableOptional has dtype"),
        ({"atten_mask": TEMPLATE[:20, :20]}, "2048, 2048"),
        ({"atten_mask": 1 - TEMPLATE}, r"holds 1 at \[0, 0\]"),
        ({"atten_mask": None}, "given in sparseMode 3"),
        ({"atten_mask": TEMPLATE.half()}, "attenMaskOptional has dtype"),
        ({"num_heads": 3}, "have 3 heads"),
        ({"num_key_value_heads": 4}, "divide the query's 6"),
        ({"query": gaussian(3, HEADS, WIDTH, seed=0, dtype=torch.float32)}, "query has dtype"),
        ({"sparse_mode": 6}, "not implemented"),
        ({"input_layout": "NSD"}, "not implemented"),
        ({"pse_shift": TEMPLATE}, "pseShiftOptional is given in TND; that is not implemented"),
        ({"key_antiquant_mode": 1}, "keyAntiquantMode is 1; it must be 0 unless"),
        ({"antiquant_scale": TEMPLATE}, "antiquantScaleOptional was given.* unless key is INT8"),
        ({"query": TEMPLATE[:3, None].to(torch.int8)}, "a quantized query is not implemented"),
        ({"quant_scale2": TEMPLATE}, "quantScale2Optional is given; that is not implemented"),
        ({"query_rope": TEMPLATE}, "both or neither"),
        ({"actual_shared_prefix_len": [1]}, "actualSharedPrefixLenOptional is given"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(FoothillError, match=message):
        decode(**changes)


@pytest.mark.parametrize(
    "option", [{"seed": 1, "keep_prob": 0.9}, {"pse": TEMPLATE}, {"prefix": [1]}]
)
def test_fusion_refuses_what_it_leaves_out(option):
    with pytest.raises(NotImplementedError, match=next(iter(option))):
        fusion(*map(torch.stack, operands([2], [2])), HEADS, "BSND", **option)


def ones(*shape, dtype=torch.float16):
    return torch.ones(shape, dtype=dtype, device=DEVICE)


def test_training_attention_ignores_no_mask_and_no_option():
    x, window = ones(1, 40, 8), TEMPLATE.bool() | torch.ones_like(TEMPLATE).bool().tril(-5)
    for options, message in [
        ({"atten_mask": window, "sparse_mode": 3}, r"atten_mask\[5, 0\] is True"),
        ({"atten_mask": ones(1, 1, 1, 40, dtype=torch.bool)}, "expand the query"),
        ({"inner_precise": 9}, "inner_precise is 9"),
    ]:
        with pytest.raises(FoothillError, match=message):
            fusion(x, x, x, 1, "BSH", **options)


# A call that breaks each rule, in the table's order.
VIOLATIONS = [
    lambda: fusion(*[ones(1, 2, 776)] * 3, 1, "BSH"),
    lambda: fusion(*[ones(1, 2, 257)] * 3, 257, "BSH"),
    lambda: fusion(ones(1, 2, 8), ones(1, 2, 8), ones(1, 2, 16), 1, "BSH"),
    lambda: fusion(*[ones(1, 2, 8)] * 3, 1, "BSH", atten_mask=ones(2, 2, dtype=torch.int8)),
    lambda: torch_npu._npu_reshape_and_cache(
        *[ones(1, 1, 16)] * 2, ones(1, 2, 1, 16), ones(1, 2, 1, 16), ones(1, dtype=torch.int64)
    ),
]


@pytest.mark.parametrize(
    ("rule", "call"), list(zip(chain(*CHIP_RULES.values()), VIOLATIONS, strict=True))
)
def test_every_rule_refuses_on_its_chips_and_without_a_profile(rule, call):
    for soc in None, *rule.chips.split(", "):
        foothill.set_soc(soc)
        with foothill.without_chip_rules():
            call()
        message = f"{rule.argument} is .* {rule.requirement} on {'Ascend' if soc else 'every chip'}"
        with pytest.raises(FoothillError, match=message):
            call()
