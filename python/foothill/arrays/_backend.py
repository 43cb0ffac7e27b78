"""NumPy arrays as views, and the names of the number formats."""

from typing import Any, Literal, overload

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from foothill._calls.backend import Backend, run
from foothill._calls.view import NIBBLES, Shape, Type, View
from foothill._error import refusal

Array = NDArray[Any]
Order = Literal["C"] | None
FormatLike = DTypeLike
"""A format's name, or the ml_dtypes or en_dtypes type of that name."""

DTYPES: dict[Type, np.dtype[Any]] = {
    each: np.dtype(getattr(ml_dtypes, each.name, None) or each.name)
    for each in Type
    if each not in NIBBLES and each != Type.hifloat8
}
_TYPES = {dtype: each for each, dtype in DTYPES.items()}
_NAMES = Type.__members__ | {
    "float4_e2m1": Type.float4_e2m1fn,
    "float4_e1m2": Type.float4_e1m2fn,
    "float8_e8m0": Type.float8_e8m0fnu,
}
_CACHE_LINE = 64


def find_type(format: FormatLike) -> Type | None:
    if isinstance(format, str) and format in _NAMES:
        return _NAMES[format]
    try:
        return _NAMES.get(np.dtype(format).name)
    except TypeError:
        return None


def type_named(name: str, format: FormatLike) -> Type:
    found = find_type(format)
    if found is None:
        choices = ", ".join(each.name for each in Type)
        raise refusal(f"{name} is {format!r}; it must be one of {choices}")
    return found


@overload
def view_of(name: str, array: ArrayLike, order: Order = None) -> View: ...
@overload
def view_of(name: str, array: ArrayLike | None, order: Order = None) -> View | None: ...
def view_of(name: str, array: ArrayLike | None, order: Order = None) -> View | None:
    """Copies only what the C API cannot describe, such as a reversed axis, or another order."""
    if array is None:
        return None
    values = np.asarray(array, order=order)
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    type = _TYPES.get(values.dtype)
    if type is None:
        type = find_type(values.dtype)
        if type is None or type in NIBBLES:
            hint = "; pack 4-bit values with pack_int4 or pack_fp4" if type is not None else ""
            raise refusal(f"{name} has dtype {values.dtype}, which no operator takes{hint}")
    if any(stride < 0 or stride % values.itemsize for stride in values.strides):
        values = values.copy()
    strides = [stride // values.itemsize for stride in values.strides]
    return View(values.ctypes.data, type, values.shape, strides, (), values)


def array_of(view: View) -> Array:
    array: Array = view.owner
    return array


def aligned(array: Array) -> Array:
    """A dense copy that starts on a cache line. NumPy, unlike torch, also asks for huge pages."""
    memory = np.empty(array.nbytes + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class _NumPy(Backend):
    call = staticmethod(run)

    def allocate(self, shape: Shape, type: Type) -> View:
        # Zeros, as some modes leave rows unwritten. Fresh pages are zero for free.
        array = np.zeros(shape, DTYPES.get(type, DTYPES[Type.uint8]))
        return View.described(shape, type)._replace(address=array.ctypes.data, owner=array)


NUMPY = _NumPy()
