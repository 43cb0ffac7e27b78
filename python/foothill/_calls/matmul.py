"""The matmuls' calls."""

from itertools import zip_longest

from foothill._calls.backend import Backend
from foothill._calls.quantize import BLOCK, LEVEL0_BLOCK
from foothill._calls.view import BITS, Shape, Type, View


def dual_level_matmul(
    backend: Backend,
    x: tuple[View, View, View],
    weight: tuple[View, View, View],
    bias: View | None,
    type: Type,
) -> View:
    """Each operand is its codes, level-0 scale and level-1 scale."""
    out = backend.empty((x[0].size(0), weight[0].size(0)), type)
    operands = x[0], weight[0], x[1], weight[1], x[2], weight[2], bias
    backend.call(
        "aclnnDualLevelQuantMatmulWeightNz", *operands, False, True, LEVEL0_BLOCK, BLOCK, out
    )
    return out


def _product_shape(x: View, weight: View, columns: int) -> Shape:
    pairs = zip_longest(x.shape[-3::-1], weight.shape[-3::-1], fillvalue=1)
    batch = [other if size == 1 else size for size, other in pairs]
    return (*reversed(batch), x.size(-2), columns)


def weight_quant_matmul(
    backend: Backend,
    x: View,
    weight: View,
    scale: View,
    offset: View | None = None,
    quant_scale: View | None = None,
    quant_offset: View | None = None,
    bias: View | None = None,
    group_size: int = 0,
    inner_precise: int = 0,
) -> View:
    words_along_n = BITS[weight.type] == 32 and weight.size(-2) == x.size(-1)
    shape = _product_shape(x, weight, weight.size(-1) * (8 if words_along_n else 1))
    y = backend.empty(shape, x.type if quant_scale is None else Type.int8)
    arguments = x, weight, scale, offset, quant_scale, quant_offset, bias, group_size
    if inner_precise == 0:
        backend.call("aclnnWeightQuantBatchMatmulV2", *arguments, y)
    else:
        backend.call("aclnnWeightQuantBatchMatmulV3", *arguments, inner_precise, y)
    return y


def quant_matmul(
    backend: Backend,
    x: View,
    weight: View,
    x_scale: View | None,
    weight_scale: View,
    type: Type,
    bias: View | None = None,
    offset: View | None = None,
    y_scale: View | None = None,
    group_size: int = 0,
) -> View:
    k = x.size(-1) * (8 if x.type == Type.int32 else 1)
    words_along_n = weight.type == Type.int32 and weight.size(-2) == k
    shape = _product_shape(x, weight, weight.size(-1) * (8 if words_along_n else 1))
    out = backend.empty(shape, type)
    operator = "aclnnQuantMatmulWeightNz" if weight.tiles else "aclnnQuantMatmulV5"
    # INT8 times INT4 takes its offset in another place.
    is_mixed = x.type == Type.int8 and weight.type in (Type.int4, Type.int32)
    offsets = (None, offset) if is_mixed else (offset, None)
    tables = x_scale, weight_scale, y_scale, None, *offsets, bias
    backend.call(operator, x, weight, *tables, False, False, group_size, out)
    return out


def grouped_matmul(
    backend: Backend, x: View, experts: View, counts: View, type: Type, **tables: View | None
) -> View:
    """Runs of `counts` rows by [E, K, N]. `tables` have torch_npu's names."""
    order = "bias", "scale", "offset", "antiquant_scale", "antiquant_offset", "per_token_scale"
    lists = [None if (table := tables.pop(name, None)) is None else [table] for name in order]
    assert not tables, tables
    out = backend.empty(
        (x.size(0), experts.size(-1) * (8 if experts.type == Type.int32 else 1)), type
    )
    one_output, by_rows, as_counts = 2, 0, 1
    options = one_output, by_rows, as_counts, 0, None, *[0] * bool(experts.tiles)
    operator = "aclnnGroupedMatmulWeightNz" if experts.tiles else "aclnnGroupedMatmulV5"
    backend.call(operator, [x], [experts], *lists, counts, *[None] * 3, *options, [out], None, None)
    return out
