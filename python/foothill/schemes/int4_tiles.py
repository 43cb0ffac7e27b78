"""How a layer holds INT4 codes: as NZ tiles of [K, N], which the matmuls read fastest."""

import numpy as np

from foothill import _calls
from foothill._calls.view import Type, View, dense_strides, tiled_shape
from foothill.arrays._backend import NUMPY, Array, aligned, array_of, view_of
from foothill.schemes.nibbles import in_whole_words
from foothill.schemes.scheme import Sizes, Tensors, Views, dense_bytes
from foothill.settings import _chip_rules

_WIDTH = 64


@_chip_rules(False)
def of_rows(pairs: Array, sizes: Sizes) -> Tensors:
    """`pairs` is [N, K / 2] or wider, with two signed codes in each byte."""
    return {"tiles": aligned(array_of(_calls.to_tiles(NUMPY, _as_weight(pairs, sizes), _WIDTH)))}


@_chip_rules(False)
def to_rows(packed: Tensors, sizes: Sizes, padding: int = 0) -> Array:
    """The inverse, with each row filled up to whole words."""
    pairs = np.full((sizes.n, in_whole_words(sizes.k) // 2), padding, np.uint8)
    tiles = weight({"tiles": view_of("tiles", packed["tiles"])}, sizes)
    NUMPY.call("aclnnNpuFormatCast", tiles, _as_weight(pairs, sizes))
    return pairs


def weight(layer: Views, sizes: Sizes, *experts: int) -> View:
    shape = *experts, sizes.k, sizes.n
    tiles = tiled_shape(shape, _WIDTH)
    memory = dense_bytes(layer, "tiles", (*tiles[:-1], _WIDTH // 2))
    return memory._replace(type=Type.int4, shape=shape, strides=dense_strides(shape), tiles=tiles)


def _as_weight(pairs: Array, sizes: Sizes) -> View:
    rows: View = view_of("codes", pairs).relabelled(Type.int4)
    return rows._replace(shape=(sizes.n, sizes.k)).transposed()
