"""Attention by its definition, in float64 NumPy. The tests that use it also run on the device."""

import numpy as np
import torch

DEVICE = "npu" if hasattr(torch, "npu") else "cpu"


def gaussian(*shape, seed, dtype=torch.float16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype).to(DEVICE)


def ints(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def array(tensor):
    return tensor.detach().cpu().double().numpy()


def assert_near(tensor, expected):
    """Within one rounding of the tensor's type, and float32's error."""
    step = max(torch.finfo(tensor.dtype).eps * 0.51, 1e-5)
    assert tensor.shape == expected.shape
    np.testing.assert_allclose(array(tensor), expected, rtol=step, atol=1e-5)


def attention(q, k, v, scale, sees=lambda i, j: True, added=0):
    """For [tokens, heads, width]: the result, and each row's largest score and sum."""
    q, k, v = array(q), array(k), array(v)
    out = np.zeros((*q.shape[:2], v.shape[2]))
    peak, total = np.full(q.shape[:2], -np.inf), np.zeros(q.shape[:2])
    visible = np.broadcast_to(sees(*np.indices((len(q), len(k)))), (q.shape[1], len(q), len(k)))
    for head in range(q.shape[1]):
        shared = head // (q.shape[1] // k.shape[1])
        scores = scale * q[:, head] @ k[:, shared].T + added
        for i, row in enumerate(visible[head]):
            if row.any():
                peak[i, head] = scores[i, row].max()
                weights = np.exp(scores[i, row] - peak[i, head])
                total[i, head] = weights.sum()
                out[i, head] = weights @ v[row, shared] / total[i, head]
    return out, peak, total


def paged(sequences, size, seed=0):
    """A plain cache of NaN with them in shuffled blocks, and its table with junk after each."""
    counts = [-(-len(each) // size) for each in sequences]
    free = np.random.default_rng(seed).permutation(sum(counts) + 2).tolist()
    cache = sequences[0].new_full((len(free), size, *sequences[0].shape[1:]), torch.nan)
    table = [[free.pop() for _ in range(n)] + [-7] * (max(counts) + 1 - n) for n in counts]
    for blocks, rows in zip(table, sequences, strict=True):
        for position, row in enumerate(rows):
            cache[blocks[position // size], position % size] = row
    return cache, ints(table)


def tiled(cache, width=16):
    blocks, size = cache.shape[:2]
    result = cache.new_empty((blocks, cache[0, 0].numel() // width, size, width))
    for f in range(cache[0, 0].numel()):
        result[:, f // width, :, f % width] = cache.flatten(2)[:, :, f]
    return result
