"""The arithmetic of integer weights and 16-bit activations."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from foothill import _calls
from foothill._calls.backend import Backend
from foothill._calls.view import Type, View, ceil_div
from foothill.arrays._backend import Array, aligned
from foothill.schemes.grid import Gridded
from foothill.schemes.scheme import GroupingScheme, Served, Sizes, Tensors, Views


class WeightOnly(Gridded, GroupingScheme):
    """Its scale and any offset are [groups, N]."""

    type: ClassVar[Type]
    applies = ("bias",)
    rounds_inputs = False

    def multiply(self, backend: Backend, x: View, layer: Views, sizes: Sizes) -> View:
        return _calls.weight_quant_matmul(
            backend,
            x,
            self._weight(layer, sizes),
            _calls.as_type(backend, layer["scale"], x.type),
            _calls.as_type(backend, layer.get("offset"), x.type),
            bias=_calls.as_type(backend, layer.get("bias"), bias_type(x)),
            group_size=sizes.group_size if sizes.group_size < sizes.k else 0,
        )

    def multiply_experts(
        self, backend: Backend, x: View, stack: Views, counts: View, sizes: Sizes
    ) -> View:
        tables = {
            f"antiquant_{name}": without_lone_group(_calls.as_type(backend, stack[name], x.type))
            for name in stack.keys() & {"scale", "offset"}
        }
        weight = self._weight(stack, sizes, counts.size(0))
        return _calls.grouped_matmul(backend, x, weight, counts, x.type, **tables)

    @abstractmethod
    def _weight(self, layer: Views, sizes: Sizes, *experts: int) -> View:
        """As [K, N]."""

    def serve(self, backend: Backend, x: View, layer: Served) -> None:
        n, k, group_size = layer.n, layer.k, layer.whole.group_size
        if self.type == Type.int8:
            weight = _calls.to_tiles(backend, layer.table(Type.int8, k, n), 32)
        else:
            words = _calls.int4_pack(backend, View.described((k, n), Type.int32))
            weight = layer.table(Type.int32, *words.shape)
        scale = layer.table(x.type, ceil_div(k, group_size or k), n)
        if layer.experts:
            tables = dict.fromkeys(
                ("antiquant_scale", "antiquant_offset"), without_lone_group(scale)
            )
            _calls.grouped_matmul(backend, x, weight, layer.counts, x.type, **tables)
            return
        bias = layer.vector("bias", n, bias_type(x))
        _calls.weight_quant_matmul(
            backend, x, weight, scale, scale, bias=bias, group_size=group_size
        )


def packed_tables(stored: Tensors) -> Tensors:
    """A checkpoint subtracts its `weight_offset`, and the operator adds."""
    scale = stored["weight_scale"].reshape(len(stored["weight_scale"]), -1)
    tables = {"scale": aligned(scale.T)}
    if "weight_offset" in stored and stored["weight_offset"].any():
        offset = -stored["weight_offset"].astype(np.float32).reshape(scale.shape)
        tables["offset"] = aligned(offset.T.astype(scale.dtype))
    return tables


def stored_offset(packed: Tensors) -> Array:
    offset: Array = -packed["offset"].T if "offset" in packed else np.zeros_like(packed["scale"].T)
    return offset


def without_lone_group(table: View) -> View:
    """[E, 1, N] as [E, N]."""
    if len(table.shape) != 3 or table.size(1) != 1:
        return table
    return table._replace(shape=table.shape[::2], strides=table.strides[::2])


def bias_type(x: View) -> Type:
    return Type.float16 if x.type == Type.float16 else Type.float32
