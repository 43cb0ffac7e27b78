"""Quantizing in two steps, scales and then codes, so that calibration can improve on each."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import ml_dtypes
import numpy as np

from foothill._calls.view import Type
from foothill.arrays._backend import Array
from foothill.arrays.layout import cast
from foothill.schemes.scheme import Scheme, Tensors, nonzero


class Grid(NamedTuple):
    """A weight is (code - zero) * scale. The tables are float32 [N, groups]."""

    scale: Array
    size: int
    """Of a group."""
    zero: Array | None = None
    outer: Array | None = None
    """A coarser table that is already a factor of `scale`."""


class Gridded(Scheme):
    """By default its codes are symmetric integers."""

    lowest: ClassVar[int] = -127
    highest: ClassVar[int] = 127
    has_coarse_inputs: ClassVar[bool] = False
    """Whether they are rounded much as the weights are, which calibration then allows for."""

    def nearest(self, values: Array) -> Array:
        """The codes, as float32."""
        codes: Array = np.clip(np.rint(values), self.lowest, self.highest)
        return codes

    def size_of_groups(self, k: int, group_size: int) -> int:
        return min(group_size or k, k)

    def grids(self, groups: Array, half: np.dtype[Any]) -> Iterator[Grid]:
        """For [N, groups, size]: the one that clips nothing, and then those to try."""
        peak = np.abs(groups).max(2)
        for share in np.arange(1, 0.5, -0.04) if self.highest < 8 else (1, 0.97, 0.94):
            yield Grid(as_scale(peak * np.float32(share / self.highest), half), groups.shape[2])

    def fit(
        self, rows: Array, half: np.dtype[Any], group_size: int, importance: Array | None
    ) -> Grid:
        """`importance` weighs each input's squared error. Without it nothing is searched."""
        groups = in_groups(rows, self.size_of_groups(rows.shape[1], group_size))
        weights = None if importance is None else in_groups(importance[None], groups.shape[2])[0]
        return best_of(self, groups, self.grids(groups, half), weights)[0]

    @abstractmethod
    def encode(self, codes: Array, grid: Grid, half: np.dtype[Any]) -> Tensors:
        """Rows of float32 codes as stored tensors."""

    def quantize_rows(self, rows: Array, half: np.dtype[Any], group_size: int) -> Tensors:
        grid = self.fit(rows, half, group_size, None)
        codes = self.codes_of(in_groups(rows, grid.size), grid)
        return self.encode(codes.reshape(len(rows), -1)[:, : rows.shape[1]], grid, half)

    def rounded(self, rows: Array, half: np.dtype[Any], group_size: int) -> tuple[Tensors, Array]:
        """To nearest: the stored tensors, and the values that they stand for."""
        grid = self.fit(rows, half, group_size, None)
        codes = self.codes_of(in_groups(rows, grid.size), grid)
        steps = codes if grid.zero is None else codes - grid.zero[..., None]
        codes, values = (
            each.reshape(len(rows), -1)[:, : rows.shape[1]]
            for each in (codes, steps * grid.scale[..., None])
        )
        return self.encode(codes, grid, half), values

    def codes_of(self, groups: Array, grid: Grid) -> Array:
        steps = groups / grid.scale[..., None]
        return self.nearest(steps if grid.zero is None else steps + grid.zero[..., None])


def in_groups(rows: Array, size: int) -> Array:
    if rows.shape[1] % size:
        rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % size)))
    return rows.reshape(len(rows), -1, size)


def as_scale(values: Array, half: np.dtype[Any]) -> Array:
    """Frameworks round a scale to the model's type, so choose one that stays as it is."""
    return nonzero(values.astype(half).astype(np.float32))


def best_of(
    scheme: Gridded, groups: Array, grids: Iterable[Grid], weights: Array | None
) -> tuple[Grid, Array]:
    """Each group's, and its error."""
    tried = list(islice(grids, 1 if weights is None else None))
    if weights is None:
        return tried[0], np.zeros_like(tried[0].scale)
    errors = np.stack([_error_of(scheme, groups, grid, weights) for grid in tried])
    best = errors.argmin(0)[None]

    def chosen(tables: list[Any]) -> Array:
        table: Array = np.take_along_axis(np.stack(tables), best, 0)[0]
        return table

    zero = None if tried[0].zero is None else chosen([grid.zero for grid in tried])
    return Grid(chosen([grid.scale for grid in tried]), tried[0].size, zero), errors.min(0)


def _error_of(scheme: Gridded, groups: Array, grid: Grid, weights: Array) -> Array:
    misses = scheme.codes_of(groups, grid)
    if grid.zero is not None:
        misses -= grid.zero[..., None]
    misses *= grid.scale[..., None]
    misses -= groups
    errors: Array = np.einsum("ngs,gs->ng", np.square(misses, out=misses), weights)
    return errors


def power_below(values: Array) -> Array:
    """The largest power of two that is at most each float32's size."""
    return (values.view(np.int32) & 0x7F800000).view(np.float32)


def nearest_float(values: Array, type: Type) -> Array:
    """Of an FP4 or FP8 type, as float32. Ties go away from zero, as in msmodelslim."""
    largest = np.float32(ml_dtypes.finfo(type.name).max)  # type: ignore[no-untyped-call]
    in_pairs = np.zeros(values.size + values.size % 2, np.float32)
    np.clip(values.reshape(-1), -largest, largest, out=in_pairs[: values.size])
    in_pairs.view(np.int32)[:] |= 1  # The cast rounds ties to even, so move them off by a last bit.
    rounded = cast(cast(in_pairs, type.name), np.float32, format=type.name)
    return rounded[: values.size].reshape(values.shape)
