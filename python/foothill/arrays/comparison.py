"""How two results differ, in steps of their number format."""

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from foothill._calls.view import BITS, NIBBLES, Type
from foothill._error import refusal
from foothill.arrays._backend import Array, FormatLike, find_type, type_named
from foothill.arrays.layout import decode

_WIDE_FLOATS = (Type.float16, Type.bfloat16, Type.float32, Type.float64)
_SHOWN = 5


@dataclass(frozen=True, eq=False)
class Comparison:
    """The arrays have an entry for each element that differs, the furthest apart first."""

    shape: tuple[int, ...]
    indices: Array
    steps: Array
    """1 for neighbouring values of the format; Inf where only one side is NaN."""
    a: Array
    b: Array

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def differing(self) -> int:
        return len(self.steps)

    @property
    def equal(self) -> bool:
        return self.differing == 0

    @property
    def max_steps(self) -> float:
        return float(self.steps.max(initial=0))

    @property
    def histogram(self) -> dict[float, int]:
        """The number of elements at each distance."""
        steps, counts = np.unique(self.steps, return_counts=True)
        return dict(zip(steps.tolist(), counts.tolist(), strict=True))

    def __bool__(self) -> bool:
        """True if nothing differs, so that `assert compare(a, b)` checks what it seems to."""
        return self.equal

    def __repr__(self) -> str:
        if self.equal:
            return f"all {self.size} elements are equal"
        counts = [f"{count} by {_in_words(steps)}" for steps, count in self.histogram.items()]
        if len(counts) > _SHOWN:
            counts[_SHOWN - 1 : -1] = ["..."]
        lines = [f"{self.differing} of {self.size} elements differ: {', '.join(counts)}"]
        if self.shape:
            spans = zip(self.indices.min(0), self.indices.max(0), strict=True)
            lines.append(f"all within [{', '.join(f'{low}:{high + 1}' for low, high in spans)}]")
        lines += [
            f"{self.indices[i].tolist()}: {self.a[i]} and {self.b[i]}, {_in_words(self.steps[i])}"
            for i in range(min(_SHOWN, self.differing))
        ]
        return "\n  ".join(lines)


def compare(
    a: ArrayLike, b: ArrayLike, format: FormatLike | None = None, *, packed: bool | None = None
) -> Comparison:
    """Compares arrays of one shape and dtype. All NaNs are equal, and so are both zeros.

    `format` names what raw integers hold. With a 4-bit format a byte holds two values along the
    last axis, unless `packed` is False or the dtype is itself a 4-bit one.
    """
    left, right = np.asarray(a), np.asarray(b)
    if format is None and left.dtype != right.dtype:
        raise refusal(f"a has dtype {left.dtype} and b {right.dtype}; cast one, or give format")
    type = type_named("format", left.dtype if format is None else format)
    if packed and type not in NIBBLES:
        raise refusal(f"packed is True; it needs a 4-bit format, not {type.name}")
    left, right = _values("a", left, type, packed), _values("b", right, type, packed)
    if left.shape != right.shape:
        raise refusal(f"a has shape {left.shape} and b {right.shape}; they must be equal")

    with np.errstate(invalid="ignore"):
        differs = (left != right) & ((left == left) | (right == right))
        ours, theirs = left[differs], right[differs]
        one_is_nan = (ours != ours) | (theirs != theirs)
    ranks = _ranks(ours, type), _ranks(theirs, type)
    steps = np.where(one_is_nan, np.inf, np.maximum(*ranks) - np.minimum(*ranks))
    order = np.argsort(-steps, kind="stable")
    indices = np.argwhere(differs)[order]
    return Comparison(left.shape, indices, steps[order], ours[order], theirs[order])


def _is_coded(type: Type) -> bool:
    return BITS[type] <= 8 and type not in (Type.int8, Type.uint8, Type.bool)


def _values(name: str, array: Array, type: Type, packed: bool | None) -> Array:
    if type in (Type.complex64, Type.complex128):
        raise refusal(f"{name} is complex; compare its real and imaginary parts")
    if find_type(array.dtype) == type:
        return decode(array, type.name) if _is_coded(type) else array
    if array.dtype.kind not in "iu" or (array.ndim == 0 and array.itemsize * 8 != BITS[type]):
        raise refusal(f"{name} has dtype {array.dtype}; it must be {type.name} or raw integers")
    if type in NIBBLES and packed is False:
        return decode(array, type.name)
    raw = np.ascontiguousarray(array) if array.ndim else array
    if type in NIBBLES:
        pairs = raw.view(np.uint8)
        codes = np.stack([pairs & 15, pairs >> 4], -1)
        return decode(codes.reshape(*pairs.shape[:-1], 2 * pairs.shape[-1]), type.name)
    return decode(raw.view(np.uint8), type.name) if _is_coded(type) else raw.view(type.name)


def _ranks(values: Array, type: Type) -> Array:
    """Each value's position among those of its format, as uint64."""
    middle = np.uint64(1 << 63)
    if _is_coded(type):
        grid = np.unique(decode(np.arange(1 << BITS[type]), type.name))
        return np.searchsorted(grid, values).astype(np.uint64)
    native = values.astype(values.dtype.newbyteorder("=")) if not values.dtype.isnative else values
    if type not in _WIDE_FLOATS:
        return native.astype(np.uint64) ^ (middle if native.dtype.kind == "i" else np.uint64(0))
    bits = native.view(f"u{native.itemsize}").astype(np.uint64)
    sign = np.uint64(1 << (BITS[type] - 1))
    return np.where(bits >= sign, middle - (bits - sign), middle + bits)


def _in_words(steps: float) -> str:
    return "a NaN" if steps == np.inf else "1 step" if steps == 1 else f"{steps:.0f} steps"
