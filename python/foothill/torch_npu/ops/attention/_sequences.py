"""The layouts, lengths and sparse modes of training attention."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from foothill._error import lacking
from foothill.torch_npu._dispatch.operands import (
    has_values,
    require,
    require_choice,
    require_tensors,
)
from foothill.torch_npu.ops.attention._arithmetic import Sight

TEMPLATE = 2048
UNLIMITED = 2147483647


def by_head(name: str, x: Tensor, layout: str, heads: int) -> Tensor:
    """[tokens, heads, width] in TND, and else [batch, tokens, heads, width]."""
    if layout.endswith("H"):
        fits = x.shape[2] > 0 and x.shape[2] % heads == 0
        require(fits, name, x.shape, f"end in a multiple of its {heads} heads")
        x = x.unflatten(2, (heads, x.shape[2] // heads))
        return x if layout == "BSH" else x.transpose(0, 1)
    require(x.shape[layout.index("N")] == heads, name, x.shape, f"have {heads} heads in {layout}")
    return x.movedim(layout.index("N"), -2)


def in_layout(x: Tensor, layout: str) -> Tensor:
    """The inverse of by_head."""
    if layout.endswith("H"):
        return (x if layout == "BSH" else x.transpose(0, 1)).flatten(2).contiguous()
    return x.movedim(-2, layout.index("N")).contiguous()


def require_matching(query: Tensor, key: Tensor, value: Tensor) -> None:
    """Of tensors by head."""
    heads, width = query.shape[-2:]
    fits = key.shape[-2] > 0 and heads % key.shape[-2] == 0
    require(fits, "the number of key heads", key.shape[-2], f"divide the query's {heads}")
    require(key.shape[-1] == width, "the key's head size", key.shape[-1], f"be the query's {width}")
    rule = f"be like the key, {list(key.shape)}, but for its head size"
    require(value.shape[:-1] == key.shape[:-1], "value, by head,", value.shape, rule)


def lengths_from_totals(name: str, totals: list[int] | None, tokens: int) -> list[int]:
    require(
        totals or not tokens, name, totals, "hold running totals of the sequences' lengths in TND"
    )
    lengths = [end - start for start, end in pairwise([0, *(totals or ())])]
    fits = min(lengths, default=0) >= 0 and sum(lengths) <= tokens
    require(fits, name, totals, f"hold running totals in TND, which never fall or pass {tokens}")
    return lengths


def lengths_of(name: str, given: list[int] | None, x: Tensor) -> list[int]:
    """Of the sequences in a tensor by head."""
    if x.dim() == 3:
        return lengths_from_totals(name, given, x.shape[0])
    return [x.shape[1]] * x.shape[0]


def require_as_many(count: int, key_lengths: list[int]) -> None:
    rule = f"be the query's, {count}"
    require(len(key_lengths) == count, "the key's number of sequences", len(key_lengths), rule)


def sequences_of(x: Tensor, lengths: list[int]) -> list[Tensor]:
    if x.dim() == 3:
        return list(x.split([*lengths, x.shape[0] - sum(lengths)])[:-1])
    return [each[:length] for each, length in zip(x.unbind(), lengths, strict=True)]


def _require_triangle(mask: Tensor, queries: int, keys: int, rule: str) -> None:
    """Only the rows that the queries could stand for, which costs less than attending does."""
    size = min(max(queries, keys, 2), TEMPLATE)
    count = min(queries, size)
    for start, end in (0, count), (max(count, size - count), size):
        rows = mask[start:end, :size].bool()
        if (wrong := rows != torch.ones_like(rows).triu(start + 1)).any():
            row, column = wrong.nonzero()[0].tolist()
            value = mask[start + row, column].item()
            require(False, f"atten_mask[{start + row}, {column}]", value, f"be that of {rule}")


@dataclass
class Sparsity:
    mode: int
    mask: Tensor | None
    before: int
    after: int

    def check_choice(self, query: Tensor) -> None:
        if self.mode in range(5, 10):
            raise lacking(f"sparse_mode is {self.mode}; that")
        require_choice("sparse_mode", self.mode, range(5))
        masks = torch.bool, torch.int8, torch.uint8
        require_tensors(query, masks, (2, 3, 4), atten_mask=self.mask)

    def has_template(self) -> bool:
        return self.mask is not None and self.mask.shape[-2:] == (TEMPLATE, TEMPLATE)

    def check_mask(self, batch: int, heads: int, queries: int, keys: int, is_exact: bool) -> None:
        """Leaves a full-size mask with four axes."""
        mask = self.mask
        if mask is None:
            return
        if self.mode >= 2:
            rule = f"triu(ones({TEMPLATE}, {TEMPLATE}), diagonal=1) in sparse_mode {self.mode}"
            fits = self.has_template() and mask.numel() == TEMPLATE**2
            require(fits, "atten_mask", mask.shape, f"be {rule}")
            if has_values(mask):
                _require_triangle(mask.flatten(0, -2), queries, keys, rule)
            return
        shape = mask.shape
        mask = self.mask = mask[:, None] if mask.dim() == 3 else mask[(None,) * (4 - mask.dim())]
        rows, columns = mask.shape[2:]
        fits = (
            (rows, columns) == (queries, keys) if is_exact else rows >= queries and columns >= keys
        )
        fits = fits and mask.shape[0] in (1, batch) and mask.shape[1] in (1, heads)
        rule = f"broadcast to {[batch, heads, queries, keys]} in sparse_mode {self.mode}"
        if (rows == 1 and queries > 1) or (columns == 1 and keys > 1):
            rule += ", along its first two axes only; expand the query and key axes"
        require(fits, "atten_mask", shape, rule)

    def sight(self, sequence: int, queries: int, keys: int) -> Sight:
        if self.mask is None:
            return Sight()
        if self.mode < 2:
            mask = self.mask[sequence if self.mask.shape[0] > 1 else 0]
            return Sight(self.before, self.after, mask) if self.mode == 0 else Sight(mask=mask)
        if self.mode == 4:
            return Sight(self.before - (keys - queries), self.after + (keys - queries))
        return Sight(after=0 if self.mode == 2 else keys - queries)
