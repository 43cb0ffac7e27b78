"""Attention within one sequence, in float32, on torch's fused operator."""

from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

# Masks and scores are made for this many queries at a time, so that memory stays linear.
_ROWS = 256


class Sight(NamedTuple):
    """Query i sees key j if i - before <= j <= i + after, and the mask lets it."""

    before: int | None = None
    after: int | None = None
    mask: Tensor | None = None
    """[1 or heads, 1 or queries, keys], or larger. Non-zero hides."""
    adds_mask: bool = False
    """To the scores, instead."""


class Attended(NamedTuple):
    out: Tensor
    """[queries, heads, the value's width], in the query's dtype."""
    peak: Tensor | None = None
    """[queries, heads]: the largest score, or -Inf where no key is seen."""
    total: Tensor | None = None
    """The sum of exp(score - peak)."""


def attend(
    query: Tensor, key: Tensor, value: Tensor, scale: float, sight: Sight, measures: bool = False
) -> Attended:
    """Each is [tokens, heads, width]. A query that sees no key gives zeros."""
    q, k, v = (x.transpose(0, 1)[None].float() for x in (query, key, value))
    kind = query.device.type
    casts = kind != "meta" and torch.is_autocast_enabled(kind)
    with torch.autocast(kind, enabled=False) if casts else nullcontext():
        parts = [
            _attend_rows(q, k, v, first, scale, sight, measures)
            for first in range(0, max(q.shape[2], 1), _ROWS)
        ]
    out, *measured = (torch.cat(each, 2)[0].transpose(0, 1) for each in zip(*parts, strict=True))
    return Attended(out.to(query.dtype), *measured)


def _attend_rows(
    q: Tensor, k: Tensor, v: Tensor, first: int, scale: float, sight: Sight, measures: bool
) -> list[Tensor]:
    q = q[:, :, first : first + _ROWS]
    last, before, after = first + q.shape[2], sight.before, sight.after
    begin = 0 if before is None else max(first - before, 0)
    end = k.shape[2] if after is None else min(last + after, k.shape[2])
    if end <= begin or last == first:
        none = q.new_zeros(q.shape[:3])
        return [q.new_zeros((*q.shape[:3], v.shape[3])), none - torch.inf, none][: 1 + 2 * measures]
    k, v = k[:, :, begin:end], v[:, :, begin:end]
    bias = _bias(q, range(first, last), range(begin, end), sight)
    out = scaled_dot_product_attention(q, k, v, bias, scale=scale, enable_gqa=True)
    if not measures:
        return [out]
    grouped = q.detach().reshape(1, k.shape[1], -1, q.shape[3])
    scores = (grouped @ k.detach().mT).view(*q.shape[:3], -1) * scale
    scores = scores if bias is None else scores + bias
    peak = scores.amax(3)
    return [out, peak, (scores - peak.nan_to_num(torch.nan, neginf=0)[..., None]).exp().sum(3)]


def _bias(q: Tensor, rows: range, keys: range, sight: Sight) -> Tensor | None:
    """What is added to the scores: -Inf for a hidden key."""
    bias, shift = None, rows.start - keys.start
    if sight.after is not None and rows.start + sight.after < keys.stop - 1:
        bias = q.new_full((len(rows), len(keys)), -torch.inf).triu(shift + sight.after + 1)
    if sight.before is not None and rows.stop - 1 - sight.before > keys.start:
        early = q.new_full((len(rows), len(keys)), -torch.inf).tril(shift - sight.before - 1)
        bias = early if bias is None else bias + early
    if sight.mask is None:
        return bias
    mask = sight.mask if sight.mask.shape[1] == 1 else sight.mask[:, rows.start : rows.stop]
    mask = mask[None, :, :, keys.start : keys.stop]
    added = mask.float() if sight.adds_mask else torch.where(mask != 0, -torch.inf, 0.0).float()
    return added if bias is None else bias + added
