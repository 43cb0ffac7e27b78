"""The scales and offsets of INT8 keys and values: a value is (code + offset) * scale."""

from typing import NamedTuple

import torch
from torch import Tensor

from foothill.torch_npu._dispatch.operands import require, require_choice, require_tensors

Given = tuple[Tensor | None, Tensor | None, int]
"""A scale, an offset and their mode."""

_PER_CHANNEL, _PER_TOKEN, _PER_HEAD, _PER_TOKEN_AND_HEAD, _PER_SLOT, _PER_SLOT_AND_HEAD = range(6)


class Dequantizer(NamedTuple):
    """Its tables are [sequences or blocks, tokens, heads, width], or 1 along any of those."""

    scale: Tensor | None = None
    offset: Tensor | None = None
    mode: int = _PER_CHANNEL

    def __call__(self, codes: Tensor, sequence: int, blocks: Tensor | None) -> Tensor:
        def rows(table: Tensor) -> Tensor:
            if self.mode >= _PER_SLOT:
                return table[blocks].flatten(0, 1)[: len(codes)]
            return table[0 if self.mode in (_PER_CHANNEL, _PER_HEAD) else sequence, : len(codes)]

        if self.scale is None:
            return codes
        values = codes.float() if self.offset is None else codes.float() + rows(self.offset)
        return values * rows(self.scale)


def dequantizers(
    query: Tensor,
    k: Tensor,
    v: Tensor,
    lengths: list[int],
    is_paged: bool,
    is_tiled: bool,
    key: Given,
    value: Given,
    both: Given,
) -> tuple[Dequantizer, Dequantizer]:
    """For keys and values by head. The separate arguments win over the older, stacked ones."""
    given = {"key_antiquant": key, "value_antiquant": value}
    if k.dtype != torch.int8:
        for name, (scale, offset, mode) in (given | {"antiquant": both}).items():
            for part, table in ("scale", scale), ("offset", offset):
                require(table is None, f"{name}_{part}", "given", "be None unless key is int8")
            require(mode == 0, f"{name}_mode", mode, "be 0 unless key is int8")
        return Dequantizer(), Dequantizer()
    if all(table is None for table in (*key[:2], *value[:2])) and both[0] is not None:
        given = _unstacked(*both)
    (key_scale, key_offset, key_mode), (value_scale, value_offset, value_mode) = given.values()
    fits = key_scale is not None and value_scale is not None
    rule = "be given for an int8 key, with value_antiquant_scale"
    require(fits, "key_antiquant_scale", None if key_scale is None else "alone", rule)
    fits = (key_offset is None) == (value_offset is None) and not (
        is_tiled and key_offset is not None
    )
    rule = "be given for both keys and values or for neither, and not for a tiled cache"
    require(fits, "an antiquant offset", "given", rule)
    require_choice("key_antiquant_mode", key_mode, range(6 if is_paged else _PER_SLOT))
    fits = value_mode == key_mode or (key_mode, value_mode) == (_PER_CHANNEL, _PER_TOKEN)
    require(
        fits, "value_antiquant_mode", value_mode, f"be the key's, {key_mode}, or 1 if that is 0"
    )
    first, second = (
        _checked(name, *tables, query, x, lengths)
        for (name, tables), x in zip(given.items(), (k, v), strict=True)
    )
    return first, second


def _unstacked(scale: Tensor | None, offset: Tensor | None, mode: int) -> dict[str, Given]:
    require_choice("antiquant_mode", mode, (_PER_CHANNEL, _PER_TOKEN))

    def half(part: str, table: Tensor | None, i: int) -> Tensor | None:
        if table is None:
            return None
        rule = "have a first axis of 2, for keys and values"
        require(table.shape[:1] == (2,), f"antiquant_{part}", table.shape, rule)
        return table[i] if table.dim() > 1 else table[i, None]

    return {
        f"each {name} part of antiquant": (half("scale", scale, i), half("offset", offset, i), mode)
        for i, name in enumerate(("key", "value"))
    }


def _checked(
    name: str,
    scale: Tensor | None,
    offset: Tensor | None,
    mode: int,
    query: Tensor,
    x: Tensor,
    lengths: list[int],
) -> Dequantizer:
    assert scale is not None
    dtype = query.dtype if mode in (_PER_CHANNEL, _PER_HEAD) else torch.float32
    tables = {f"{name}_scale": scale, f"{name}_offset": offset}
    require_tensors(query, (dtype,), (1, 2, 3, 4), **tables)
    heads, width = x.shape[-2:]
    count, tokens = len(lengths), max(*lengths, scale.shape[-1], 0)
    channels = [(heads, 1, width), (heads, width), (heads * width,)]
    by_mode: dict[int, list[tuple[int, ...]]] = {
        _PER_CHANNEL: [(1,), *channels, *((1, *shape) for shape in channels)],
        _PER_TOKEN: [(count, tokens), (1, count, tokens)],
        _PER_HEAD: [(heads,)],
        _PER_TOKEN_AND_HEAD: [(count, heads, tokens)],
        _PER_SLOT: [(x.shape[0], x.shape[1])],
        _PER_SLOT_AND_HEAD: [(x.shape[0], heads, x.shape[1])],
    }
    shapes = by_mode[mode]
    rule = f"be {' or '.join(str(list(shape)) for shape in shapes)} in mode {mode}"
    require(scale.shape in shapes, f"{name}_scale", scale.shape, rule)
    if offset is not None:
        require(offset.shape == scale.shape, f"{name}_offset", offset.shape, "be like its scale")

    def spread(table: Tensor) -> Tensor:
        if mode in (_PER_CHANNEL, _PER_HEAD):
            return table.reshape(1, 1, min(heads, table.numel()), -1)
        if mode in (_PER_TOKEN, _PER_SLOT):
            return table.reshape(*table.shape[-2:], 1, 1)
        return table.mT[..., None]

    return Dequantizer(spread(scale), None if offset is None else spread(offset), mode)
