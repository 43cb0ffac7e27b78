"""A call of each operator, and the same job as a user would write it in plain torch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

WIDTH, HEADS, HEAD, PAGE, CONTEXT = 2048, 16, 128, 128, 1024
EXPERTS, CHOSEN, INNER = 16, 4, 512
HALF = torch.bfloat16
FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


@dataclass
class Job:
    name: str
    args: tuple[Any, ...]
    plain: Callable[..., Any]
    """Takes the same positional arguments."""
    options: dict[str, Any] = field(default_factory=dict)
    form: str = ""
    judged: int = 0
    """Which of the results the two must agree on."""
    writes: int | None = None
    """The argument that is the result."""
    tiled: tuple[int, ...] = ()
    on_host: tuple[int, ...] = ()


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=HALF)


def codes(*shape: int, peak: int = 127) -> Tensor:
    return torch.randint(-peak, peak + 1, shape, dtype=torch.int8)


def factors(*shape: int) -> Tensor:
    return (torch.rand(shape) + 1) / 4000


def to_int8(x: Tensor) -> Tensor:
    return x.round().clamp(-128, 127).to(torch.int8)


def by_token(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(-1, keepdim=True).float() / 127
    return to_int8(x / scale), scale


def swiglu(x: Tensor) -> Tensor:
    gate, linear = x.chunk(2, -1)
    return functional.silu(gate) * linear


def normed(x: Tensor, gamma: Tensor) -> Tensor:
    return functional.rms_norm(x, gamma.shape, gamma, 1e-6)


def turned(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def evens_first(x: Tensor) -> Tensor:
    return torch.cat([x[..., ::2], x[..., 1::2]], -1)


def put(cache: Tensor, slots: Tensor, rows: Tensor) -> Tensor:
    cache.flatten(0, 1)[slots] = rows
    return cache


def norms(tokens: int) -> Iterator[Job]:
    x, y, gamma = normal(tokens, WIDTH), normal(tokens, WIDTH), normal(WIDTH)
    yield Job("npu_rms_norm", (x, gamma), normed)
    yield Job("npu_gemma_rms_norm", (x, gamma), lambda x, gamma: normed(x, 1 + gamma))
    yield Job("npu_add_rms_norm", (x, y, gamma), lambda x, y, gamma: normed(x + y, gamma))
    yield Job(
        "npu_add_rms_norm_dynamic_quant",
        (x, y, gamma),
        lambda x, y, gamma: by_token(normed(x + y, gamma)),
    )
    yield Job(
        "npu_add_rms_norm_quant",
        (x, y, gamma, 200 * factors(WIDTH), None),
        lambda x, y, gamma, scale, _: to_int8(normed(x + y, gamma) / scale),
    )
    yield Job(
        "npu_rms_norm_quant",
        (x, gamma, gamma, torch.full((1,), 9, dtype=HALF), codes(1, peak=0)),
        lambda x, gamma, beta, scale, offset: to_int8((normed(x, gamma) + beta) * scale + offset),
    )


def activations(tokens: int) -> Iterator[Job]:
    x, sums, scale = normal(tokens, WIDTH), 99 * codes(tokens, WIDTH).int(), factors(WIDTH)
    dynamic = {"activate_left": True, "quant_mode": 1}
    yield Job("npu_fast_gelu", (x,), lambda x: x * (1.702 * x).sigmoid())
    yield Job("npu_swiglu", (x,), swiglu)
    yield Job("npu_swiglu_quant", (x,), lambda x: by_token(swiglu(x)), dynamic)
    yield Job(
        "npu_dequant_swiglu_quant",
        (sums,),
        lambda x: by_token(swiglu(x * scale)),
        dynamic | {"weight_scale": scale},
    )


def in_fp4(x: Tensor) -> tuple[Tensor, Tensor]:
    blocks = x.float().unflatten(-1, (-1, 32))
    exponents = blocks.abs().amax(-1, keepdim=True).log2().floor() - 2
    scaled = blocks * (-exponents).exp2()
    nibbles = torch.bucketize(scaled.abs(), FP4_VALUES[1:] - FP4_VALUES.diff() / 2) + 8 * (
        scaled < 0
    )
    return (nibbles[..., ::2] + 16 * nibbles[..., 1::2]).byte(), (exponents + 127).byte()


def from_fp4(pairs: Tensor, exponents: Tensor, outer: Tensor) -> Tensor:
    nibbles = torch.stack([pairs & 15, pairs >> 4], -1).int()
    blocks = torch.cat([FP4_VALUES, -FP4_VALUES])[nibbles].view(len(pairs), -1, 32)
    values = blocks * (exponents.view(len(pairs), -1, 1) - 127.0).exp2()
    return (values.view(len(pairs), -1, 512) * outer[..., None]).flatten(1).to(HALF)


def in_two_levels(x: Tensor) -> tuple[Tensor, ...]:
    groups = x.float().unflatten(-1, (-1, 512))
    outer = groups.abs().amax(-1, keepdim=True) / 6
    pairs, exponents = in_fp4(groups / outer)
    return pairs.flatten(1), outer[..., 0], exponents.view(len(x), -1, 2)


def asymmetric(x: Tensor) -> tuple[Tensor, ...]:
    least, most = x.float().aminmax(dim=-1, keepdim=True)
    scale = (most - least) / 255
    offset = 127 - most / scale
    return to_int8(x / scale + offset), scale, offset


def packed(values: Tensor) -> Tensor:
    return ((values[..., ::2] & 15) | (values[..., 1::2] << 4)).byte().view(torch.int32)


def conversions(tokens: int) -> Iterator[Job]:
    x, scale = normal(tokens, WIDTH), 200 * factors(WIDTH)
    yield Job("npu_dynamic_quant", (x,), by_token)
    yield Job("npu_dynamic_quant_asymmetric", (x,), asymmetric)
    yield Job("npu_dynamic_mx_quant", (x,), in_fp4, judged=1)
    yield Job("npu_dynamic_dual_level_mx_quant", (x,), in_two_levels, judged=1)
    yield Job("npu_quantize", (x, scale, None, torch.qint8, -1), lambda x, s, *_: to_int8(x / s))
    yield Job("npu_anti_quant", (codes(tokens, WIDTH), scale), lambda x, s: (x * s).half())
    yield Job(
        "npu_trans_quant_param",
        (factors(64 * tokens),),
        lambda s: (s.view(torch.int32) & -8192).long() | 1 << 46,
    )
    yield Job("npu_dtype_cast", (x, torch.float32), Tensor.to)
    yield Job("npu_convert_weight_to_int4pack", (codes(tokens, WIDTH, peak=7).int(),), packed)
    weight = codes(16 * -(-tokens // 16), WIDTH)
    # Tiling changes no value, so the plain job returns its argument for the comparison.
    yield Job(
        "npu_format_cast",
        (weight, 29),
        lambda w, _: (w, w.view(len(w), -1, 32).transpose(0, 1).contiguous()),
    )


def matmuls(tokens: int) -> Iterator[Job]:
    x, weight, scale = normal(tokens, WIDTH), codes(WIDTH, INNER), factors(INNER)
    yield Job(
        "npu_quant_matmul",
        (codes(tokens, WIDTH), weight, scale),
        lambda x, w, s: (torch._int_mm(x, w) * s).to(HALF),
        {"output_dtype": HALF},
    )
    yield Job(
        "npu_weight_quant_batchmatmul", (x, weight, scale.to(HALF)), lambda x, w, s: x @ (w * s)
    )
    (q, q0, q1), (w, w0, w1) = map(in_two_levels, (x, normal(INNER, WIDTH)))
    yield Job(
        "npu_dual_level_quant_matmul",
        (q, w, q0, w0.T.contiguous(), q1, w1),
        lambda q, w, q0, w0, q1, w1: from_fp4(q, q1, q0) @ from_fp4(w, w1, w0.T).T,
        tiled=(1,),
    )
    yield Job(
        "_npu_matmul_add_fp32",
        (x, normal(tokens, INNER), torch.zeros(WIDTH, INNER)),
        lambda x, w, total: total.add_(x.T @ w),
        writes=2,
    )
    yield Job(
        "npu_transpose_batchmatmul",
        (normal(tokens, HEADS, HEAD), normal(HEADS, HEAD, 512)),
        lambda x, w: torch.bmm(x.transpose(0, 1), w).transpose(0, 1).contiguous(),
        {"perm_x1": [1, 0, 2], "perm_y": [1, 0, 2]},
    )


def choices(tokens: int) -> Tensor:
    return torch.rand(tokens, EXPERTS).topk(CHOSEN).indices.int()


def experts(tokens: int) -> Iterator[Job]:
    counts, rows = choices(tokens).flatten().bincount(minlength=EXPERTS), tokens * CHOSEN
    x, weight = codes(rows, INNER), codes(EXPERTS, INNER, INNER)
    scale, of_rows, owners = factors(EXPERTS, INNER), factors(rows), torch.arange(rows) % tokens

    def each(x: Tensor, multiply: Callable[[Tensor, int], Tensor]) -> Tensor:
        parts = enumerate(x.split(counts.tolist()))
        return torch.cat([multiply(part, expert) for expert, part in parts if len(part)])

    def product(x: Tensor) -> Tensor:
        return each(x, lambda part, e: torch._int_mm(part, weight[e]) * scale[e]) * of_rows[:, None]

    grouping = {"group_list": counts, "group_list_type": 1, "group_type": 0, "split_item": 2}
    scales = {"scale": [scale], "per_token_scale": [of_rows], "output_dtype": torch.float16}
    yield Job(
        "npu_grouped_matmul",
        ([x], [weight]),
        lambda x, _: product(x[0]).half(),
        grouping | scales,
        "W8A8",
    )
    floats = normal(EXPERTS, INNER, INNER)
    for form, stack in ("float", floats), ("float, transposed", floats.mT):
        yield Job(
            "npu_grouped_matmul",
            ([normal(rows, INNER)], [stack]),
            lambda x, w: each(x[0], lambda part, e: part @ w[0][e]),
            grouping,
            form,
        )
    yield Job(
        "npu_grouped_matmul_swiglu_quant",
        (x, weight, counts.cumsum(0), scale, of_rows),
        lambda x, *_: by_token(swiglu(product(x))),
        tiled=(1,),
    )
    yield Job(
        "npu_grouped_matmul_swiglu_quant_v2",
        (x, [weight], [scale], of_rows, counts),
        lambda x, *_: by_token(swiglu(product(x))),
        {"group_list_type": 1},
    )
    shares = torch.rand(rows)
    yield Job(
        "npu_grouped_matmul_finalize_routing",
        (x, weight, counts),
        lambda x, *_: torch.zeros(tokens, INNER).index_add_(
            0, owners, product(x) * shares[:, None]
        ),
        {
            "scale": scale,
            "pertoken_scale": of_rows,
            "logit": shares,
            "row_index": owners,
            "output_bs": tokens,
        },
        tiled=(1,),
    )


def routing(tokens: int) -> Iterator[Job]:
    x, logits, chosen = normal(tokens, WIDTH), torch.randn(tokens, EXPERTS), choices(tokens)
    rows, shares = normal(tokens * CHOSEN, WIDTH), torch.rand(tokens, CHOSEN).to(HALF)
    index = torch.randperm(tokens * CHOSEN).int()

    def permuted(x: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        order = chosen.flatten().argsort(stable=True)
        return x[order // CHOSEN], order.argsort()

    def combined(rows: Tensor, index: Tensor, shares: Tensor) -> Tensor:
        return (rows[index.view(tokens, CHOSEN)] * shares[..., None]).sum(1)

    yield Job("npu_moe_gating_top_k", (logits, CHOSEN), lambda x, k: tuple(x.softmax(-1).topk(k)))
    yield Job(
        "npu_moe_gating_top_k_softmax",
        (logits, None, CHOSEN),
        lambda x, _, k: tuple(x.softmax(-1).topk(k)),
    )
    yield Job("npu_moe_token_permute", (x, chosen), permuted)
    yield Job("npu_moe_init_routing_v2", (x, chosen), permuted, {"expert_num": EXPERTS})
    columns = torch.arange(tokens * CHOSEN).view(CHOSEN, tokens).T.contiguous().int()
    yield Job(
        "npu_moe_init_routing",
        (x, columns, chosen, tokens),
        lambda x, _, chosen, count: permuted(x, chosen),
    )
    yield Job(
        "npu_moe_compute_expert_tokens",
        (chosen.flatten().sort().values, EXPERTS),
        lambda ordered, count: ordered.bincount(minlength=count).cumsum(0),
    )
    yield Job("npu_moe_token_unpermute", (rows, index, shares), combined)
    yield Job(
        "npu_moe_finalize_routing",
        (rows, x, None, None, shares, index, chosen),
        lambda rows, x, *_: x + combined(rows, index.view(CHOSEN, tokens).T, shares),
    )


def rotations(tokens: int) -> Iterator[Job]:
    q, k = normal(1, tokens, HEADS, HEAD), normal(1, tokens, HEADS, HEAD)
    cos, sin = normal(2, 1, tokens, 1, HEAD)
    yield Job("npu_rotary_mul", (q, cos, sin), turned)
    # Whole turns, since these are repeated in place.
    one, zero = torch.ones_like(cos), torch.zeros_like(sin)
    yield Job(
        "npu_apply_rotary_pos_emb",
        (q, k, one, zero),
        lambda q, k, *angles: (q.copy_(turned(q, *angles)), k.copy_(turned(k, *angles))),
    )
    narrow = normal(tokens, HEADS, 1, 64), *normal(2, tokens, 1, 1, 64)
    yield Job("npu_interleave_rope", narrow, lambda x, *angles: turned(evens_first(x), *angles))
    angles, flat = torch.rand(CONTEXT, HEAD // 2), (q.view(tokens, -1), k.view(tokens, -1))
    table, positions = torch.cat([angles.cos(), angles.sin()], 1).to(HALF), torch.arange(tokens)

    def by_table(positions: Tensor, q: Tensor, k: Tensor, *_: object) -> list[Tensor]:
        cos, sin = (half.repeat(1, 2)[:, None] for half in table[positions].chunk(2, 1))
        return [turned(x.view(tokens, HEADS, HEAD), cos, sin) for x in (q, k)]

    yield Job("npu_mrope", (positions, *flat, table, HEAD), by_table)
    yield Job("_npu_rotary_embedding", (positions, *flat, HEAD, table, True), by_table, writes=1)


def caches(tokens: int) -> Iterator[Job]:
    rows, pages = normal(2, tokens, 4, HEAD), normal(2, CONTEXT // PAGE, PAGE, 4, HEAD)
    slots, table = torch.randperm(CONTEXT)[:tokens].int(), torch.randperm(CONTEXT // PAGE).int()

    def scatter(k: Tensor, v: Tensor, keys: Tensor, values: Tensor, slots: Tensor) -> Any:
        return put(keys, slots, k), put(values, slots, v)

    def gather(keys: Tensor, values: Tensor, table: Tensor, _: Tensor, k: Tensor, v: Tensor) -> Any:
        used = table[0, : -(-tokens // PAGE)]
        return [to.copy_(x[used].flatten(0, 1)[:tokens]) for x, to in ((keys, k), (values, v))]

    yield Job("_npu_reshape_and_cache", (*rows, *pages, slots), scatter, writes=2)
    yield Job(
        "npu_scatter_pa_kv_cache", (*rows, *pages, slots), scatter, {"cache_mode": "Norm"}, writes=2
    )
    yield Job(
        "npu_gather_pa_kv_cache",
        (*pages, table[None], torch.tensor([tokens]).int(), *rows),
        gather,
        writes=4,
    )
    yield Job(
        "npu_scatter_nd_update_",
        (pages[0].view(CONTEXT, -1), slots[:, None], rows[0].flatten(1)),
        lambda x, slots, rows: x.index_put_((slots[:, 0],), rows),
    )


def latents(tokens: int) -> Iterator[Job]:
    gamma, slots, (cos, sin) = (
        normal(512),
        torch.randperm(CONTEXT)[:tokens],
        normal(2, tokens, 1, 1, 64),
    )
    ropes, cache = (normal(CONTEXT // PAGE, PAGE, 1, width) for width in (64, 512))

    def store(kv: Tensor, ropes: Tensor, cache: Tensor) -> tuple[Tensor, Tensor]:
        latent, rope = kv.view(tokens, 1, 1, 576).split([512, 64], -1)
        rotated = turned(evens_first(rope), cos, sin)
        return put(ropes, slots, rotated[:, 0]), put(cache, slots, normed(latent, gamma)[:, 0])

    def prolog(
        x: Tensor, down: Tensor, up: Tensor, absorb: Tensor, to_kv: Tensor, *rest: Tensor
    ) -> Any:
        store(x @ to_kv, rest[-1], rest[-2])
        q, rope = (normed(x @ down, gamma) @ up).view(tokens, HEADS, 1, -1).split([HEAD, 64], -1)
        query = torch.bmm(q[:, :, 0].transpose(0, 1), absorb).transpose(0, 1).contiguous()
        return query, turned(evens_first(rope), cos, sin)

    yield Job(
        "npu_kv_rmsnorm_rope_cache",
        (normal(tokens, 1, 1, 576), gamma, cos, sin, slots, ropes, cache),
        lambda kv, *rest: store(kv, *rest[-2:]),
        {"cache_mode": "PA"},
    )
    weights = (
        normal(WIDTH, 512),
        normal(512, HEADS * 192),
        normal(HEADS, HEAD, 512),
        normal(WIDTH, 576),
    )
    rest = gamma, gamma, sin.view(tokens, 64), cos.view(tokens, 64), cache, ropes
    yield Job(
        "npu_mla_prolog_v3",
        (normal(tokens, WIDTH), *weights, *rest),
        prolog,
        {"cache_index": slots},
    )


def attend(q: Tensor, k: Tensor, v: Tensor, *_: object, **options: Any) -> Tensor:
    """On [tokens, heads, width]."""
    q, k, v = (x.transpose(0, 1)[None] for x in (q, k, v))
    out = functional.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)
    return out[0].transpose(0, 1).contiguous()


def attention(tokens: int) -> Iterator[Job]:
    qkv, scale = (normal(tokens, HEADS, HEAD), *normal(2, tokens, 4, HEAD)), HEAD**-0.5
    lengths, mask = torch.tensor([tokens]).int(), torch.ones(2048, 2048).bool().triu(1)
    causal = {"input_layout": "TND", "atten_mask": mask, "sparse_mode": 3}
    ends = {"actual_seq_qlen": [tokens], "actual_seq_kvlen": [tokens]}

    def causally(*args: Any) -> Tensor:
        return attend(*args, is_causal=True)

    first = {"actual_seq_lengths": [tokens], "actual_seq_lengths_kv": [tokens], "scale": scale}
    yield Job(
        "npu_fused_infer_attention_score",
        qkv,
        causally,
        causal | first | {"num_heads": HEADS, "num_key_value_heads": 4},
    )
    yield Job(
        "npu_fused_infer_attention_score_v2",
        qkv,
        causally,
        causal
        | ends
        | {"num_query_heads": HEADS, "num_key_value_heads": 4, "softmax_scale": scale},
    )
    yield Job("npu_fusion_attention", (*qkv, HEADS), causally, causal | ends | {"scale": scale})
    rest = lengths, scale, HEADS, 4, qkv[0].clone()
    additive = mask[:tokens, :tokens].to(HALF)
    yield Job("_npu_flash_attention", (*qkv, additive, *rest), causally, writes=8, on_host=(4,))
    yield Job("_npu_flash_attention_unpad", (*qkv, *rest), attend, writes=7, on_host=(3,))

    count = -(-tokens // 32)
    q, pages = normal(count, HEADS, HEAD), normal(2, count * 2, PAGE, 4, HEAD)
    table, context = (
        torch.randperm(count * 2).view(count, 2).int(),
        torch.full((count,), 2 * PAGE).int(),
    )

    def paged(q: Tensor, keys: Tensor, values: Tensor, *_: object) -> Tensor:
        k, v = (x[table].flatten(1, 2).transpose(1, 2) for x in (keys, values))
        return functional.scaled_dot_product_attention(q[:, :, None], k, v, enable_gqa=True)

    yield Job(
        "_npu_paged_attention",
        (q, *pages, 4, HEADS, scale, table, context, q.clone()),
        paged,
        writes=8,
        on_host=(7,),
    )

    def merged(logs: list[Tensor], parts: list[Tensor], _: int) -> Tensor:
        return (torch.stack(logs).softmax(0)[..., None] * torch.stack(parts)).sum(0).to(HALF)

    yield Job(
        "npu_attention_update",
        ([*torch.randn(2, tokens * HEADS)], [*normal(2, tokens * HEADS, HEAD)], 0),
        merged,
    )


def sparse_attention(tokens: int) -> Iterator[Job]:
    """Each query sees all of a context that is 32 times the keys that it takes."""
    count, taken = -(-tokens // 8), 256
    keys, cache = normal(1, 32 * taken, 1, HEAD), normal(1, 32 * taken, 1, 512)

    def indexed(q: Tensor, keys: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        scores = weights[0, :, None] @ (q[0] @ keys[0, :, 0].T).relu()
        best, places = scores.topk(taken)
        return places, best

    def chosen(q: Tensor, k: Tensor, v: Tensor, places: Tensor, scale: float) -> Tensor:
        k, v = (x[0, :, 0][places[0]] for x in (k, v))
        return functional.scaled_dot_product_attention(q[0, :, None], k, v, scale=scale)

    yield Job(
        "npu_lightning_indexer",
        (normal(1, count, HEADS, HEAD), keys, normal(1, count, HEADS)),
        indexed,
        {"sparse_count": taken, "sparse_mode": 0, "return_value": True},
        judged=1,
    )
    places = torch.rand(1, count, 1, 32 * taken).topk(taken).indices.int()
    yield Job(
        "npu_sparse_flash_attention",
        (normal(1, count, HEADS, 512), cache, cache, places, 0.04),
        chosen,
        {"attention_mode": 2, "sparse_mode": 0},
    )


def sampling(tokens: int) -> Iterator[Job]:
    rows = -(-tokens // 64)

    def filtered(logits: Tensor, p: Tensor, k: Tensor) -> Tensor:
        ordered, order = logits.sort()
        least = ordered.gather(1, (logits.shape[1] - k.long())[:, None])
        ordered.masked_fill_(ordered < least, -torch.inf)
        ordered.masked_fill_(ordered.softmax(1).cumsum(1) <= 1 - p[:, None], -torch.inf)
        return torch.empty_like(logits).scatter_(1, order, ordered)

    yield Job(
        "npu_top_k_top_p",
        (torch.randn(rows, 32768), torch.full((rows,), 0.9), torch.full((rows,), 50).int()),
        filtered,
    )


def all_jobs(tokens: int) -> Iterator[Job]:
    families = norms, activations, conversions, matmuls, experts, routing, rotations, caches
    for family in *families, latents, attention, sparse_attention, sampling:
        yield from family(tokens)
