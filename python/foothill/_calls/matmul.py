"""The matmuls' calls."""

from itertools import zip_longest

from foothill._calls.backend import Backend
from foothill._calls.quantize import BLOCK, LEVEL0_BLOCK
from foothill._calls.view import Shape, Type, View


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


def depth_of(x: View) -> int:
    """K. An int32 operand holds eight values in each word."""
    return x.size(-1) * (8 if x.type == Type.int32 else 1)


def holds_words(x: View, weight: View) -> bool:
    return weight.type == Type.int32 or weight.type == Type.float32 != x.type


def columns_of(x: View, weight: View) -> int:
    """N. Words run along it, unless the weight's K is shorter than x's."""
    along_n = holds_words(x, weight) and weight.size(-2) == depth_of(x)
    return weight.size(-1) * (8 if along_n else 1)


def _product_shape(x: View, weight: View) -> Shape:
    pairs = zip_longest(x.shape[-3::-1], weight.shape[-3::-1], fillvalue=1)
    batch = [other if size == 1 else size for size, other in pairs]
    return (*reversed(batch), x.size(-2), columns_of(x, weight))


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
    y = backend.empty(_product_shape(x, weight), x.type if quant_scale is None else Type.int8)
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
    out = backend.empty(_product_shape(x, weight), type)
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
    """Groups of `counts` rows times [E, K, N]. `tables` have torch_npu's names."""
    out = backend.empty((x.size(0), columns_of(x, experts)), type)
    lists = {name: table and [table] for name, table in tables.items()}
    one_output, by_rows, as_counts = 2, 0, 1
    options = one_output, by_rows, as_counts, 0, None
    grouped_matmul_of_lists(backend, [x], [experts], lists, counts, options, [out])
    return out


_TABLES = "bias", "scale", "offset", "antiquant_scale", "antiquant_offset", "per_token_scale"
_RESERVED = "activation_input", "activation_quant_scale", "activation_quant_offset"


def grouped_matmul_of_lists(
    backend: Backend,
    x: list[View],
    experts: list[View],
    tables: dict[str, list[View] | None],
    groups: View | None,
    options: tuple[object, ...],
    out: list[View],
) -> None:
    """`options` are the prototype's, from splitItem to tuningConfig."""
    assert tables.keys() <= {*_TABLES, *_RESERVED}, tables
    operands = x, experts, *map(tables.get, _TABLES), groups, *map(tables.get, _RESERVED)
    if experts[0].tiles:
        backend.call("aclnnGroupedMatmulWeightNz", *operands, *options, 0, out, None, None)
    else:
        backend.call("aclnnGroupedMatmulV5", *operands, *options, out, None, None)
