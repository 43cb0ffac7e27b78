"""What a scheme states. The checkpoint, model and command code know nothing else about one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import ml_dtypes
import numpy as np

from foothill._calls import BLOCK
from foothill._calls.backend import Backend
from foothill._calls.view import Shape, Type, View, dense_strides
from foothill._error import refusal
from foothill.arrays._backend import Array
from foothill.arrays.layout import cast

Tensors = dict[str, Array]
"""By their names within the layer."""
Views = dict[str, View]

FLOATS = ("F32", "F16", "BF16")

_CHUNK = 1 << 20


class Header(NamedTuple):
    """A stored tensor, with the dtype as safetensors names it."""

    dtype: str
    shape: tuple[int, ...]


class Form(NamedTuple):
    """What a stored tensor may be. The first of each is the usual one."""

    dtypes: tuple[str, ...]
    shapes: list[tuple[int, ...]]


class Sizes(NamedTuple):
    n: int
    k: int
    group_size: int = 0
    """0 for a scale for each channel, and where the scheme has none to choose."""


@dataclass(frozen=True)
class Served:
    """A stored layer, and the share of it that one rank of a serving framework holds."""

    whole: Sizes
    parts: Mapping[str, Header]
    n: int
    k: int
    gates_expert: bool = False

    def vector(self, part: str, size: int, type: Type) -> View | None:
        return View.described((size,), type) if part in self.parts else None


class PartError(ValueError):
    """What is wrong with the values of one of a layer's tensors."""

    def __init__(self, part: str, cause: str) -> None:
        super().__init__(f"{part} {cause}")
        self.part, self.cause = part, cause


class Scheme(ABC):
    name: ClassVar[str]
    container: ClassVar[str]
    """A key of checkpoint.containers.CONTAINERS."""
    container_settings: ClassVar[dict[str, Any]] = {}
    """How that container describes the scheme, if its name is not enough."""
    parts: ClassVar[tuple[str, ...]]
    """The tensors that a checkpoint must have for a layer, the weight first."""
    optional_parts: ClassVar[tuple[str, ...]] = ()
    """Beside `bias`, which any layer may have. `mul_scale` multiplies the input."""
    packed: ClassVar[tuple[str, ...]]
    """The names of what pack() returns."""
    group_size: ClassVar[int] = 0
    """The default, if the user may choose one."""

    def checked_group_size(self, given: int | None) -> int:
        if given is None or not self.group_size:
            return self.group_size
        if given < BLOCK or given % BLOCK != 0:
            raise ValueError(f"the group size is {given}; it must be a positive multiple of 32")
        return given

    def obstacle(self, n: int, k: int) -> str | None:
        """Why a layer of these sizes cannot be quantized."""
        return None if n and k else "it is empty"

    def quantize(self, weight: Array, group_size: int) -> Tensors:
        """[N, K] as stored. What needs 16 bits is float16 for a float16 weight, else bfloat16."""
        if obstacle := self.obstacle(*weight.shape):
            raise ValueError(f"has shape {list(weight.shape)} and cannot be quantized: {obstacle}")
        half = np.dtype(np.float16 if weight.dtype == np.float16 else ml_dtypes.bfloat16)
        chunks = [self.quantize_rows(rows, half, group_size) for rows in _finite_chunks(weight)]
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    @abstractmethod
    def quantize_rows(self, rows: Array, half: np.dtype[Any], group_size: int) -> Tensors:
        """Some of a weight's rows, in float32."""

    def sizes_of(self, parts: Mapping[str, Header], group_sizes: tuple[int, ...]) -> Sizes:
        """From the headers, of which the weight's is a matrix's, and the container's groups."""
        n, k = parts[self.parts[0]].shape
        return Sizes(n, k)

    @abstractmethod
    def forms(self, sizes: Sizes) -> dict[str, Form]:
        """Of each part other than `bias` and `mul_scale`."""

    @abstractmethod
    def checked(self, stored: Tensors, sizes: Sizes) -> Tensors:
        """Tensors of any of those forms, in the usual one. Raises PartError for bad values."""

    @abstractmethod
    def pack(self, stored: Tensors, group_size: int) -> tuple[Sizes, Tensors]:
        """Copies of the weight and its scales, as the kernel reads them."""

    @abstractmethod
    def unpack(self, packed: Tensors, sizes: Sizes) -> Tensors: ...

    @abstractmethod
    def multiply(self, backend: Backend, x: View, layer: Views, sizes: Sizes) -> View:
        """16-bit [M, K] by what pack() gave, with float32 `bias` and `mul_scale` if there are any.

        The calls are replayed, and the user may edit the layer between two. So convert its tensors
        only with calls, and trust no shape that the library does not get to check.
        """

    @abstractmethod
    def serve(self, backend: Backend, x: View, layer: Served) -> None:
        """The calls that a serving framework makes to load the layer and to run it."""

    def split_unit(self, sizes: Sizes) -> int:
        """Each rank's share of K is a multiple of this."""
        return sizes.group_size or 1

    def remedies(self, layer: Served) -> Iterator[tuple[str, Served]]:
        """Advice for a refused layer, each with the layer that it would give."""
        return iter(())


class FusingScheme(Scheme):
    """One that can take a gated feed-forward block through a fused SwiGLU."""

    @abstractmethod
    def join(self, gate: Tensors, up: Tensors) -> tuple[Tensors, Tensors]:
        """Those packed tensors that are faster side by side, moved there."""

    @abstractmethod
    def feed_forward(self, backend: Backend, x: View, gate: Views, up: Views, down: Views) -> View:
        """down(silu(gate(x)) * up(x)), for layers without `mul_scale`."""


def nonzero(scale: Array) -> Array:
    """Other tools divide by the scale, so values that all round to zero get 1."""
    return np.where(scale == 0, np.ones_like(scale), scale)


def dense_bytes(layer: Views, name: str, shape: Shape) -> View:
    """For a tensor that is about to be described as something else."""
    view = layer[name]
    strides = zip(view.shape, view.strides, dense_strides(view.shape), strict=True)
    is_dense = all(size == 1 or stride == dense for size, stride, dense in strides)
    if view.type != Type.uint8 or tuple(view.shape) != tuple(shape) or not is_dense:
        raise refusal(
            f"{name} is {view.type.name} {list(view.shape)} with strides {list(view.strides)}; "
            f"it must be contiguous uint8 {list(shape)}"
        )
    return view


def _finite_chunks(weight: Array) -> Iterator[Array]:
    """A few rows at a time as float32, so that temporaries stay small."""
    step = max(_CHUNK // weight.shape[1], 1)
    for first in range(0, len(weight), step):
        rows = cast(weight[first : first + step], np.float32)
        if not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows))[0]
            raise ValueError(f"holds {rows[row, column]} for output {first + row}, input {column}")
        yield rows
