"""The steps around latent attention, whose cache has one normed and one rotated row a token."""

from typing import Any

import torch
from torch import Tensor

from foothill._error import lacking, refusal
from foothill.torch_npu._device.capture import reads_values
from foothill.torch_npu._dispatch.operands import (
    FLOATS,
    HALVES,
    has_values,
    require,
    require_choice,
    require_like,
    require_none,
    require_tensors,
)
from foothill.torch_npu._dispatch.registry import (
    composite_operator,
    inner_operator,
    known_as,
    operator,
)
from foothill.torch_npu._dispatch.signature import InPlace, Signature
from foothill.torch_npu.ops.attention import cache
from foothill.torch_npu.ops.attention._sequences import LATENT_WIDTH, ROTARY_WIDTH
from foothill.torch_npu.ops.attention.rotary import npu_interleave_rope
from foothill.torch_npu.ops.matmul import npu_quant_matmul
from foothill.torch_npu.ops.norm import npu_rms_norm
from foothill.torch_npu.ops.quantize import npu_dynamic_quant

__all__ = ["npu_kv_rmsnorm_rope_cache", "npu_mla_prolog_v3", "npu_transpose_batchmatmul"]

_HEAD_SIZE = 128


@operator
def npu_transpose_batchmatmul(
    input: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    perm_x1: list[int] | None = None,
    perm_x2: list[int] | None = None,
    perm_y: list[int] | None = None,
    batch_split_factor: int = 1,
) -> Tensor:
    """[B, M, K] times [B, K, N], once each is permuted. The result is [M, B, N]."""
    require_none(bias=bias, scale=scale)
    if batch_split_factor != 1:
        raise lacking(f"batch_split_factor is {batch_split_factor}; that")
    require_tensors(input, FLOATS, (3,), input=input)
    require_tensors(input, (input.dtype,), (3,), weight=weight)
    perm_x1, perm_x2 = perm_x1 or [0, 1, 2], perm_x2 or [0, 1, 2]
    require_choice("perm_x1", perm_x1, ([0, 1, 2], [1, 0, 2]))
    require_choice("perm_x2", perm_x2, ([0, 1, 2], [0, 2, 1]))
    require(perm_y in (None, [1, 0, 2]), "perm_y", perm_y, "be [1, 0, 2]")
    x, w = input.permute(perm_x1), weight.mT if perm_x2[1] == 2 else weight
    rule = f"be [{x.shape[0]}, {x.shape[2]}, N] after perm_x2"
    require(w.shape[:2] == (x.shape[0], x.shape[2]), "weight", weight.shape, rule)
    return torch.bmm(x, w).transpose(0, 1).contiguous()


@composite_operator
def npu_kv_rmsnorm_rope_cache(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    *,
    k_rope_scale: Tensor | None = None,
    c_kv_scale: Tensor | None = None,
    k_rope_offset: Tensor | None = None,
    c_kv_offset: Tensor | None = None,
    epsilon: float = 1e-05,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Changes both caches in place. Returns them, and on request the rotated and normed rows."""
    require_none(
        k_rope_scale=k_rope_scale,
        c_kv_scale=c_kv_scale,
        k_rope_offset=k_rope_offset,
        c_kv_offset=c_kv_offset,
    )
    if cache_mode in ("PA_BLK_BNSD", "PA_BLK_NZ"):
        raise lacking(f"cache_mode is {cache_mode!r}; that")
    require_choice("cache_mode", cache_mode, ("Norm", "PA", "PA_BNSD", "PA_NZ"))
    fits = not is_output_kv or cache_mode != "Norm"
    require(fits, "is_output_kv", is_output_kv, "be False in cache_mode 'Norm'")
    rows = _npu_kv_rmsnorm_rope_cache_(
        kv, gamma, cos, sin, index, k_cache, ckv_cache, epsilon, cache_mode
    )
    rotated, normed = rows if is_output_kv else (each.flatten()[:0] for each in rows)
    return k_cache, ckv_cache, rotated, normed


@inner_operator
@reads_values
def _npu_kv_rmsnorm_rope_cache_(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: InPlace,
    ckv_cache: InPlace,
    epsilon: float,
    cache_mode: str,
) -> tuple[Tensor, Tensor]:
    require_tensors(kv, HALVES, (4,), kv=kv, ckv_cache=ckv_cache)
    batch, _, tokens, _ = kv.shape
    require_like(kv, kv.dtype, (batch, 1, tokens, LATENT_WIDTH + ROTARY_WIDTH), kv=kv)
    require_like(kv, kv.dtype, (LATENT_WIDTH,), gamma=gamma)
    is_paged = cache_mode != "Norm"
    require_like(kv, torch.int64, (batch * tokens,) if is_paged else (batch, tokens), index=index)
    leading = (*ckv_cache.shape[:2], 1) if is_paged else (batch, 1, ckv_cache.shape[2])
    require_like(kv, kv.dtype, (*leading, LATENT_WIDTH), ckv_cache=ckv_cache)
    require_like(kv, kv.dtype, (*leading, ROTARY_WIDTH), k_cache=k_cache)
    normed = npu_rms_norm(kv[..., :LATENT_WIDTH], gamma, epsilon)[0]
    rotated = npu_interleave_rope(kv[..., LATENT_WIDTH:], cos, sin)
    caches = [k_cache.detach(), ckv_cache.detach()]
    if cache_mode == "PA_NZ":
        for name, each in zip(("k_cache", "ckv_cache"), caches, strict=True):
            rule = "be dense within a block in cache_mode 'PA_NZ'"
            require(each[:1].is_contiguous(), f"the stride of {name}", each.stride(), rule)
        caches = [x.view(x.shape[0], x.shape[3] // 16, x.shape[1], 16) for x in caches]
    elif not is_paged:  # Each sequence has one block.
        caches, length = [each.transpose(1, 2) for each in caches], leading[2]
        if has_values(index) and index.numel():
            last = int(index.max())
            require(last < length, "a value of index", last, f"be below the caches' {length} rows")
        starts = torch.arange(batch, device=index.device)[:, None] * length
        index = torch.where(index < 0, -1, index + starts).flatten()
    keys, values = (each.flatten(0, 2)[:, None] for each in (rotated, normed))
    cache.write_rows(keys, values, caches[0], caches[1], "index", index, cache_mode == "PA_NZ")
    return rotated, normed


@inner_operator
def _npu_mla_prolog_v3_(
    token_x: Tensor,
    weight_dq: Tensor,
    weight_uq_qr: Tensor,
    weight_uk: Tensor,
    weight_dkv_kr: Tensor,
    rmsnorm_gamma_cq: Tensor,
    rmsnorm_gamma_ckv: Tensor,
    rope_sin: Tensor,
    rope_cos: Tensor,
    kv_cache: InPlace,
    kr_cache: InPlace,
    *,
    cache_index: Tensor | None = None,
    dequant_scale_x: Tensor | None = None,
    dequant_scale_w_dq: Tensor | None = None,
    dequant_scale_w_uq_qr: Tensor | None = None,
    dequant_scale_w_dkv_kr: Tensor | None = None,
    quant_scale_ckv: Tensor | None = None,
    quant_scale_ckr: Tensor | None = None,
    smooth_scales_cq: Tensor | None = None,
    actual_seq_len: Tensor | None = None,
    k_nope_clip_alpha: Tensor | None = None,
    rmsnorm_epsilon_cq: float = 1e-05,
    rmsnorm_epsilon_ckv: float = 1e-05,
    cache_mode: str = "PA_BSND",
    query_norm_flag: bool = False,
    weight_quant_mode: int = 0,
    kv_cache_quant_mode: int = 0,
    query_quant_mode: int = 0,
    ckvkr_repo_mode: int = 0,
    quant_scale_repo_mode: int = 0,
    tile_size: int = 128,
    qc_qr_scale: float = 1.0,
    kc_scale: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    require_none(
        quant_scale_ckv=quant_scale_ckv,
        quant_scale_ckr=quant_scale_ckr,
        smooth_scales_cq=smooth_scales_cq,
        actual_seq_len=actual_seq_len,
        k_nope_clip_alpha=k_nope_clip_alpha,
    )
    for name, given, implemented in (
        ("the number of token_x's axes", token_x.dim(), (2,)),
        ("cache_mode", cache_mode, ("PA_BSND", "PA_NZ")),
        ("weight_quant_mode", weight_quant_mode, (0, 2)),
        ("kv_cache_quant_mode", kv_cache_quant_mode, (0,)),
        ("query_quant_mode", query_quant_mode, (0,)),
        ("ckvkr_repo_mode", ckvkr_repo_mode, (0,)),
        ("quant_scale_repo_mode", quant_scale_repo_mode, (0,)),
        ("tile_size", tile_size, (128,)),
        ("qc_qr_scale", qc_qr_scale, (1,)),
        ("kc_scale", kc_scale, (1,)),
    ):
        if given not in implemented:
            raise lacking(f"{name} is {given!r}; that")
    floats, is_int8 = torch.bfloat16, weight_quant_mode == 2
    operands = torch.int8 if is_int8 else floats
    require_tensors(token_x, (operands,), (2,), token_x=token_x, weight_dq=weight_dq)
    require_tensors(token_x, (floats,), (3,), weight_uk=weight_uk)
    require_tensors(token_x, (floats,), (4,), kv_cache=kv_cache)
    tokens, rank, heads = token_x.shape[0], weight_dq.shape[1], weight_uk.shape[0]
    require_like(token_x, floats, (heads, _HEAD_SIZE, LATENT_WIDTH), weight_uk=weight_uk)
    require_like(token_x, floats, (rank,), rmsnorm_gamma_cq=rmsnorm_gamma_cq)
    require_like(token_x, floats, (LATENT_WIDTH,), rmsnorm_gamma_ckv=rmsnorm_gamma_ckv)
    require_like(token_x, floats, (tokens, ROTARY_WIDTH), rope_sin=rope_sin, rope_cos=rope_cos)
    require_like(token_x, floats, (*kv_cache.shape[:2], 1, LATENT_WIDTH), kv_cache=kv_cache)
    require_like(token_x, floats, (*kv_cache.shape[:2], 1, ROTARY_WIDTH), kr_cache=kr_cache)
    if cache_index is None:
        raise refusal("cache_index is None; it must hold a slot for each token")
    require_like(token_x, torch.int64, (tokens,), cache_index=cache_index)

    def vector(name: str, scale: Tensor | None, *shape: int) -> Tensor | None:
        rule = "be given in weight_quant_mode 2, and only then"
        require((scale is not None) == is_int8, name, None if scale is None else "given", rule)
        require_like(token_x, torch.float32, shape, **{name: scale})
        return None if scale is None else scale.flatten()

    def project(
        x: Tensor, of_x: Tensor | None, name: str, w: Tensor, of_w: Tensor | None, width: int
    ) -> Tensor:
        require_like(token_x, operands, (x.shape[1], width), **{f"weight_{name}": w})
        if (scale := vector(f"dequant_scale_w_{name}", of_w, 1, width)) is None:
            return torch.mm(x, w)
        return npu_quant_matmul(x, w, scale, pertoken_scale=of_x, output_dtype=floats)

    x = token_x, vector("dequant_scale_x", dequant_scale_x, tokens, 1)
    kv = project(*x, "dkv_kr", weight_dkv_kr, dequant_scale_w_dkv_kr, LATENT_WIDTH + ROTARY_WIDTH)
    low = project(*x, "dq", weight_dq, dequant_scale_w_dq, rank)
    low = npu_rms_norm(low, rmsnorm_gamma_cq, rmsnorm_epsilon_cq)[0]
    low, of_low = npu_dynamic_quant(low) if is_int8 else (low, None)
    width = _HEAD_SIZE + ROTARY_WIDTH
    q = project(low, of_low, "uq_qr", weight_uq_qr, dequant_scale_w_uq_qr, heads * width)
    q, angles = q.view(tokens, heads, 1, width), (rope_cos[:, None, None], rope_sin[:, None, None])
    _npu_kv_rmsnorm_rope_cache_(
        kv[:, None, None],
        rmsnorm_gamma_ckv,
        *angles,
        cache_index,
        kr_cache,
        kv_cache,
        rmsnorm_epsilon_ckv,
        cache_mode,
    )
    return (
        npu_transpose_batchmatmul(q[:, :, 0, :_HEAD_SIZE], weight_uk, perm_x1=[1, 0, 2]),
        npu_interleave_rope(q[..., _HEAD_SIZE:], *angles)[:, :, 0],
        low,
        low.new_empty(0) if of_low is None else of_low[:, None],
    )


@composite_operator
@known_as(
    "npu::npu_mla_prolog_v3",
    Signature(_npu_mla_prolog_v3_).schema.partition(" -> ")[0]
    + " -> (Tensor, Tensor, Tensor?, Tensor?, Tensor?)",
)
def npu_mla_prolog_v3(*args: Any, **options: Any) -> tuple[Tensor | None, ...]:
    """From hidden states to the cache and the query's two parts, as the separate operators do it.

    The third result is the scale of a quantized query. The last two are the normed query of low
    rank and its scale, with `query_norm_flag`.
    """
    query, rope, low, scale = _npu_mla_prolog_v3_(*args, **options)
    if not options.get("query_norm_flag"):
        return query, rope, None, None, None
    return query, rope, None, low, scale if options.get("weight_quant_mode") else None
