"""The gated delta rule of Qwen3-Next and Qwen3.5, and the short convolution before it.

For each head, a token decays the state S [K, V] by exp(g), adds k (beta (v - k S)), and reads q S.
Prefill does that for a chunk of tokens at once, from the w and u that a Triton kernel has made.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn import functional

from foothill._error import lacking
from foothill.torch_npu._device.capture import reads_values
from foothill.torch_npu._dispatch.operands import has_values, require, require_choice, require_none
from foothill.torch_npu._dispatch.signature import InPlace
from foothill.torch_npu.ops import norm
from foothill.vllm_ascend.operators._table import custom


@custom
def npu_gemma_rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    return norm.npu_gemma_rms_norm(x, gamma, epsilon)


@custom
def npu_fused_gdn_gating(
    A_log: Tensor,  # noqa: N803
    a: Tensor,
    b: Tensor,
    dt_bias: Tensor,
    beta: float = 1.0,
    threshold: float = 20.0,
) -> tuple[Tensor, Tensor]:
    """Returns g and beta, as [1, tokens, heads]."""
    g = -A_log.float().exp() * functional.softplus(a.float() + dt_bias.float(), beta, threshold)
    return g[None], b.float().sigmoid().to(b.dtype)[None]


@custom
@reads_values
def npu_causal_conv1d_custom(
    output: InPlace,
    x: Tensor,
    weight: Tensor,
    conv_state: InPlace,
    bias_opt: Tensor | None,
    query_start_loc_opt: Tensor,
    cache_indices_opt: Tensor,
    initial_state_mode_opt: Tensor | None,
    num_accepted_tokens_opt: Tensor | None,
    activation_mode: int,
    pad_slot_id: int,
    run_mode: int,
) -> None:
    """x is [tokens, channels] and weight [taps, channels]. A slot keeps the last inputs."""
    require_none(num_accepted_tokens_opt=num_accepted_tokens_opt)
    require_choice("activation_mode", activation_mode, (0, 1))
    require_choice("run_mode", run_mode, (0, 1))
    kept = len(weight) - 1
    rule = f"be [slots, {kept} or more, {x.shape[1]}]"
    fits = conv_state.shape[1] >= kept and conv_state.shape[2] == x.shape[1]
    require(fits, "conv_state", conv_state.shape, rule)
    if not has_values(x):
        return
    spans = list(pairwise(query_start_loc_opt.tolist()))
    slots = cache_indices_opt.reshape(len(cache_indices_opt), -1)[:, 0].tolist()
    modes = initial_state_mode_opt
    continues = [run_mode == 1] * len(spans) if modes is None else modes.tolist()
    for i, (first, end) in enumerate(spans):
        if first == end or slots[i] == pad_slot_id:
            continue
        state = conv_state[slots[i], :kept]
        inputs = torch.cat([state if continues[i] else torch.zeros_like(state), x[first:end]])
        y = (inputs.float().unfold(0, len(weight), 1) * weight.float().T).sum(2)
        y = y if bias_opt is None else y + bias_opt
        output[first:end] = functional.silu(y) if activation_mode else y
        state.copy_(inputs[len(inputs) - kept :])


@custom
@reads_values
def npu_recurrent_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    state: InPlace,
    *,
    beta: Tensor,
    scale: float,
    actual_seq_lengths: Tensor,
    ssm_state_indices: Tensor,
    num_accepted_tokens: Tensor | None = None,
    g: Tensor | None = None,
    gk: Tensor | None = None,
) -> Tensor:
    """A token at a time. `state` is [slots, heads, V, K], and each token names the slot it leaves.

    The lengths follow the number of tokens before the first sequence.
    """
    require_none(num_accepted_tokens=num_accepted_tokens, gk=gk)
    out = torch.zeros_like(value, memory_format=torch.contiguous_format)
    if not has_values(query):
        return out
    q, k = (_for_each_head(x, value.shape[1])[..., None] for x in (query, key))
    slots = ssm_state_indices.tolist()
    for first, end in pairwise(accumulate(actual_seq_lengths.tolist())):
        for token in range(first, end):
            if token == first:
                memory = state[slots[first]].float()
            memory = memory if g is None else memory * g[token, :, None, None].exp()
            news = (value[token, ..., None] - memory @ k[token]) * beta[token, :, None, None]
            memory = memory + news * k[token].mT
            out[token] = (memory @ q[token])[..., 0] * scale
            state[slots[token]] = memory
    return out


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    return x.float().repeat_interleave(heads // x.shape[1], 1)


def _chunks(name: str, starts: list[int], size: int, x: Tensor) -> Iterator[tuple[int, slice]]:
    """Each one's sequence and tokens, for x [1, heads, tokens, width]."""
    require(len(x) == 1, name, x.shape, "have a batch of 1, with cu_seqlens")
    for sequence, (start, end) in enumerate(pairwise(starts)):
        for first in range(start, end, size):
            yield sequence, slice(first, min(first + size, end))


def _require_usual_form(**options: bool) -> None:
    for name in (name for name, is_on in options.items() if is_on):
        raise lacking(f"{name} is True; that")


@custom
def chunk_gated_delta_rule_fwd_h(
    k: Tensor,
    w: Tensor,
    u: Tensor,
    *,
    g: Tensor,
    gk: Tensor | None,
    initial_state: Tensor,
    output_final_state: bool,
    chunk_size: int,
    save_new_value: bool,
    cu_seqlens: list[int],
    chunk_indices: list[int] | None,
    use_exp2: bool,
    transpose_state_layout: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the state before each chunk, what each token adds, and each sequence's last state.

    `g` holds running sums within a chunk. `chunk_indices` follows from the other arguments.
    """
    require_none(gk=gk)
    _require_usual_form(use_exp2=use_exp2, transpose_state_layout=transpose_state_layout)
    chunks, keys = list(_chunks("k", cu_seqlens, chunk_size, k)), _for_each_head(k, u.shape[1])[0]
    before = k.new_empty((1, u.shape[1], len(chunks), *initial_state.shape[2:]))
    news, states = torch.zeros_like(u), initial_state.to(torch.float32, copy=True)
    for i, (sequence, tokens) in enumerate(chunks):
        state, decay = states[sequence], g[0, :, tokens, None]
        before[0, :, i] = state
        news[0, :, tokens] = added = u[0, :, tokens] - w[0, :, tokens].float() @ state
        added = added * (decay[:, -1:] - decay).exp()
        states[sequence] = state * decay[:, -1:].exp() + keys[:, tokens].mT @ added
    return before, news, states.to(initial_state.dtype)


@custom
def chunk_fwd_o(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    h: Tensor,
    scale: float,
    *,
    g: Tensor,
    g_gamma: Tensor | None,
    cu_seqlens: list[int],
    chunk_indices: list[int] | None,
    chunk_size: int,
    transpose_state_layout: bool,
) -> Tensor:
    """Each token reads the state before its chunk, and what the chunk has added up to it."""
    require_none(g_gamma=g_gamma)
    _require_usual_form(transpose_state_layout=transpose_state_layout)
    queries, keys = (_for_each_head(x, v.shape[1])[0] for x in (q, k))
    out = torch.zeros_like(v)
    for i, (_, tokens) in enumerate(_chunks("q", cu_seqlens, chunk_size, q)):
        own, decay = queries[:, tokens], g[0, :, tokens, None]
        scores = (own @ keys[:, tokens].mT * (decay - decay.mT).exp()).tril()
        earlier = own @ h[0, :, i].float() * decay.exp()
        out[0, :, tokens] = (earlier + scores @ v[0, :, tokens].float()) * scale
    return out
