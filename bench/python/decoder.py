"""The operators of a decoder through torch_npu: small calls, and those that only move memory.

The small ones have SmolLM2-135M's sizes, and the large ones those of a Llama of 8B parameters.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from foothill import torch_npu
from timing import Bridge, Turn, turn_of

Job = Callable[[], object]
Case = tuple[str, str, Callable[[], tuple[Turn, Turn]], float]
"""Its name, what it is held against, both sides' turns, and the most that their ratio may be."""

HIDDEN, BLOCK, TOKENS = 576, 128, 8192
SMALL_HEADS, LARGE_HEADS = (9, 3, 64), (32, 8, 128)
Heads = tuple[int, int, int]
"""The query's, the cache's, and their width."""


def values(*shape: int) -> Tensor:
    row = torch.randn(1 << 16).bfloat16()
    count = torch.Size(shape).numel()
    return row.repeat(count // len(row) + 1)[:count].view(shape)


def codes(*shape: int) -> Tensor:
    return torch.randint(-127, 128, shape, dtype=torch.int8)


def norm() -> Job:
    return partial(torch_npu.npu_add_rms_norm, values(1, HIDDEN), values(1, HIDDEN), values(HIDDEN))


def quantizer() -> Job:
    return partial(torch_npu.npu_dynamic_quant, values(1, HIDDEN))


def swiglu() -> Job:
    return partial(torch_npu.npu_swiglu, values(1, 2 * 1536))


def matmul() -> Job:
    operands = codes(1, HIDDEN), torch_npu.npu_format_cast(codes(HIDDEN, 64), 29), values(64)
    options = {"pertoken_scale": torch.rand(1), "output_dtype": torch.bfloat16}
    return partial(torch_npu.npu_quant_matmul, *operands, **options)  # type: ignore[arg-type]


def grouped_matmul() -> Job:
    return partial(
        torch_npu.npu_grouped_matmul,
        [codes(2, HIDDEN)],
        [torch_npu.npu_format_cast(codes(4, HIDDEN, 64), 29)],
        scale=[values(4, 64)],
        per_token_scale=[torch.rand(2)],
        group_list=torch.tensor([1, 1, 2, 2]),
        split_item=2,
        group_type=0,
        output_dtype=torch.bfloat16,
    )


def rotary(tokens: int, heads: Heads) -> tuple["partial[None]", int]:
    """Each of these also returns how many bytes it reads."""
    queries, keys, width = heads
    query, key = values(tokens, queries * width), values(tokens, keys * width)
    angles = torch.rand(TOKENS, width // 2) * 7
    table = torch.cat([angles.cos(), angles.sin()], 1).bfloat16()
    operands = torch.arange(tokens), query, key, width, table, True
    return partial(torch_npu._npu_rotary_embedding, *operands), query.nbytes + key.nbytes


def rotary_into_new_tensors(tokens: int, heads: Heads) -> tuple[Job, int]:
    in_place, size = rotary(tokens, heads)
    positions, query, key, width, table, _ = in_place.args
    return partial(torch_npu.npu_mrope, positions, query, key, table, width), size


def cache_write(tokens: int, heads: Heads) -> tuple[Job, int]:
    key, value = (values(tokens, *heads[1:]) for _ in range(2))
    caches = [values(TOKENS // BLOCK, BLOCK, *heads[1:]) for _ in range(2)]
    slots = torch.arange(TOKENS).view(-1, BLOCK)[torch.randperm(TOKENS // BLOCK)].flatten().int()
    job = partial(torch_npu._npu_reshape_and_cache, key, value, caches[0], caches[1])
    return partial(job, slots[:tokens]), 2 * key.nbytes


def decoding(sequences: int, length: int, heads: Heads) -> tuple[Job, int]:
    """As vllm-ascend calls it."""
    queries, keys, width = heads
    blocks = sequences * -(-length // BLOCK)
    key, value = (values(blocks, BLOCK, keys * width) for _ in range(2))
    job = partial(
        torch_npu.npu_fused_infer_attention_score,
        query=values(sequences, queries, width),
        key=key,
        value=value,
        atten_mask=causal_mask(),
        block_table=torch.randperm(blocks).int().view(sequences, -1),
        input_layout="TND",
        block_size=BLOCK,
        actual_seq_lengths=list(range(1, sequences + 1)),
        actual_seq_lengths_kv=[length] * sequences,
        num_key_value_heads=keys,
        num_heads=queries,
        scale=width**-0.5,
        sparse_mode=3,
    )
    return job, 2 * sequences * length * keys * width * key.element_size()


def causal_mask() -> Tensor:
    return torch.ones(2048, 2048, dtype=torch.int8).triu(1)


def prefill(length: int, heads: Heads) -> tuple[Turn, Turn]:
    queries, keys, width = heads
    q, k, v = (values(length, count, width) for count in (queries, keys, keys))
    ours = partial(
        torch_npu.npu_fused_infer_attention_score,
        *(q, k, v),
        atten_mask=causal_mask(),
        input_layout="TND",
        actual_seq_lengths=[length],
        actual_seq_lengths_kv=[length],
        num_key_value_heads=keys,
        num_heads=queries,
        scale=width**-0.5,
        sparse_mode=3,
    )
    attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)
    theirs = []
    for dtype, copies in itertools.product((torch.bfloat16, torch.float32), (1, queries // keys)):
        operands = q, k.repeat_interleave(copies, 1), v.repeat_interleave(copies, 1)
        by_head = (x.cpu().transpose(0, 1).to(dtype).contiguous()[None] for x in operands)
        theirs.append(turn_of(partial(attend, *by_head, enable_gqa=copies == 1)))
    return turn_of(ours), min(theirs, key=lambda turn: turn())


def output_layer(words: int, hidden: int) -> tuple[Job, int]:
    weight = values(words, hidden)
    return partial(torch.nn.functional.linear, values(8, hidden), weight), weight.nbytes


def short_turn_of(job: Job) -> Turn:
    """Without the clock's own time, which would flatter the ratio."""
    calls = 100

    def many() -> None:
        for _ in itertools.repeat(None, calls):
            job()

    turn = turn_of(many)
    return lambda: turn() / calls


def cases(bridge: Bridge) -> Iterator[Case]:
    def beside_a_sum(make: Callable[[], Job]) -> tuple[Turn, Turn]:
        x = torch.ones(256, device="cpu")
        return short_turn_of(make()), short_turn_of(partial(torch.add, x, x))

    def beside_reading(make: Callable[..., tuple[Job, int]], *sizes: object) -> tuple[Turn, Turn]:
        job, size = make(*sizes)
        memory = torch.ones(size, dtype=torch.uint8)
        reading = bridge.reading(memory.data_ptr(), size)
        return turn_of(job), lambda: (reading(), memory)[0]

    small: list[tuple[str, Callable[[], Job], float]] = [
        ("one token's norm", norm, 6),
        ("one token's quantizer", quantizer, 6),
        ("one token's SwiGLU", swiglu, 6),
        ("a small W8A8 matmul", matmul, 9),
        ("one token's rotary embedding", lambda: rotary(1, SMALL_HEADS)[0], 9),
        ("one token's cache write", lambda: cache_write(1, SMALL_HEADS)[0], 9),
        ("a small grouped matmul", grouped_matmul, 18),
        ("attention on 32 cached tokens", lambda: decoding(1, 32, SMALL_HEADS)[0], 18),
    ]
    for name, make, limit in small:
        yield name, "a small sum on the host", partial(beside_a_sum, make), limit
    for name, job, sizes, limit in (
        ("decoding 256 sequences of 256", decoding, (256, 256, LARGE_HEADS), 2),
        ("decoding 2 sequences of 32768", decoding, (2, 32768, LARGE_HEADS), 2),
        (f"rotary embedding of {TOKENS} tokens", rotary, (TOKENS, LARGE_HEADS), 4),
        ("the same rotary into new tensors", rotary_into_new_tensors, (TOKENS, LARGE_HEADS), 4),
        (f"cache write of {TOKENS} tokens", cache_write, (TOKENS, LARGE_HEADS), 4),
        ("output layer 49152x576 at 8 rows", output_layer, (49152, HIDDEN), 2.5),
        ("output layer 128256x2048 at 8 rows", output_layer, (128256, 2048), 2.5),
    ):
        yield name, "reading as many bytes", partial(beside_reading, job, *sizes), limit
    yield "prefill of 1024 tokens", "torch's fastest", partial(prefill, 1024, LARGE_HEADS), 1.2
