"""The three schemes, and the tensors that each stores for a linear layer."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from foothill._calls import BLOCK
from foothill._numpy import Array
from foothill._view import ceil_div
from foothill.formats import cast
from foothill.quantizers import dual_level_quantize

DUAL_LEVEL = "w4a4_mxfp4_dualscale"
W4A16 = "w4a16"
W8A8 = "w8a8_dynamic"
SCHEMES = (DUAL_LEVEL, W4A16, W8A8)
DEFAULT_GROUP_SIZE = 32

INT4_BIAS = 0x88
"""Stored INT4 is value + 8, which in both halves of a byte flips these bits."""

Tensors = dict[str, Array]
"""By their names within the layer."""

_CHUNK = 1 << 20


def checked_group_size(scheme: str, group_size: int | None) -> int:
    if scheme not in SCHEMES:
        raise ValueError(f"scheme is {scheme!r}; it must be one of {', '.join(SCHEMES)}")
    if group_size is None:
        return DEFAULT_GROUP_SIZE
    if scheme != W4A16:
        raise ValueError(f"the group size is {group_size}; only {W4A16} has one to choose")
    if group_size < BLOCK or group_size % BLOCK != 0:
        raise ValueError(f"the group size is {group_size}; it must be a positive multiple of 32")
    return group_size


def quantize_weight(weight: Array, scheme: str, group_size: int) -> Tensors:
    """Quantizes [N, K]. What needs 16 bits is float16 for a float16 weight, and else bfloat16."""
    if 0 in weight.shape:
        raise ValueError(f"has shape {list(weight.shape)}; skip this empty layer")
    if scheme == DUAL_LEVEL and weight.shape[1] % 2 != 0:
        raise ValueError(f"has {weight.shape[1]} inputs; {scheme} needs an even number, so skip it")
    half = np.dtype(np.float16 if weight.dtype == np.float16 else ml_dtypes.bfloat16)
    parts = [
        _dual_level(rows, half)
        if scheme == DUAL_LEVEL
        else _int4(rows, half, group_size)
        if scheme == W4A16
        else _int8(rows)
        for rows in _finite_chunks(weight)
    ]
    tensors = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if scheme == W4A16:
        tensors["weight_shape"] = np.array(weight.shape, np.int32)
    return tensors


def _finite_chunks(weight: Array) -> Iterator[Array]:
    """A few rows at a time as float32, so that temporaries stay small."""
    step = max(_CHUNK // weight.shape[1], 1)
    for first in range(0, len(weight), step):
        rows = cast(weight[first : first + step], np.float32)
        if not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows))[0]
            raise ValueError(f"holds {rows[row, column]} for output {first + row}, input {column}")
        yield rows


def _dual_level(rows: Array, half: np.dtype[Any]) -> Tensors:
    codes, level0, level1 = dual_level_quantize(cast(rows, half))
    blocks = level1.view(np.uint8).reshape(len(rows), -1)[:, : ceil_div(rows.shape[1], BLOCK)]
    return {
        "weight": np.asarray(codes),
        "weight_scale": blocks,
        "weight_dual_scale": level0[..., None],
    }


def _int8(rows: Array) -> Tensors:
    scale = _nonzero(np.abs(rows).max(1, keepdims=True) / np.float32(127))
    codes = np.rint(rows / scale).clip(-127, 127).astype(np.int8)
    return {"weight": codes, "weight_scale": scale, "weight_offset": np.zeros_like(scale)}


def _int4(rows: Array, half: np.dtype[Any], group_size: int) -> Tensors:
    n, k = rows.shape
    group_size = min(group_size, 8 * ceil_div(k, 8))
    groups = np.pad(rows, ((0, 0), (0, -k % group_size))).reshape(n, -1, group_size)
    scale = _nonzero((np.abs(groups).max(2) / np.float32(7)).astype(half))
    codes = np.rint(groups / scale.astype(np.float32)[..., None]).reshape(n, -1)
    codes[:, k:] = -8  # The padding of a word is stored as 0.
    packed = cast(codes[:, : 8 * ceil_div(k, 8)], "int4") ^ np.uint8(INT4_BIAS)
    return {"weight_packed": packed.view(np.int32), "weight_scale": scale}


def _nonzero(scale: Array) -> Array:
    """Other tools divide by the scale, so values that all round to zero get 1."""
    return np.where(scale == 0, np.ones_like(scale), scale)
