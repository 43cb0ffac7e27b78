"""The ways in which checkpoints pack 4-bit integers. The first is always in the lowest bits."""

import numpy as np

from foothill.arrays._backend import Array
from foothill.schemes.scheme import PartError

PER_WORD = 8


def in_whole_words(count: int) -> int:
    return count + -count % PER_WORD


def split(packed: Array, axis: int = 1) -> Array:
    """A matrix of bytes or words as unsigned values."""
    pairs = np.ascontiguousarray(packed if axis else packed.T).view(np.uint8)
    values = np.empty((len(pairs), 2 * pairs.shape[1]), np.uint8)
    values[:, ::2], values[:, 1::2] = pairs & 15, pairs >> 4
    return values if axis else values.T


def paired(values: Array, axis: int = 1) -> Array:
    """A matrix of signed or unsigned values as bytes."""
    low = (values if axis else values.T).astype(np.int8).view(np.uint8) & 15
    pairs = low[:, ::2] | low[:, 1::2] << 4
    return np.ascontiguousarray(pairs if axis else pairs.T)


def in_words(values: Array) -> Array:
    """Each row, padded with zeros."""
    return paired(np.pad(values, ((0, 0), (0, -values.shape[1] % PER_WORD)))).view(np.int32)


def signed(values: Array) -> Array:
    """What split() gave, as two's complement."""
    return (values ^ 8).view(np.int8) - np.int8(8)


def require_int4(values: Array) -> Array:
    if not -8 <= values.min() <= values.max() <= 7:
        cause = f"holds {values.min()} to {values.max()}; one INT4 in each byte is -8 to 7"
        raise PartError("weight", cause)
    return values
