"""The arithmetic of training attention within one sequence, in float32.

Tensors are [tokens, heads, width]. Scores exist for a few queries at a time, and nothing made for
those queries outlives them, so memory is linear in the length.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

_MOST_QUERIES, _FEWEST_QUERIES, _MOST_SCORES = 256, 16, 1 << 22


class Sight(NamedTuple):
    """Query i sees key j if i - before <= j <= i + after, and the mask lets it."""

    before: int | None = None
    after: int | None = None
    mask: Tensor | None = None
    """[1 or heads, 1 or queries, keys], or larger. Non-zero hides."""


class Attended(NamedTuple):
    out: Tensor
    peak: Tensor
    """[queries, heads, 1]: the largest score, or -Inf where no key is seen."""
    total: Tensor
    """The sum of exp(score - peak)."""


class Dropout:
    """Backward draws the same numbers again from the seed, so no mask is kept."""

    def __init__(self, keep: float, seed: int) -> None:
        self._keep, self._generator = keep, torch.Generator().manual_seed(seed)

    def factors(self, scores: Tensor) -> Tensor:
        draws = torch.rand(
            scores.shape, generator=self._generator, dtype=torch.float32, device="cpu"
        )
        return draws.lt_(self._keep).div_(self._keep).to(scores.device)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    sight: Sight,
    into: Attended,
    dropout: Dropout | None = None,
) -> None:
    """Fills `into`, but may skip a query that sees no key."""
    k, v = _by_head(key), _by_head(value)
    with _in_float32(query):
        for rows, keys in _pieces(query, key, sight):
            q, bias = _by_head(query[rows]), _bias(k, rows, keys, sight)
            weights, peak, total = _softmax(_scores(q, k[:, keys], scale, bias))
            if dropout is not None:
                weights *= dropout.factors(weights)
            for target, part in zip(into, (_times(weights, v[:, keys]), peak, total), strict=True):
                target[rows] = part.transpose(0, 1)


def attend_backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    sight: Sight,
    given: tuple[Tensor, Tensor, Tensor],
    dropout: Dropout | None,
) -> list[Tensor]:
    """The gradients of the three operands, from those of the result, the peak and the total."""
    k, v = _by_head(key), _by_head(value)
    of_q, of_k, of_v = (torch.zeros_like(x) for x in (_by_head(query), k, v))
    with _in_float32(query):
        for rows, keys in _pieces(query, key, sight):
            q, of_out, of_peak, of_total = (_by_head(x[rows]) for x in (query, *given))
            scores = _scores(q, k[:, keys], scale, _bias(k, rows, keys, sight))
            largest = scores.argmax(2, True)
            weights, _, total = _softmax(scores)
            of_weights, used = _times(of_out, v[:, keys].mT), weights
            if dropout is not None:
                factors = dropout.factors(weights)
                of_weights, used = of_weights * factors, weights * factors
            of_weights += of_total * total - (of_weights * weights).sum(2, True)
            of_scores = of_weights.mul_(weights)
            of_scores.scatter_add_(2, largest, (of_peak - of_total * total) * (total > 0))
            of_q[:, rows] = _times(of_scores, k[:, keys]) * scale
            of_k[:, keys] += _grouped(of_scores, k).mT @ _grouped(q * scale, k)
            of_v[:, keys] += _grouped(used, k).mT @ _grouped(of_out, k)
    return [each.transpose(0, 1) for each in (of_q, of_k, of_v)]


def _in_float32(x: Tensor) -> AbstractContextManager[object]:
    kind = x.device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()


def _by_head(x: Tensor) -> Tensor:
    return x.transpose(0, 1).float()


def _grouped(x: Tensor, keys: Tensor) -> Tensor:
    """The rows of the query heads that share a key head, as one matrix."""
    return torch.unflatten(x, 0, (len(keys), -1)).flatten(1, 2)


def _times(x: Tensor, shared: Tensor) -> Tensor:
    return (_grouped(x, shared) @ shared).view(*x.shape[:2], shared.shape[2])


def _pieces(query: Tensor, key: Tensor, sight: Sight) -> Iterator[tuple[slice, slice]]:
    """A few queries at a time, with the keys that they can see."""
    fitting = _MOST_SCORES // max(query.shape[1] * len(key), 1)
    step = min(max(fitting, _FEWEST_QUERIES), _MOST_QUERIES)
    for first in range(0, len(query), step):
        last = min(first + step, len(query))
        begin = 0 if sight.before is None else max(first - sight.before, 0)
        end = len(key) if sight.after is None else min(last + sight.after, len(key))
        if begin < end:
            yield slice(first, last), slice(begin, end)


def _scores(q: Tensor, k: Tensor, scale: float, bias: Tensor | None) -> Tensor:
    scores = _times(q, k.mT).mul_(scale)
    return scores if bias is None else scores.add_(bias)


def _softmax(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """In place. Also returns each row's peak and total. A row that sees no key gets zeros."""
    peak = scores.amax(2, True)
    total = scores.sub_(peak.masked_fill(peak == -torch.inf, 0)).exp_().sum(2, True)
    return scores.div_(total.clamp(min=1)), peak, total


def _bias(like: Tensor, rows: slice, keys: slice, sight: Sight) -> Tensor | None:
    """What is added to the scores: -Inf for a hidden key."""
    bias, shift = None, rows.start - keys.start
    shape = rows.stop - rows.start, keys.stop - keys.start
    if sight.after is not None and rows.start + sight.after < keys.stop - 1:
        bias = like.new_full(shape, -torch.inf).triu_(shift + sight.after + 1)
    if sight.before is not None and rows.stop - 1 - sight.before > keys.start:
        early = like.new_full(shape, -torch.inf).tril_(shift - sight.before - 1)
        bias = early if bias is None else bias + early
    if sight.mask is None:
        return bias
    mask = sight.mask[:, slice(None) if sight.mask.shape[1] == 1 else rows, keys]
    added = torch.where(mask != 0, -torch.inf, 0.0).float()
    return added if bias is None else bias + added
