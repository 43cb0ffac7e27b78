"""Latent and sparse attention, and the operators that move their caches."""

from itertools import accumulate

import numpy as np
import pytest
import torch

import foothill
from foothill import FoothillError, torch_npu
from plain_attention import DEVICE, array, assert_near, attention, gaussian, ints, paged, tiled

HEADS, SCALE = 4, 0.05
# More queries than one piece; fewer keys than queries; none of either.
QUERIES, KEYS = [260, 1, 7, 0, 2], [270, 40, 5, 3, 0]


def sequences(lengths, *shape, seed):
    return [gaussian(n, *shape, seed=seed + i) for i, n in enumerate(lengths)]


def angles(*shape, dtype=torch.float16):
    """Cosines and sines, each twice over, and the turn of each pair."""
    cos, sin = (gaussian(*shape, 32, seed=i, dtype=dtype) for i in (1, 2))
    return torch.cat([cos, cos], -1), torch.cat([sin, sin], -1), array(cos) + 1j * array(sin)


def rotated(x, turns):
    product = (x[..., ::2] + 1j * x[..., 1::2]) * turns
    return np.concatenate([product.real, product.imag], -1)


def normed(x, gamma, epsilon):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * array(gamma)


@pytest.mark.parametrize("tokens", [1, 5])
def test_interleave_rope(tokens):
    x, (cos, sin, turns) = gaussian(2, 3, 5, 192, seed=0)[..., 128:], angles(2, 1, tokens)
    assert_near(torch_npu.npu_interleave_rope(x, cos, sin), rotated(array(x), turns))


@pytest.mark.parametrize("mode", ["Norm", "PA", "PA_BNSD", "PA_NZ"])
def test_the_norm_and_the_rotation_go_to_their_slots(mode):
    kv, gamma = gaussian(2, 1, 3, 576, seed=0), gaussian(512, seed=3)
    (cos, sin, turns), rows = angles(2, 1, 3), [[5, -1, 0], [15, 2, -1]]
    slots = [row if row < 0 else 16 * i + row for i in range(2) for row in rows[i]]
    shape, index = ((2, 1, 16), rows) if mode == "Norm" else ((2, 16, 1), slots)
    caches = [kv.new_full((*shape, width), 9) for width in (64, 512)]
    options = {"epsilon": 0.1, "cache_mode": mode, "is_output_kv": mode != "Norm"}
    results = torch_npu.npu_kv_rmsnorm_rope_cache(
        kv, gamma, cos, sin, ints(index, torch.int64), *caches, **options
    )
    parts = rotated(array(kv)[..., 512:], turns), normed(array(kv)[..., :512], gamma, 0.1)
    for cache, returned, result, part in zip(caches, results, results[2:], parts, strict=False):
        expected = np.full((32, part.shape[3]), 9.0)
        for slot, row in zip(slots, part.reshape(6, -1), strict=True):
            if slot >= 0:
                expected[slot] = row
        if mode == "PA_NZ":
            expected = tiled(torch.from_numpy(expected).view(2, 16, 1, -1)).numpy()
        assert_near(cache, expected.reshape(cache.shape))
        assert returned.data_ptr() == cache.data_ptr()
        assert_near(result, np.empty(0) if mode == "Norm" else part)


@pytest.mark.parametrize("first", [(0, 1, 2), (1, 0, 2)])
@pytest.mark.parametrize("second", [(0, 1, 2), (0, 2, 1)])
def test_transpose_batchmatmul(first, second):
    x, w = gaussian(3, 5, 32, seed=0), gaussian(3, 32, 16, seed=1)
    y = torch_npu.npu_transpose_batchmatmul(
        x.permute(first), w.permute(second), perm_x1=first, perm_x2=second, perm_y=(1, 0, 2)
    )
    assert_near(y, np.einsum("bmk,bkn->mbn", array(x), array(w)))
    assert y.is_contiguous()


def prolog_operands(is_int8=False):
    """The arguments, and the values that each matrix stands for."""
    shapes = {"x": (5, 64), "dq": (64, 32), "uq_qr": (32, HEADS * 192), "dkv_kr": (64, 576)}
    given, values = {"weight_quant_mode": 2 * is_int8}, []
    for seed, (name, shape) in enumerate(shapes.items()):
        x, scale = gaussian(*shape, seed=seed, dtype=torch.bfloat16) / 4, torch.ones(1)
        if is_int8:
            scale = x.float().abs().amax(int(name == "x"), True) / 127
            given["dequant_scale_x" if name == "x" else f"dequant_scale_w_{name}"] = scale
            x = (x / scale).round().to(torch.int8)
        given["token_x" if name == "x" else f"weight_{name}"] = x
        values.append(array(x) * array(scale))
    shapes = {"weight_uk": (HEADS, 128, 512), "rmsnorm_gamma_cq": (32,)}
    shapes |= {"rmsnorm_gamma_ckv": (512,), "kv_cache": (2, 16, 1, 512), "kr_cache": (2, 16, 1, 64)}
    given |= {name: gaussian(*shape, seed=9).bfloat16() for name, shape in shapes.items()}
    given["rope_cos"], given["rope_sin"], turns = angles(5, dtype=torch.bfloat16)
    return given | {"cache_index": ints([3, 30, -1, 0, 16], torch.int64)}, values, turns


@pytest.mark.parametrize("is_int8", [False, True])
def test_the_prolog(is_int8):
    given, (x, down, up, down_kv), turns = prolog_operands(is_int8)
    latents, ropes = (array(given[name]).reshape(32, -1) for name in ("kv_cache", "kr_cache"))
    query, rope, no_scale, low, scale = torch_npu.npu_mla_prolog_v3(
        **given, rmsnorm_epsilon_cq=0.5, rmsnorm_epsilon_ckv=0.1, query_norm_flag=True
    )
    assert no_scale is None and (scale is not None) == is_int8
    expected_low, kv = normed(x @ down, given["rmsnorm_gamma_cq"], 0.5), x @ down_kv
    q = (expected_low @ up).reshape(5, HEADS, 192)
    latents[[3, 30, 0, 16]] = normed(kv[:, :512], given["rmsnorm_gamma_ckv"], 0.1)[[0, 1, 3, 4]]
    ropes[[3, 30, 0, 16]] = rotated(kv[:, 512:], turns)[[0, 1, 3, 4]]
    for result, expected in (
        (query, np.einsum("tnk,nkl->tnl", q[..., :128], array(given["weight_uk"]))),
        (rope, rotated(q[..., 128:], turns[:, None])),
        (low * scale if is_int8 else low, expected_low),
        (given["kv_cache"].view(32, -1), latents),
        (given["kr_cache"].view(32, -1), ropes),
    ):
        # Up to four roundings to bfloat16 and one to int8, each at most 2^-8 of the largest.
        np.testing.assert_allclose(array(result), expected, atol=5 / 256 * abs(expected).max())


def test_the_second_version_decodes_with_as_many_heads_as_deepseek():
    keys, ropes = sequences(KEYS[1:], 1, 512, seed=0), sequences(KEYS[1:], 1, 64, seed=10)
    (cache, table), (rope_cache, _) = paged(keys, 16), paged(ropes, 16)
    q, cache = gaussian(4, 128, 1, 576, seed=20), cache.transpose(1, 2)
    options = {"query_rope": q[..., 512:], "key_rope": rope_cache.transpose(1, 2)}
    options |= {"num_query_heads": 128, "num_key_value_heads": 1, "softmax_scale": SCALE}
    options |= {"input_layout": "BNSD_NBSD", "block_table": table, "block_size": 16}
    options |= {"actual_seq_kvlen": KEYS[1:], "return_softmax_lse": True}
    operands, score = (q[..., :512], cache, cache), torch_npu.npu_fused_infer_attention_score_v2
    out, sums = score(*operands, **options)
    for i, (k, rope) in enumerate(zip(keys, ropes, strict=True)):
        expected, peak, total = attention(q[i].transpose(0, 1), torch.cat([k, rope], 2), k, SCALE)
        assert_near(out[:, i, 0], expected[0])
        with np.errstate(divide="ignore"):
            assert_near(sums[i, :, 0, 0], (peak + np.log(total))[0])
    space = torch_npu._npu_fused_infer_attention_score_v2_get_max_workspace(*operands, **options)
    targets = [torch.empty_like(out), torch.empty_like(sums)]
    score.out(*operands, **options, workspace=space, out=targets)
    assert torch.equal(targets[0], out) and torch.equal(targets[1], sums)


def test_the_second_version_s_names_for_an_int8_cache():
    q = gaussian(1, 1, 1, 16, seed=0)
    k, v = ((gaussian(1, 9, 1, 16, seed=i) * 9).to(torch.int8) for i in (1, 2))
    names = [f"dequant_{part}_{x}" for x in ("key", "value") for part in ("scale", "offset")]
    tables = [gaussian(1, 9, seed=i, dtype=torch.float32) for i in range(4)]
    options = dict(zip(names, tables, strict=True), key_quant_mode=1, value_quant_mode=1)
    out, _ = torch_npu.npu_fused_infer_attention_score_v2(q, k, v, input_layout="BSND", **options)
    of_k, to_k, of_v, to_v = (x.view(9, 1, 1) for x in tables)
    assert_near(out[0], attention(q[0], (k[0] + to_k) * of_k, (v[0] + to_v) * of_v, 1)[0])


def test_merged_parts_are_attention_over_all_keys():
    q, k, v = (gaussian(n, 1, 8, seed=n) for n in (6, 20, 20))
    with np.errstate(divide="ignore"):
        # The first query sees no key at all, and the second none of the later parts.
        whole, *parts = (
            (out[:, 0], (peak + np.log(total))[:, 0])
            for a, b in [(0, 20), (0, 7), (7, 8), (8, 20)]
            for out, peak, total in [attention(q, k[a:b], v[a:b], 9, lambda i, j: j + a < 4 * i)]  # noqa: B023
        )
    outs, sums = ([ints(x, torch.float32) for x in each] for each in zip(*parts, strict=True))
    for result, expected in zip(torch_npu.npu_attention_update(sums, outs, 1), whole, strict=True):
        assert_near(result, expected)
    assert torch_npu.npu_attention_update(tuple(sums), tuple(outs), 0)[1].numel() == 0


@pytest.mark.parametrize("form", ["plain", "tiled", "totals", "atb"])
def test_gathering_the_cache(form):
    k, v = sequences([40, 3, 35], 2, 16, seed=0), sequences([40, 3, 35], 2, 32, seed=5)
    (keys, table), (values, _) = paged(k, 16), paged(v, 16)
    caches = (tiled(keys), tiled(values)) if form == "tiled" else (keys, values)
    targets, offsets = [keys.new_full((31, 2, x), 7) for x in (16, 32)], ints([17, 99, 32])
    table[2, 2] = len(keys)
    if form == "atb":
        named = dict(zip(("key", "value"), targets, strict=True), seq_starts=offsets)
        torch_npu.atb.npu_paged_cache_load(*caches, table, ints([24, 0, 3]), **named)
    else:
        lengths = ints([0, 24, 24, 27] if form == "totals" else [24, 0, 3])
        options = {"seq_offset": offsets, "is_seq_lens_cumsum": form == "totals"}
        torch_npu.npu_gather_pa_kv_cache(*caches, table, lengths, *targets, **options)
    for target, rows in zip(targets, (k, v), strict=True):
        assert torch.equal(target[:24], rows[0][16:])
        assert not target[24:27].any() and (target[27:] == 7).all()


def test_a_tiled_cache_may_have_five_axes():
    k, slots = (gaussian(3, 2, 64, seed=0) * 9).to(torch.int8), ints([17, -1, 2])
    plain, tiles = k.new_zeros(2, 2, 16, 2, 64), k.new_zeros(2, 2, 2, 2, 16, 32)
    plain[:, 1, 1], plain[:, 0, 2] = torch.stack([k[0], -k[0]]), torch.stack([k[2], -k[2]])
    torch_npu.npu_scatter_pa_kv_cache(k, -k, *tiles, slots)
    for cache, expected in zip(tiles, plain, strict=True):
        assert torch.equal(cache.flatten(1, 2), tiled(expected, 32))


def arranged(layout, is_paged, by_query, by_key):
    """The tensors, the two lengths, the table, and what splits a result into sequences."""

    def joined(rows):
        return torch.cat(rows) if layout == "TND" else torch.nn.utils.rnn.pad_sequence(rows, True)

    def lengths(plain, is_packed):
        return ints(list(accumulate(plain)) if is_packed else plain)

    def split(x):
        padded = (each[:n] for each, n in zip(x, QUERIES, strict=True))
        return x.split(QUERIES) if layout == "TND" else padded

    keys = [paged(x, 16)[0] if is_paged else joined(x) for x in by_key]
    both = lengths(QUERIES, layout == "TND"), lengths(KEYS, layout == "TND" and not is_paged)
    table = paged(by_key[0], 16)[1] if is_paged else None
    return [*map(joined, by_query), *keys], both, table, split


FORMS = pytest.mark.parametrize(
    ("layout", "is_paged", "mode"),
    [("TND", True, 3), ("TND", False, 0), ("BSND", True, 0), ("BSND", False, 3)],
)


@FORMS
def test_the_indexer(layout, is_paged, mode):
    # Small integers give exact scores, with many ties.
    q, w, k = (
        [x.round() for x in sequences(lengths, *shape, seed=len(shape) + shape[0])]
        for lengths, shape in ((QUERIES, (HEADS, 128)), (QUERIES, (HEADS,)), (KEYS, (1, 128)))
    )
    (query, weights, key), lengths, table, split = arranged(layout, is_paged, [q, w], [k])
    options = {"actual_seq_lengths_query": lengths[0], "actual_seq_lengths_key": lengths[1]}
    options |= {"layout_query": layout, "layout_key": "PA_BSND" if is_paged else layout}
    options |= {"block_table": table, "sparse_count": 9, "sparse_mode": mode, "return_value": True}
    results = torch_npu.npu_lightning_indexer(query, key, weights, **options)
    for b, (indices, values) in enumerate(zip(*map(split, results), strict=True)):
        products = np.einsum("ind,jd->inj", array(q[b]), array(k[b])[:, 0])
        for i, row in enumerate((array(w[b])[..., None] * products.clip(0)).sum(1)):
            seen = range(KEYS[b] - (QUERIES[b] - 1 - i if mode else 0))
            best = sorted(seen, key=(-row).__getitem__)[:9]
            assert indices[i, 0].tolist() == best + [-1] * (9 - len(best))
            assert values[i, 0].tolist() == [*row[best]] + [-np.inf] * (9 - len(best))


@FORMS
def test_attention_over_the_chosen_keys(layout, is_paged, mode):
    q, k = sequences(QUERIES, HEADS, 576, seed=0), sequences(KEYS, 1, 576, seed=10)
    v, random = sequences(KEYS, 1, 512, seed=20), np.random.default_rng(0)
    chosen = [random.integers(-3, n + 3, (m, 1, 9)) for m, n in zip(QUERIES, KEYS, strict=True)]
    tensors, lengths, table, split = arranged(layout, is_paged, [q, [*map(ints, chosen)]], [k, v])
    query, indices, key, value = tensors
    options = {"actual_seq_lengths_query": lengths[0], "actual_seq_lengths_kv": lengths[1]}
    options |= {"layout_query": layout, "layout_kv": "PA_BSND" if is_paged else layout}
    options |= {"query_rope": query[..., 512:], "key_rope": key[..., 512:], "block_table": table}
    options |= {"sparse_mode": mode, "attention_mode": 2, "return_softmax_lse": True}
    out, *statistics = torch_npu.npu_sparse_flash_attention(
        query[..., :512], key[..., :512], value, indices, SCALE, **options
    )
    results = map(split, (out, *(x.squeeze(-3) for x in statistics)))
    for b, parts in enumerate(zip(*results, strict=True)):

        def sees(i, j, b=b):
            is_past = j <= i + KEYS[b] - QUERIES[b]
            return (chosen[b] == j[..., None]).any(2) & (is_past | (mode == 0))

        for part, expected in zip(parts, attention(q[b], k[b], v[b], SCALE, sees), strict=True):
            assert_near(part, expected)


@pytest.mark.parametrize("heads", [3, 70])
@pytest.mark.parametrize("threads", [1, 3])
def test_sparse_attention_on_a_long_context(heads, threads):
    """One query and a row of padding, so that the threads share its keys."""
    foothill.set_num_threads(threads)
    length, count = 2100, 1300
    q, w, k = (
        gaussian(*shape, seed=1).round()
        for shape in ((2, heads, 128), (2, heads), (length, 1, 128))
    )
    cache, table = paged([k], 48)
    options = {"layout_query": "TND", "block_table": table, "actual_seq_lengths_query": ints([1])}
    chosen, _ = torch_npu.npu_lightning_indexer(
        *(q, cache, w.float()),
        **options | {"layout_key": "PA_BSND", "actual_seq_lengths_key": ints([length])},
        sparse_count=count,
    )
    scores = array(w[0]) @ (array(q[0]) @ array(k[:, 0]).T).clip(0)
    best = np.argsort(-scores, kind="stable")[:count]
    assert chosen[:, 0].tolist() == [best.tolist(), [-1] * count]

    q, latents = gaussian(2, heads, 512, seed=2) / 8, gaussian(length, 1, 512, seed=3)
    options |= {"layout_kv": "PA_BSND", "actual_seq_lengths_kv": ints([length])}
    out, _, _ = torch_npu.npu_sparse_flash_attention(
        q, *[paged([latents], 48)[0]] * 2, chosen, SCALE, attention_mode=2, **options
    )
    seen = latents[best.tolist()]
    assert_near(out[:1], attention(q[:1], seen, seen, SCALE)[0])
    assert not out[1].any()


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16])
def test_scatter_nd_update(dtype):
    whole, updates = (gaussian(*x, seed=0).mul(9).to(dtype) for x in ((4, 2, 3, 5), (2, 2, 5)))
    expected, view = whole.clone(), whole[:, 1]
    expected[3, 1, 2], expected[0, 1, 1] = updates[1, 0], updates[1, 1]
    indices = ints([[[3, 2], [-1, 0]], [[3, 2], [0, 1]]])
    assert torch_npu.npu_scatter_nd_update_(view, indices, updates) is view
    assert torch.equal(whole, expected)


def test_fast_gelu():
    x = gaussian(7, 9, seed=0) * 5
    assert_near(torch_npu.npu_fast_gelu(x), array(x) / (1 + np.exp(-1.702 * array(x))))


def zeros(*shape, dtype=torch.float16):
    return torch.zeros(shape, dtype=dtype, device=DEVICE)


def valid_calls():
    cos, pages = zeros(1, 1, 1, 64), zeros(2, 16, 1, 64)
    rows, latents = zeros(3, 1, 64), zeros(1, 2, 1, 512)
    return {
        "npu_interleave_rope": {"x": cos, "cos": cos, "sin": cos},
        "npu_kv_rmsnorm_rope_cache": {"kv": zeros(1, 1, 1, 576) + 1, "gamma": zeros(512) + 1}
        | {"cos": cos + 1, "sin": cos, "index": ints([[0]], torch.int64)}
        | {"k_cache": zeros(1, 1, 4, 64), "ckv_cache": zeros(1, 1, 4, 512)},
        "npu_transpose_batchmatmul": {"input": zeros(2, 3, 16), "weight": zeros(2, 16, 16)},
        "npu_mla_prolog_v3": prolog_operands()[0],
        "npu_fused_infer_attention_score_v2": dict.fromkeys(("query", "key", "value"), rows),
        "npu_attention_update": {"lse": [zeros(3).float()], "local_out": [rows[:, 0]]}
        | {"update_type": 0},
        "npu_gather_pa_kv_cache": {"key_cache": pages + 1, "value_cache": pages + 1, "key": rows}
        | {"value": rows + 2, "block_tables": ints([[1]]), "seq_lens": ints([3])},
        "npu_lightning_indexer": dict.fromkeys(("query", "key"), zeros(1, 2, 1, 128))
        | {"weights": zeros(1, 2, 1)},
        "npu_sparse_flash_attention": dict.fromkeys(("query", "key", "value"), latents)
        | {"sparse_indices": zeros(1, 2, 1, 3).int(), "scale_value": 1.0, "attention_mode": 2},
        "npu_scatter_nd_update_": {"self": zeros(4, 2), "indices": ints([[0], [1]])}
        | {"updates": zeros(2, 2) + 1},
        "npu_prefetch": {"self": zeros(4), "dependency": None, "max_size": 8},
    }


REFUSALS = {
    "npu_interleave_rope": [("x", zeros(1, 1, 1, 32), "end in 64"), ("sin", zeros(64), "sin")],
    "npu_kv_rmsnorm_rope_cache": [
        ("index", ints([[4]], torch.int64), r"index\[0\] is 4"),
        ("index", ints([[0]]), "index has dtype"),
        ("k_cache", zeros(1, 1, 4, 512), "kCacheRef has shape"),
        ("is_output_kv", True, "isOutputKv"),
        ("cache_mode", "PA_BSND", "cacheMode is"),
        ("c_kv_scale", zeros(512), "both or neither"),
        ("ckv_cache", zeros(1, 1, 4, 512, dtype=torch.int8).view(torch.float8_e4m3fn), "E4M3FN"),
        ("c_kv_offset", zeros(512), "ckvOffsetOptional .* not implemented"),
    ],
    "npu_transpose_batchmatmul": [
        ("perm_x1", [1, 0, 2], "weight has shape"),
        ("perm_y", [0, 1, 2], "perm_y"),
        ("bias", zeros(16), "bias .* not implemented"),
    ],
    "npu_mla_prolog_v3": [
        ("weight_uq_qr", zeros(32, 192).bfloat16(), "weight_uq_qr has shape"),
        ("dequant_scale_w_dq", zeros(1, 32).float(), "only then"),
        ("cache_index", None, "cache_index"),
        ("cache_index", ints([0, 1, 2, 3, 32], torch.int64), r"index\[4\] is 32"),
        ("kv_cache_quant_mode", 3, "kv_cache_quant_mode .* not implemented"),
    ],
    "npu_fused_infer_attention_score_v2": [
        ("num_query_heads", 0, "numHeads is 0"),
        ("actual_seq_kvlen", [9], "actualSeqLengthsKvOptional is"),
        ("query_quant_mode", 3, "queryQuantMode is 3"),
        ("dequant_scale_query", zeros(1), "dequantScaleQueryOptional .* not implemented"),
    ],
    "npu_attention_update": [
        ("lse", [zeros(4).float()], r"lse\[0\] has shape"),
        ("lse", [zeros(3).float()] * 17, "1 to 16"),
        ("update_type", 2, "updateType"),
    ],
    "npu_gather_pa_kv_cache": [
        ("seq_lens", ints([4]), r"seqLens\[0\] is 4"),
        ("seq_offset", ints([16]), "blockTables has room"),
        ("is_seq_lens_cumsum", True, "start with 0"),
    ],
    "npu_lightning_indexer": [
        ("layout_key", "PA_BSND", "blockTableOptional"),
        ("actual_seq_lengths_key", ints([3]), "keyLengthsOptional is"),
        ("weights", zeros(1, 2, 2), "weights has shape"),
        ("pre_tokens", 5, "pre_tokens"),
    ],
    "npu_sparse_flash_attention": [
        ("query_rope", zeros(1, 2, 1, 64), "keyRopeOptional"),
        ("sparse_indices", zeros(1, 1, 1, 3).int(), "sparseIndices has shape"),
        ("sparse_mode", 2, "sparseMode"),
        ("sparse_block_size", 2, "not implemented"),
    ],
    "npu_scatter_nd_update_": [
        ("indices", ints([[0], [4]]), r"a row of indices is \[4\]"),
        ("updates", zeros(2, 3), "updates has shape"),
    ],
    "npu_prefetch": [("max_size", 0, "max_size"), ("offset", 8, "offset is 8")],
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_names_its_cause_and_changes_nothing(name):
    given = valid_calls()[name]
    before = {key: x.clone() for key, x in given.items() if isinstance(x, torch.Tensor)}
    for argument, value, message in REFUSALS[name]:
        with pytest.raises(FoothillError, match=message):
            getattr(torch_npu, name)(**given | {argument: value})
    assert all(torch.equal(given[key], x) for key, x in before.items())
    getattr(torch_npu, name)(**given)
