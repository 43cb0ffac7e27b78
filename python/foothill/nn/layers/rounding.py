"""Rounds the inputs of arithmetic that stays in float: the attention's, and block FP8's."""

import sys
from functools import partial
from typing import Any

import torch
from torch import Tensor

from foothill.checkpoint.containers.attention import Rounding, StoredAttention
from foothill.nn.layers._arrays import to_tensor

_LARGEST = {"int8": 127, "float8_e4m3fn": 448}
_PREFIX = "foothill_rounding_"


def rounded(
    x: Tensor, type: str, scale: Tensor | None = None, offset: Tensor | float = 0
) -> Tensor:
    """Without a scale, each row gets one by its peak."""
    values, largest = x.float(), _LARGEST[type]
    if scale is None:
        scale = (values.abs().amax(-1, keepdim=True) / largest).clamp_min(1e-30)
    steps = values / scale + offset
    if type == "int8":
        codes = steps.round().clamp(-128, largest)
    else:
        codes = steps.clamp(-largest, largest).to(getattr(torch, type)).float()
    return ((codes - offset) * scale).to(x.dtype)


class Fp8Inputs(torch.nn.Linear):
    """Its inputs are rounded to FP8, with a scale for each token and block."""

    def __init__(self, layer: Any, block: int) -> None:
        super().__init__(layer.in_features, layer.out_features, False, device="meta")
        self.weight, self.bias, self.block = layer.weight, layer.bias, block

    def forward(self, input: Tensor) -> Tensor:
        blocks = torch.nn.functional.pad(input, (0, -self.in_features % self.block))
        values = rounded(blocks.unflatten(-1, (-1, self.block)), "float8_e4m3fn")
        return super().forward(values.flatten(-2)[..., : self.in_features])


class _Rounder(torch.nn.Module):
    """Of [batch, heads, tokens, channels]."""

    scale: Tensor | None
    offset: Tensor | None

    def __init__(self, stored: Rounding, half: torch.dtype) -> None:
        super().__init__()
        self.kind = stored.type
        for name, entry in ("scale", stored.scale), ("offset", stored.offset):
            # Servers hold them in the model's type.
            table = None if entry is None else to_tensor(entry.read()).to(half).float().flatten()
            self.register_buffer(name, table, persistent=False)
        if stored.scale and not (self.scale is not None and self.scale.log().isfinite().all()):
            raise stored.scale.error(f"must be above 0, and within the range of {half}")

    def forward(self, x: Tensor) -> Tensor:
        def spread(table: Tensor) -> Tensor:
            return table.view(min(len(table), x.shape[1]), 1, -1).float()

        scale = None if self.scale is None else spread(self.scale)
        return rounded(x, self.kind, scale, 0 if self.offset is None else spread(self.offset))


class AttentionRounding(torch.nn.ModuleDict):
    """A child of an attention module, by the roles q, k and v."""

    def __init__(self, stored: StoredAttention, half: torch.dtype) -> None:
        super().__init__({role: _Rounder(each, half) for role, each in stored.roundings.items()})
        self.is_latent, self.was_applied = stored.is_latent, False
        self.latent: Tensor | None = None

    def forward(self, attention: Any, *qkv: Tensor) -> list[Tensor]:
        self.was_applied = True
        if self.is_latent:
            return self._absorbed(attention, *qkv)
        return [self[role](x) if role in self else x for role, x in zip("qkv", qkv, strict=True)]

    def round_latent(self, _: object, inputs: tuple[Tensor]) -> Tensor:
        (x,) = inputs
        latent: Tensor = self["k"](x.reshape(len(x), 1, -1, x.shape[-1]))
        self.latent = latent
        return latent.view(x.shape)

    def _absorbed(self, attention: Any, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """Servers multiply the query by the keys' weights, and round that."""
        latent, self.latent, width = self.latent, None, attention.qk_nope_head_dim
        if "q" not in self:
            return [query, key, value]
        if latent is None or latent.shape[2] != key.shape[2]:
            raise NotImplementedError(
                "this transformers does not cache the latent; upgrade it, or give use_cache=False"
            )
        weights = attention.kv_b_proj.weight.unflatten(0, (query.shape[1], -1))[:, :width]
        absorbed = self["q"](query[..., :width] @ weights)
        return [
            torch.cat([absorbed, query[..., width:]], -1),
            torch.cat([latent.expand(-1, key.shape[1], -1, -1), key[..., width:]], -1),
            value,
        ]

    def require_applied(self, attention: Any, *_: object) -> None:
        was_applied, self.was_applied = self.was_applied, False
        if not was_applied:
            raise NotImplementedError(
                f"{type(attention).__name__} does not call the attention function that Foothill "
                "set, so its quantized attention is not implemented"
            )


def round_attention(model: Any, stored: dict[str, StoredAttention], half: torch.dtype) -> None:
    """Through transformers' registry of attention functions."""
    from transformers import AttentionInterface, AttentionMaskInterface

    for name, each in stored.items():
        module = model.get_submodule(name)
        if not each.roundings:
            module.register_forward_hook(_require_every_token_chosen)
            continue
        module.rounding = rounding = AttentionRounding(each, half)
        module.register_forward_hook(rounding.require_applied)
        if each.is_latent:
            module.kv_b_proj.register_forward_pre_hook(rounding.round_latent)
        if not (base := module.config._attn_implementation).startswith(_PREFIX):
            AttentionInterface.register(_PREFIX + base, partial(_attend, base))
            AttentionMaskInterface.register(_PREFIX + base, AttentionMaskInterface()[base])
            module.config._attn_implementation = _PREFIX + base


def _attend(base: str, module: Any, *arguments: Any, **options: Any) -> Any:
    from transformers import AttentionInterface

    if hasattr(module, "rounding"):
        arguments = (*module.rounding(module, *arguments[:3]), *arguments[3:])
    eager = getattr(sys.modules[type(module).__module__], "eager_attention_forward", None)
    return AttentionInterface().get(base, eager)(module, *arguments, **options)


def _require_every_token_chosen(indexer: Any, _: object, chosen: Tensor) -> None:
    """Until then, an indexer's rounding changes nothing."""
    if chosen.max() >= indexer.index_topk:
        raise NotImplementedError(
            f"an INT8 indexer is implemented for contexts of up to {indexer.index_topk} tokens"
        )
