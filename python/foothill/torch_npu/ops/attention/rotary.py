"""Rotary embedding, in float32 and rounded once."""

import torch
from torch import Tensor

from foothill.settings import soc_family
from foothill.torch_npu._backends import backend_for, tensor_of
from foothill.torch_npu._dispatch.gradients import Gradients, mark_changed
from foothill.torch_npu._dispatch.operands import require, require_choice, write_back
from foothill.torch_npu._dispatch.registry import (
    composite_operator,
    inner_operator,
    known_as,
    operator,
    with_gradient,
)
from foothill.torch_npu._dispatch.signature import InPlace

__all__ = [
    "_npu_rotary_embedding",
    "npu_apply_rotary_pos_emb",
    "npu_interleave_rope",
    "npu_mrope",
    "npu_rotary_mul",
]

# As the C API numbers them.
_MODES = {"half": 0, "interleave": 1, "quarter": 2, "interleave-half": 3}
_LAYOUTS = {"BSND": 1, "SBND": 2, "BNSD": 3, "TND": 4}
_CACHE_MODES = {"default": 0, "interleave": 1}


def _rotary_gradients(
    gradients: list[Tensor],
    self: Tensor,
    r1: Tensor,
    r2: Tensor,
    rotary_mode: str,
    rotate: Tensor | None,
) -> Gradients:
    x, of_y, of_matrix = self.float(), gradients[0].float(), None
    of_own, of_turned = of_y * r1.to(self.dtype), of_y * r2.to(self.dtype)
    if rotate is not None:
        turned, of_x = x @ rotate.float(), of_own + of_turned @ rotate.float().T
        of_matrix = x.flatten(0, -2).T @ of_turned.flatten(0, -2)
    else:
        reorders = rotary_mode == "interleave-half"
        mode, ones = "half" if reorders else rotary_mode, x.new_ones(1, 1, x.shape[-1])
        x = torch.cat([x[..., ::2], x[..., 1::2]], -1) if reorders else x
        # The transpose of a quarter turn is its negative.
        turned, back = (npu_rotary_mul(each, 0 * ones, ones, mode) for each in (x, of_turned))
        of_x = of_own - back
        of_x = torch.stack(of_x.chunk(2, -1), -1).flatten(-2) if reorders else of_x
    of_cos, of_sin = (of_y * x).sum_to_size(r1.shape), (of_y * turned).sum_to_size(r2.shape)
    return {"self": of_x, "r1": of_cos, "r2": of_sin, "rotate": of_matrix}


def _rotary_tangent(
    tangents: dict[str, Tensor],
    self: Tensor,
    r1: Tensor,
    r2: Tensor,
    rotary_mode: str,
    rotate: Tensor | None,
) -> Tensor:
    """The result is linear in x, in the two tables together, and in the matrix."""
    total = npu_rotary_mul(tangents["self"], r1, r2, rotary_mode, rotate)
    total = total + npu_rotary_mul(self, tangents["r1"], tangents["r2"], rotary_mode, rotate)
    if rotate is None:
        return total
    return total + npu_rotary_mul(self, torch.zeros_like(r1), r2, rotary_mode, tangents["rotate"])


vars(_rotary_gradients)["tangent"] = _rotary_tangent


@operator
@with_gradient(_rotary_gradients)
def npu_rotary_mul(
    self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    """`r1` is the cosine and `r2` the sine. A matrix `rotate` takes the place of the mode."""
    require_choice("rotary_mode", rotary_mode, _MODES)
    if rotary_mode == "quarter":  # Elsewhere, the C API takes its number for "half".
        require(soc_family() == "950", "rotary_mode", rotary_mode, "run under the 950's profile")
    backend = backend_for(self)
    x = backend.view("self", self)
    if not r1.dtype == r2.dtype == self.dtype:
        r1, r2 = (each.to(self.dtype) if each.is_floating_point() else each for each in (r1, r2))
    tables = backend.view("r1", r1), backend.view("r2", r2)
    y, matrix = backend.allocate(x.shape, x.type), backend.view("rotate", rotate)
    backend.call("aclnnRotaryPositionEmbeddingV2", x, *tables, _MODES[rotary_mode], matrix, y)
    return tensor_of(y)


@operator
def npu_interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Moves the even values before the odd ones, turns them as halves, and keeps that order."""
    backend = backend_for(x)
    operands = backend.view("x", x), backend.view("cos", cos), backend.view("sin", sin)
    y = backend.allocate(x.shape, operands[0].type)
    backend.call("aclnnInterleaveRope", *operands, y)
    return tensor_of(y)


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
    require_choice("layout", layout, _LAYOUTS)
    backend = backend_for(query)
    both = backend.view("query", query), backend.view("key", key)
    tables = backend.view("cos", cos), backend.view("sin", sin)
    backend.call("aclnnApplyRotaryPosEmbV2", *both, *tables, _LAYOUTS[layout], rotary_mode)
    write_back(both, (query, key))


@operator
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
    mode, order = rotary_mode or "half", cache_mode or "default"
    require_choice("rotary_mode", mode, ("half", "interleave", "interleaved"))
    require_choice("cache_mode", order, _CACHE_MODES)
    backend = backend_for(query)
    both = backend.view("query", query), backend.view("key", key)
    first, second = (backend.allocate(x.shape, x.type) for x in both)
    table = backend.view("cos_sin_cache", cos_sin_cache)
    operands = backend.view("positions", positions), *both, table
    options = mrope_section or [0, 0, 0], head_size, mode == "half", _CACHE_MODES[order]
    backend.call("aclnnRopeWithSinCosCacheV2", *operands, *options, first, second)
    return tensor_of(first), tensor_of(second)


@operator
@known_as("atb::_npu_rotary_embedding")
def _npu_rotary_embedding(
    positions: Tensor,
    query: InPlace,
    key: InPlace,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox_style: bool,
) -> None:
    """npu_mrope on whole heads, in place."""
    backend = backend_for(query)
    both = backend.view("query", query), backend.view("key", key)
    table = backend.view("cos_sin_cache", cos_sin_cache)
    rule = f"end in head_size, {head_size}"
    require(table.size(-1) == head_size, "cos_sin_cache", cos_sin_cache.shape, rule)
    operands = backend.view("positions", positions), *both, table, None
    backend.call("foothillRopeInPlace", *operands, head_size, is_neox_style)
    write_back(both, (query, key))
