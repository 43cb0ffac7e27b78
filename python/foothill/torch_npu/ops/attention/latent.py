"""The steps around latent attention, whose cache has one normed and one rotated row a token."""

from typing import Any

import torch
from torch import Tensor

from foothill._error import lacking, refusal
from foothill.torch_npu._backends import backend_for, tensor_of
from foothill.torch_npu._dispatch.operands import (
    FLOATS,
    require,
    require_choice,
    require_like,
    require_none,
    require_tensors,
    write_back,
)
from foothill.torch_npu._dispatch.registry import (
    composite_operator,
    inner_operator,
    known_as,
    operator,
)
from foothill.torch_npu._dispatch.signature import InPlace, Signature
from foothill.torch_npu.ops.attention.rotary import npu_interleave_rope
from foothill.torch_npu.ops.matmul import npu_quant_matmul
from foothill.torch_npu.ops.norm import npu_rms_norm
from foothill.torch_npu.ops.quantize import npu_dynamic_quant

__all__ = ["npu_kv_rmsnorm_rope_cache", "npu_mla_prolog_v3", "npu_transpose_batchmatmul"]

LATENT_WIDTH, ROTARY_WIDTH = 512, 64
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
    tables = k_rope_scale, c_kv_scale, k_rope_offset, c_kv_offset
    rows = _npu_kv_rmsnorm_rope_cache_(
        kv, gamma, cos, sin, index, k_cache, ckv_cache, *tables, epsilon, cache_mode, is_output_kv
    )
    return k_cache, ckv_cache, *rows


@inner_operator
def _npu_kv_rmsnorm_rope_cache_(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: InPlace,
    ckv_cache: InPlace,
    k_rope_scale: Tensor | None,
    c_kv_scale: Tensor | None,
    k_rope_offset: Tensor | None,
    c_kv_offset: Tensor | None,
    epsilon: float,
    cache_mode: str,
    is_output_kv: bool,
) -> tuple[Tensor, Tensor]:
    backend = backend_for(kv)
    x = backend.view("kv", kv)
    inputs = {"gamma": gamma, "cos": cos, "sin": sin, "index": index}
    caches = backend.view("k_cache", k_cache), backend.view("ckv_cache", ckv_cache)
    tables = {"k_rope_scale": k_rope_scale, "c_kv_scale": c_kv_scale}
    tables |= {"k_rope_offset": k_rope_offset, "c_kv_offset": c_kv_offset}
    rotated, normed = (
        backend.allocate((*x.shape[:-1], width) if is_output_kv else (0,), x.type)
        for width in (ROTARY_WIDTH, LATENT_WIDTH)
    )
    backend.call(
        "aclnnKvRmsNormRopeCache",
        x,
        *(backend.view(name, each) for name, each in inputs.items()),
        *caches,
        *(backend.view(name, each) for name, each in tables.items()),
        *(epsilon, cache_mode, is_output_kv, rotated, normed),
    )
    write_back(caches, (k_cache, ckv_cache))
    return tensor_of(rotated), tensor_of(normed)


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
        *(None, None, None, None),
        rmsnorm_epsilon_ckv,
        "PA" if cache_mode == "PA_BSND" else cache_mode,
        False,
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
