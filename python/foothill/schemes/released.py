"""The released names that single out a scheme. foothill.checkpoint.schemes gives them."""

from foothill import schemes
from foothill.arrays._backend import Array
from foothill.schemes import dual_level, w4a16, w8a8_dynamic
from foothill.schemes.scheme import Tensors

DUAL_LEVEL, W4A16, W8A8 = dual_level.SCHEME.name, w4a16.SCHEME.name, w8a8_dynamic.SCHEME.name
SCHEMES = DUAL_LEVEL, W4A16, W8A8
DEFAULT_GROUP_SIZE = w4a16.SCHEME.group_size
INT4_BIAS = w4a16.INT4_BIAS


def checked_group_size(scheme: str, group_size: int | None) -> int:
    return schemes.group_sizes([scheme], group_size)[scheme] or DEFAULT_GROUP_SIZE


def quantize_weight(weight: Array, scheme: str, group_size: int) -> Tensors:
    return schemes.scheme_named(scheme).quantize(weight, group_size)
