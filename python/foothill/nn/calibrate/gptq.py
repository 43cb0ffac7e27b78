"""GPTQ: each input's weights are rounded in turn, and the later ones make up for the error."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from foothill._calls import BLOCK
from foothill.arrays._backend import Array
from foothill.schemes.grid import Grid, Gridded
from foothill.schemes.scheme import Tensors, finite_chunks

# Of each input's own sum of squares. The usual 1% fits the text too closely.
_DAMPING = 0.1
_FLOOR = 0.01
_LEAF = 16
# Rounding takes about as many copies, so weights go in this many parts unless they are small.
_PARTS, _LEAST_VALUES = 6, 1 << 20
_STRIP = 128
# Of the inputs' noise. A share of 2 helps on text like the calibration's, and harms on other.
_NOISE_SHARE = 0.5


class Noise(NamedTuple):
    """Some tokens' inputs, before and after the layer rounds them."""

    exact: Tensor
    rounded: Tensor

    def variances(self) -> Tensor:
        """The sample is small, and a block's inputs share a scale, so they share evidence too."""
        own = (self.rounded - self.exact).square().mean(0)
        blocks = torch.nn.functional.avg_pool1d(own[None], min(BLOCK, len(own)), ceil_mode=True)
        return (own + blocks[0].repeat_interleave(BLOCK)[: len(own)]) / 2

    def gain(self, before: Tensor, after: Tensor) -> float:
        """What gives the outputs their size back. Layer after layer, a loss of it would add up."""
        wanted, given = self.exact @ before.T, self.rounded @ after.T
        wanted -= wanted.mean(0)
        return float((wanted.square().sum() / (wanted * given).sum()).nan_to_num(1).clamp(1, 1.2))


class Rounder:
    """For the layers that share an input. It works in the memory of `products`."""

    def __init__(self, products: Tensor, tokens: int, noise: Noise | None = None) -> None:
        k, diagonal = len(products), products.diagonal()
        self.importance = (diagonal / diagonal.max().clamp(min=1e-30)).clamp(min=1e-8).numpy()
        order = diagonal.argsort(stable=True)
        self._order = order.numpy()
        """The inputs are rounded from its end, so those that matter most go first."""
        floor = diagonal.median().clamp(min=1e-6 * float(diagonal.max()) + 1e-20)
        # Few tokens show false correlations, so they damp more.
        diagonal += (_DAMPING + 0.1 * k / tokens) * diagonal + _FLOOR * floor
        self._noise = noise
        if noise is not None:
            self._noises = _NOISE_SHARE * tokens * noise.variances()
            diagonal += self._noises
        for strip in *products.split(_STRIP), *products.T.split(_STRIP):
            strip.copy_(strip[:, order])
        self._shares = torch.linalg.cholesky(products.T, out=products.T)
        """[i, j]: how much of input i's error the input j before it takes on."""
        self._pivots = self._shares.diagonal().clone()
        self._shares /= self._pivots

    def _allow_for(self, noise: Noise, rows: Tensor) -> None:
        """Least squares: the weight of a noisy input moves to others that tell the same."""
        moved = (rows * self._noises)[:, self._order]
        solve = partial(torch.linalg.solve_triangular, left=False, unitriangular=True)
        moved = solve(self._shares.T, moved, upper=True).div_(self._pivots.square())
        after = rows.clone()
        after[:, self._order] -= solve(self._shares, moved, upper=False)
        torch.mul(after, noise.gain(rows, after), out=rows)

    def quantize(
        self, scheme: Gridded, weights: list[Array], half: np.dtype[Any], group_size: int
    ) -> list[Tensors]:
        results: list[list[Tensors]] = [[] for _ in weights]
        for batch in _batches(weights):
            if self._noise is not None and scheme.has_coarse_inputs:
                for _, rows in batch:
                    self._allow_for(self._noise, torch.from_numpy(rows))
            grids = [scheme.fit(rows, half, group_size, self.importance) for _, rows in batch]
            errors = np.concatenate([rows.T[self._order] for _, rows in batch], 1)
            work = _Work(scheme, self._shares, np.ascontiguousarray(errors), grids, self._order)
            work.solve(0, len(errors))
            parts = np.split(work.codes, np.cumsum([len(rows) for _, rows in batch])[:-1], 1)
            for (number, rows), grid, part in zip(batch, grids, parts, strict=True):
                rows.T[self._order] = part
                results[number].append(scheme.encode(rows, grid, half))
            del work, errors, parts, part
        return [scheme.joined(each, len(self._order)) for each in results]


def _batches(weights: list[Array]) -> Iterator[list[tuple[int, Array]]]:
    """Copies of some rows, with their weight's number. Rows are independent."""
    most, batch = max(sum(each.size for each in weights) // _PARTS, _LEAST_VALUES), []
    for number, weight in enumerate(weights):
        for rows in finite_chunks(weight):
            batch.append((number, rows))
            if sum(each.size for _, each in batch) >= most:
                yield batch
                batch.clear()
    if batch:
        yield batch


class _Work:
    """Until an input is rounded, its `errors` hold its weights, and its `codes` their targets."""

    def __init__(
        self, scheme: Gridded, shares: Tensor, weights: Array, grids: list[Grid], order: Array
    ) -> None:
        self._scheme, self._shares, self._groups = scheme, shares, order // grids[0].size
        self._errors, self.codes = weights, weights.copy()
        self._scales = np.concatenate([grid.scale for grid in grids]).T.copy()
        zeros = [np.zeros_like(grid.scale) if grid.zero is None else grid.zero for grid in grids]
        self._zeros = np.concatenate(zeros).T.copy()

    def solve(self, first: int, end: int) -> None:
        errors, codes = self._errors, self.codes
        if end - first > _LEAF:
            middle = (first + end) // 2
            self.solve(middle, end)
            passed = self._shares[middle:end, first:middle].T, torch.from_numpy(errors[middle:end])
            torch.from_numpy(codes[first:middle]).addmm_(*passed)
            self.solve(first, middle)
            return
        shares = self._shares.numpy()
        for i in reversed(range(first, end)):
            scale, zero = self._scales[self._groups[i]], self._zeros[self._groups[i]]
            target = codes[i] + np.einsum("j,jn->n", shares[i + 1 : end, i], errors[i + 1 : end])
            codes[i] = self._scheme.nearest(target / scale + zero)
            errors[i] -= (codes[i] - zero) * scale
