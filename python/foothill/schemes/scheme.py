"""What a scheme states. The checkpoint, model and command code know nothing else about one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import ml_dtypes
import numpy as np

from foothill._calls import BLOCK
from foothill._calls.backend import Backend
from foothill._calls.view import Shape, Type, View, ceil_div, dense_strides
from foothill._error import refusal
from foothill.arrays._backend import Array
from foothill.arrays.layout import cast

Tensors = dict[str, Array]
"""By their names within the layer."""
Views = dict[str, View]

FLOATS = ("F32", "F16", "BF16")

# scale_bias is stored for this many slices of K, in the layers whose K a server may split.
SLICES = 16
EXTRAS = ("bias", "mul_scale")
"""What any layer may have. `mul_scale` multiplies the input."""

_CHUNK = 1 << 18


class Header(NamedTuple):
    """A stored tensor, with the dtype as safetensors names it."""

    dtype: str
    shape: tuple[int, ...]


class Form(NamedTuple):
    """What a stored tensor may be. The first of each is the usual one."""

    dtypes: tuple[str, ...]
    shapes: Sequence[tuple[int, ...]]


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
    experts: int = 0
    """How many the rank holds, if the layer is an expert's. `n` then has gate and up."""

    def vector(self, part: str, size: int, type: Type) -> View | None:
        return View.described((size,), type) if part in self.parts else None

    def table(self, type: Type, *shape: int) -> View:
        """With an axis for the experts, if there are any."""
        return View.described((self.experts, *shape) if self.experts else shape, type)

    @property
    def counts(self) -> View:
        return View.described((self.experts,), Type.int64)


class Surroundings(NamedTuple):
    """What some schemes store of a layer beside its weight."""

    name: str
    half: np.dtype[Any]
    bias: Array | None = None
    inputs: tuple[float, float] | None = None
    """The least and the largest, if the layer was calibrated."""


class PartError(ValueError):
    """What is wrong with the values of one of a layer's tensors."""

    def __init__(self, part: str, cause: str) -> None:
        super().__init__(f"{part} {cause}")
        self.part, self.cause = part, cause


class Scheme(ABC):
    name: ClassVar[str]
    container: ClassVar[str]
    """A key of checkpoint.containers.kinds.CONTAINERS."""
    container_settings: ClassVar[dict[str, Any]] = {}
    """How that container describes the scheme, if its name is not enough."""
    parts: ClassVar[tuple[str, ...]]
    """The tensors that a checkpoint must have for a layer, the weight first."""
    optional_parts: ClassVar[tuple[str, ...]] = ()
    """Beside `bias`, which any layer may have."""
    packed: ClassVar[tuple[str, ...]]
    """The names of what pack() returns. It may leave out `offset`."""
    group_size: ClassVar[int] = 0
    """The default, if the user may choose one."""
    applies: ClassVar[tuple[str, ...]] = EXTRAS
    """Those that multiply() takes. The layer applies the others itself."""
    is_written: ClassVar[bool] = True
    """False for a form that is only read. Its checked() gives the tensors of its base class."""
    needs_calibration: ClassVar[bool] = False
    rounds_inputs: ClassVar[bool] = True
    holds_bias: ClassVar[bool] = False
    """Whether another part has the bias in it, so that `bias` is not needed."""
    for_experts: ClassVar[str | None] = None
    """The default there, if it is not this scheme."""
    wider: ClassVar[str | None] = None
    """For sensitive layers, in the same container."""
    output_axis: ClassVar[int] = 0
    """Of the stored tensors."""
    diffusion_dtype: ClassVar[str | None] = None
    """Of the weight that for_diffusion() gives as [N, K], if it changes it."""
    derived: ClassVar[tuple[str, ...]] = ()
    """The packed tensors that follow from the others."""

    @property
    def runs_as(self) -> str:
        """Schemes that have the same one differ only in how they are stored."""
        return str([vars(each)["name"] for each in type(self).__mro__ if "name" in vars(each)][-1])

    def checked_group_size(self, given: int | None) -> int:
        if given is None or not self.group_size:
            return self.group_size
        if given < BLOCK or given % BLOCK != 0:
            raise ValueError(f"the group size is {given}; it must be a positive multiple of 32")
        return given

    def goes_with(self, other: "Scheme") -> bool:
        """In one checkpoint, whose description has one value for each setting."""
        own, theirs = (each.container_settings.get("description", {}) for each in (self, other))
        return self.container == other.container and own | theirs == theirs | own

    def obstacle(self, n: int, k: int) -> str | None:
        """Why a layer of these sizes cannot be quantized."""
        return None if n and k else "it is empty"

    def quantize(self, weight: Array, group_size: int) -> Tensors:
        """[N, K] as stored. What needs 16 bits is float16 for a float16 weight, else bfloat16."""
        if obstacle := self.obstacle(*weight.shape):
            raise ValueError(f"has shape {list(weight.shape)} and cannot be quantized: {obstacle}")
        half = half_for(weight.dtype)
        chunks = [self.quantize_rows(rows, half, group_size) for rows in finite_chunks(weight)]
        return self.joined(chunks, weight.shape[1])

    def joined(self, chunks: list[Tensors], k: int) -> Tensors:
        return {
            name: np.concatenate([chunk[name] for chunk in chunks], self.output_axis)
            for name in chunks[0]
        }

    def completed(self, stored: Tensors, around: Surroundings) -> Tensors:
        """All of a layer's tensors, from those of its weight."""
        return stored if around.bias is None else stored | {"bias": around.bias.astype(np.float32)}

    def for_servers(self, stored: Tensors, name: str) -> Tensors:
        """What unpack() gave, with what else a server needs of the layer of that name."""
        return stored

    def for_diffusion(self, stored: Tensors) -> Tensors:
        """As the loader of those models reads them."""
        return stored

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

    def flaw_in_serving(self, layer: Served, type: Type) -> str | None:
        """What a framework would get wrong before it calls the chip."""
        return None

    def has_zero_points(self, read: Callable[[str], Array]) -> bool:
        """`read` gives a part's values."""
        return False

    def split_unit(self, sizes: Sizes) -> int:
        """Each rank's share of K is a multiple of this."""
        return sizes.group_size or 1

    def remedies(self, layer: Served) -> Iterator[tuple[str, Served]]:
        """Advice for a refused layer, each with the layer that it would give."""
        return iter(())


class GroupingScheme(Scheme):
    """One that the grouped matmul takes. Other schemes' experts run one by one."""

    @abstractmethod
    def multiply_experts(
        self, backend: Backend, x: View, stack: Views, counts: View, sizes: Sizes
    ) -> View:
        """Runs of rows, each by its expert. The packed tensors are stacked along a first axis."""


class FusingScheme(Scheme):
    """One that can take a gated feed-forward block through a fused SwiGLU."""

    @abstractmethod
    def join(self, gate: Tensors, up: Tensors) -> tuple[Tensors, Tensors]:
        """Those packed tensors that are faster side by side, moved there."""

    @abstractmethod
    def feed_forward(self, backend: Backend, x: View, gate: Views, up: Views, down: Views) -> View:
        """down(silu(gate(x)) * up(x)), for layers without `mul_scale`."""


def half_for(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float16 if dtype == np.float16 else ml_dtypes.bfloat16)


def fitting_group_size(k: int, table: Header | None, stated: tuple[int, ...]) -> int:
    """For a table [N, groups]: the container's if that fits, else what divides K."""
    count = table.shape[1] if table is not None and len(table.shape) == 2 else 1
    fitting = (size for size in stated if size and ceil_div(k, size) == count)
    return next(fitting, k // count if count > 1 else 0)


def require_zeros(stored: Tensors, part: str, scheme: str) -> None:
    if part in stored and stored[part].any():
        raise PartError(part, f"is not zero; {scheme} is symmetric")


def require_whole_blocks(group_size: int) -> None:
    if group_size % BLOCK != 0:
        raise ValueError(f"has groups of {group_size}; the chips need a multiple of 32")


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


def finite_chunks(weight: Array) -> Iterator[Array]:
    """A few rows at a time as float32, so that temporaries stay small. Words pack up to eight."""
    step = 8 * max(_CHUNK // 8 // weight.shape[1], 1)
    for first in range(0, len(weight), step):
        rows = cast(weight[first : first + step], np.float32)
        if not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows))[0]
            raise ValueError(f"holds {rows[row, column]} for output {first + row}, input {column}")
        yield rows
