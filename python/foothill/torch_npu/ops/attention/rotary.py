"""Rotary embedding, in float32 and rounded once."""

from itertools import accumulate

import torch
from torch import Tensor

from foothill._error import lacking
from foothill.torch_npu._device.capture import reads_values
from foothill.torch_npu._dispatch.gradients import mark_changed
from foothill.torch_npu._dispatch.operands import (
    FLOATS,
    HALVES,
    INDICES,
    has_values,
    require,
    require_choice,
    require_like,
    require_tensors,
)
from foothill.torch_npu._dispatch.registry import (
    composite_operator,
    inner_operator,
    known_as,
    operator,
)
from foothill.torch_npu._dispatch.signature import InPlace
from foothill.torch_npu.ops.attention._chip_rules import enforce
from foothill.torch_npu.ops.attention._sequences import ROTARY_WIDTH

__all__ = [
    "_npu_rotary_embedding",
    "npu_apply_rotary_pos_emb",
    "npu_interleave_rope",
    "npu_mrope",
    "npu_rotary_mul",
]

_MODES = ("half", "interleave")


def _turned(x: Tensor, mode: str) -> Tensor:
    if mode == "half":
        first, second = x.chunk(2, -1)
        return torch.cat([-second, first], -1)
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, mode: str) -> Tensor:
    """Values beyond the width of `cos` stay as they are."""
    width = cos.shape[-1]
    part = x[..., :width].float()
    result = (part * cos.float() + _turned(part, mode) * sin.float()).to(x.dtype)
    return result if width == x.shape[-1] else torch.cat([result, x[..., width:]], -1)


def rotated_by_pairs(x: Tensor, cos: Tensor, sin: Tensor, mode: str) -> Tensor:
    """With a cosine and a sine for each pair, as [tokens, 1, pairs]."""
    if mode == "half":
        return _rotated(x, cos.repeat(1, 1, 2), sin.repeat(1, 1, 2), mode)
    return _rotated(x, cos.repeat_interleave(2, 2), sin.repeat_interleave(2, 2), mode)


def _require_mode(mode: str) -> None:
    if mode in ("quarter", "interleave-half"):
        raise lacking(f"rotary_mode is {mode!r}; that")
    require_choice("rotary_mode", mode, _MODES)


def _spreads_over(table: Tensor, x: Tensor) -> bool:
    sizes = zip(reversed(table.shape[:-1]), reversed(x.shape[:-1]), strict=False)
    return table.dim() <= x.dim() and all(size in (1, whole) for size, whole in sizes)


@composite_operator
def npu_rotary_mul(
    self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    """`r1` is the cosine and `r2` the sine. A matrix `rotate` takes the place of the mode."""
    require_tensors(self, FLOATS, (3, 4), self=self, r1=r1, r2=r2)
    require_tensors(self, FLOATS, (2,), rotate=rotate)
    _require_mode(rotary_mode)
    width = self.shape[-1]
    require(width % 2 == 0, "self", self.shape, "end in an even size")
    enforce("npu_rotary_mul", head_size=width)
    for name, table in ("r1", r1), ("r2", r2):
        fits = table.shape[-1] == width and _spreads_over(table, self)
        require(fits, name, table.shape, f"end in {width} and broadcast to {list(self.shape)}")
    cos, sin = r1.to(self.dtype), r2.to(self.dtype)
    if rotate is None:
        return _rotated(self, cos, sin, rotary_mode)
    require(rotate.shape == (width, width), "rotate", rotate.shape, f"be {[width, width]}")
    return (self.float() * cos + (self.float() @ rotate.float()) * sin).to(self.dtype)


@operator
def npu_interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Moves the even values before the odd ones, turns them as halves, and keeps that order."""
    require_tensors(x, HALVES, (4,), x=x, cos=cos)
    require(x.shape[3] == ROTARY_WIDTH, "x", x.shape, f"end in {ROTARY_WIDTH}")
    shape = x.shape[0], 1, 1 if cos.shape[2] == 1 else x.shape[2], ROTARY_WIDTH
    require_like(x, x.dtype, shape, cos=cos, sin=sin)
    return _rotated(torch.cat([x[..., ::2], x[..., 1::2]], -1), cos, sin, "half").contiguous()


@composite_operator
def npu_apply_rotary_pos_emb(
    query: Tensor,
    key: Tensor,
    cos: Tensor,
    sin: Tensor,
    layout: str = "BSND",
    rotary_mode: str = "half",
) -> tuple[Tensor, Tensor]:
    """Changes `query` and `key` in place, and returns them. Backward raises, as on a chip."""
    # The vendor's schema hides the change, so it takes a leaf that torch would protect.
    query, key = (
        mark_changed("npu_apply_rotary_pos_emb", x.detach(), [x])
        if x.is_leaf and x.requires_grad and torch.is_grad_enabled()
        else x
        for x in (query, key)
    )
    _npu_apply_rotary_pos_emb_(query, key, cos, sin, layout, rotary_mode)
    return query, key


@inner_operator
def _npu_apply_rotary_pos_emb_(
    query: InPlace, key: InPlace, cos: Tensor, sin: Tensor, layout: str, rotary_mode: str
) -> None:
    require_choice("layout", layout, ("BSND", "TND", "SBND", "BNSD"))
    _require_mode(rotary_mode)
    require_tensors(query, FLOATS, (len(layout),), query=query)
    require_tensors(query, (query.dtype,), (len(layout),), key=key, cos=cos, sin=sin)
    heads, width = layout.index("N"), query.shape[-1]
    agrees = all(i == heads or key.shape[i] == size for i, size in enumerate(query.shape))
    require(agrees, "key", key.shape, f"be like query, {list(query.shape)}, but for its heads")
    fits = cos.shape[heads] == 1 and _spreads_over(cos, query)
    require(fits, "cos", cos.shape, f"have one head, and broadcast to {list(query.shape)}")
    fits = cos.shape[-1] % 2 == 0 and 0 < cos.shape[-1] <= width
    require(fits, "cos", cos.shape, f"end in an even size of at most {width}")
    require(sin.shape == cos.shape, "sin", sin.shape, f"be like cos, {list(cos.shape)}")
    options = {"layout": layout, "rotary_mode": rotary_mode}
    enforce("npu_apply_rotary_pos_emb", head_size=width, cos_width=cos.shape[-1], **options)
    results = [_rotated(x, cos, sin, rotary_mode) for x in (query, key)]
    for x, result in zip((query, key), results, strict=True):
        x.detach().copy_(result)


@operator
@reads_values
def npu_mrope(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cos_sin_cache: Tensor,
    head_size: int,
    *,
    mrope_section: list[int] | None = None,
    rotary_mode: str | None = "half",
    cache_mode: str | None = "default",
) -> tuple[Tensor, Tensor]:
    """Each row of the cache has a cosine for each pair, and then a sine for each."""
    mode = "interleave" if rotary_mode == "interleaved" else rotary_mode or "half"
    require_choice("rotary_mode", mode, _MODES)
    require_tensors(query, FLOATS, (2,), query=query)
    require_tensors(query, (query.dtype,), (2,), cos_sin_cache=cos_sin_cache)
    _check_tokens(positions, query, key, cos_sin_cache, head_size)
    width = cos_sin_cache.shape[1]
    enforce("npu_mrope", head_size=head_size, cos_sin_cache_width=width, dtype=query.dtype)
    rows = _rows_of_pairs(positions, width // 2, mrope_section, cache_mode or "default")
    return _embed(positions, query, key, cos_sin_cache, head_size, mode, rows)


@operator
@known_as("atb::_npu_rotary_embedding")
@reads_values
def _npu_rotary_embedding(
    positions: Tensor,
    query: InPlace,
    key: InPlace,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox_style: bool,
) -> None:
    """npu_mrope on whole heads, in place."""
    require_tensors(query, INDICES, (1,), positions=positions)
    require_tensors(query, FLOATS, (2, 3), query=query, key=key)
    require_tensors(query, (query.dtype, torch.float32), (2,), cos_sin_cache=cos_sin_cache)
    flat = query.flatten(1), key.flatten(1)
    _check_tokens(positions, *flat, cos_sin_cache, head_size)
    rule = f"end in head_size, {head_size}"
    require(cos_sin_cache.shape[1] == head_size, "cos_sin_cache", cos_sin_cache.shape, rule)
    results = _embed(positions, *flat, cos_sin_cache, head_size, _MODES[not is_neox_style], None)
    for x, result in zip((query, key), results, strict=True):
        x.detach().copy_(result.view(x.shape))


def _check_tokens(
    positions: Tensor, query: Tensor, key: Tensor, cache: Tensor, head_size: int
) -> None:
    require_tensors(query, (query.dtype,), (2,), key=key)
    require_tensors(query, INDICES, (1, 2), positions=positions)
    require(head_size > 0, "head_size", head_size, "be above 0")
    tokens = positions.shape[-1]
    for name, x in ("query", query), ("key", key):
        fits = x.shape[0] == tokens and x.shape[1] % head_size == 0
        require(fits, name, x.shape, f"have {tokens} rows, as positions has, of whole heads")
    fits = cache.shape[1] % 2 == 0 and 0 < cache.shape[1] <= head_size
    require(fits, "cos_sin_cache", cache.shape, f"end in an even size of at most {head_size}")
    if has_values(positions) and tokens > 0:
        for extreme in map(int, positions.aminmax()):
            rule = f"be from 0 to {len(cache) - 1}, the last row of cos_sin_cache"
            require(0 <= extreme < len(cache), "a value of positions", extreme, rule)


def _rows_of_pairs(
    positions: Tensor, pairs: int, sections: list[int] | None, cache_mode: str
) -> list[int] | None:
    """Which row of `positions` each pair follows."""
    require_choice("cache_mode", cache_mode, ("default", "interleave"))
    if positions.dim() == 1:
        require(not any(sections or ()), "mrope_section", sections, "be zeros for 1-D positions")
        return None
    sections, count = sections or [], positions.shape[0]
    require(count in (3, 4), "positions", positions.shape, "have 3 or 4 rows")
    fits = len(sections) == count and min(sections) >= 0 and sum(sections) == pairs
    require(fits, "mrope_section", sections, f"have {count} lengths that sum to {pairs}")
    if cache_mode == "default":
        return [sum(pair >= end for end in accumulate(sections)) for pair in range(pairs)]
    require(count == 3, "positions", positions.shape, "have 3 rows for cache_mode 'interleave'")
    return [pair % 3 if pair < 3 * sections[1] else 0 for pair in range(pairs)]


def _embed(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cache: Tensor,
    head_size: int,
    mode: str,
    rows: list[int] | None,
) -> tuple[Tensor, Tensor]:
    angles = cache[positions] if rows is None else cache.gather(0, positions[rows * 2].T.long())
    cos, sin = angles[:, None].chunk(2, 2)
    first, second = (
        rotated_by_pairs(x.unflatten(1, (x.shape[1] // head_size, head_size)), cos, sin, mode)
        .flatten(1)
        .contiguous()
        for x in (query, key)
    )
    return first, second
