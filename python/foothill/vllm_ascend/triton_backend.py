"""Runs Triton kernels on the npu device, in Triton's own interpreter.

Every use of Triton's private names is here.
"""

import ast
import dataclasses
import functools
import hashlib
import inspect
import os
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import torch

from foothill.settings import get_check
from foothill.torch_npu import _compat, _device, npu
from foothill.torch_npu._device import capture
from foothill.vllm_ascend.installing import RELEASES
from foothill.vllm_ascend.triton_shortcuts import SHORTCUTS

os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as it defines its own kernels.

import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner

# The interpreter runs a grid's programs in turn, so more cores would only add to its overhead.
_CORES = 2
# It would keep these as integers, and compute on those.
_SMALL_FLOATS = {
    tl.bfloat16.name: np.dtype(ml_dtypes.bfloat16),
    tl.float8e4nv.name: np.dtype(ml_dtypes.float8_e4m3fn),
    tl.float8e5.name: np.dtype(ml_dtypes.float8_e5m2),
}
_KERNELS: dict[str, Any] = {}


class _Driver:
    """vLLM uses Triton only if exactly one driver is active."""

    utils = SimpleNamespace(
        get_device_properties=lambda index: {"num_aicore": _CORES, "num_vectorcore": _CORES}
    )

    @staticmethod
    def is_active() -> bool:
        return True

    def get_current_target(self) -> Any:
        return triton.backends.compiler.GPUTarget("npu", npu.get_device_name(), 0)

    def get_current_device(self) -> int:
        return torch.accelerator.current_device_index()


def install() -> None:
    triton.backends.backends.clear()
    triton.backends.backends["npu"] = SimpleNamespace(driver=_Driver, compiler=None)
    _add_ascend_s_dialect()
    _mend_arithmetic()
    _spare_bookkeeping()
    _launch_on_the_device()
    _take_shortcuts()
    _hide_launches_from_dynamo()
    Autotuner.run = _run_first_choice


def _add_ascend_s_dialect() -> None:
    """It has slices, more functions, a sigmoid of any float type, and blocks of any size."""
    vars(tl).update(insert_slice=_insert_slice, extract_slice=_extract_slice, get_element=_element)
    library = SimpleNamespace(nearbyint=_each(np.rint), isnan=_each(np.isnan))
    tl.extra.cann = SimpleNamespace(libdevice=library)
    tl.sigmoid = _each(lambda x: (1 / (1 + np.exp(-x.astype(np.float64)))).astype(x.dtype))
    tl.tensor.cast = _cast
    triton._utils.is_power_of_two = lambda size: True
    type(interpreter.interpreter_semantic).arange = _arange


def _number(value: Any) -> int:
    return int(
        value.handle.data.item() if hasattr(value, "handle") else getattr(value, "value", value)
    )


def _block(data: Any, dtype: Any) -> Any:
    return tl.tensor(interpreter.TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)))


def _each(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(x: Any) -> Any:
        data = function(x.handle.data)
        dtype = tl.int1 if data.dtype == bool else x.dtype
        kind = tl.block_type(dtype, list(data.shape)) if x.type.is_block() else dtype
        return tl.tensor(interpreter.TensorHandle(data, dtype), kind)

    return apply


def _cast(x: Any, dtype: Any, *args: Any, overflow_mode: str = "trunc", **kwargs: Any) -> Any:
    if overflow_mode == "saturate":
        limits = dtype.get_int_min_value(), dtype.get_int_max_value()
        x = _each(lambda data: data.clip(*limits).astype(data.dtype))(x)
    return x.to(dtype, *args, **kwargs)


def _arange(semantic: object, start: int, end: int, *, ret_ty: object = None) -> Any:
    return _block(np.arange(start, end, dtype=np.int32), tl.int32)


def _window(offsets: Sequence[Any], sizes: Sequence[Any], strides: Sequence[Any]) -> Any:
    axes = (map(_number, axis) for axis in zip(offsets, sizes, strides, strict=True))
    return tuple(slice(first, first + size * step, step) for first, size, step in axes)


def _insert_slice(ful: Any, sub: Any, offsets: Any, sizes: Any, strides: Any) -> Any:
    data = ful.handle.data.copy()
    data[_window(offsets, sizes, strides)] = sub.handle.data
    return _block(data, ful.dtype)


def _extract_slice(ful: Any, offsets: Any, sizes: Any, strides: Any) -> Any:
    """The plug-in also takes slices that end past the block, and masks that part."""
    data = ful.handle.data[_window(offsets, sizes, strides)]
    beyond = [(0, _number(size) - own) for size, own in zip(sizes, data.shape, strict=True)]
    return _block(np.pad(data, beyond), ful.dtype)


def _element(src: Any, indice: Sequence[Any]) -> Any:
    data = src.handle.data[tuple(map(_number, indice))].reshape(1)
    return tl.tensor(interpreter.TensorHandle(data, src.dtype), src.dtype)


def _mend_arithmetic() -> None:
    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
    plain_dtype, binary = interpreter._get_np_dtype, builder.binary_op

    def dtype_of(kind: Any) -> Any:
        name = kind.scalar.name
        return _SMALL_FLOATS[name] if name in _SMALL_FLOATS else plain_dtype(kind)

    def cast(self: Any, source: Any, kind: Any, rounding: object = None) -> Any:
        data, dtype = source.data, dtype_of(kind)
        if kind.scalar.is_fp8():  # Triton saturates.
            largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
            data = data.astype(np.float32).clip(-largest, largest)
        return handle(data.astype(dtype), kind.scalar)

    def binary_op(self: Any, left: Any, right: Any, op: Callable[..., Any]) -> Any:
        result = binary(self, left, right, op)
        # It labels a comparison with its operands' type, which breaks a later `&`.
        return handle(result.data, tl.int1) if result.data.dtype == bool else result

    def dot(self: Any, left: Any, right: Any, sums: Any, *precision: object) -> Any:
        wide = (
            np.promote_types(sums.data.dtype, np.float32) if sums.dtype.is_floating() else np.int64
        )
        total = left.data.astype(wide) @ right.data.astype(wide) + sums.data
        return handle(total.astype(sums.data.dtype), sums.dtype.scalar)

    def total(self: Any, values: Any) -> Any:
        data = values.handle.data
        wide = data.astype(np.float32) if values.dtype.is_floating() and data.itemsize < 4 else data
        return self.to_tensor(wide.sum(self.axis, keepdims=self.keep_dims), values.dtype)

    interpreter._get_np_dtype = dtype_of
    builder.cast_impl = builder.create_fp_to_fp = cast
    builder.binary_op, builder.create_dot, interpreter.ReduceOps.sum = binary_op, dot, total
    builder.get_bf16 = lambda self, value: handle(
        np.array([value], ml_dtypes.bfloat16), tl.bfloat16
    )


def _spare_bookkeeping() -> None:
    """The interpreter spends far longer on types than on values."""
    builder = interpreter.interpreter_builder
    # It would work out an assertion after each integer operation, and check it only in debugging.
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    make_type, make_tensor, plain_dtype = (
        tl.block_type.__init__,
        tl.tensor.__init__,
        interpreter._get_np_dtype,
    )
    fields: dict[object, dict[str, Any]] = {}
    dtypes: dict[str, Any] = {}

    def block_type(self: Any, element_ty: Any, shape: Any) -> None:
        key = element_ty.name, *(getattr(size, "value", size) for size in shape)
        if key not in fields:
            make_type(self, element_ty, shape)
            fields[key] = dict(vars(self))
        vars(self).update(fields[key])

    def tensor(self: Any, handle: Any, type: Any) -> None:
        if type.name not in fields:
            make_tensor(self, None, type)
            fields[type.name] = dict(vars(self))
        vars(self).update(fields[type.name], handle=handle)

    def dtype_of(kind: Any) -> Any:
        if kind.name not in dtypes:
            dtypes[kind.name] = plain_dtype(kind)
        return dtypes[kind.name]

    tl.block_type.__init__, tl.tensor.__init__ = block_type, tensor
    interpreter._get_np_dtype = dtype_of


def _launch_on_the_device() -> None:
    """The device's memory is the host's, so a kernel gets the very addresses, as on a chip."""
    executor, adapt = interpreter.GridExecutor, interpreter._patch_lang
    executor._init_args_hst = lambda self, args, kwargs: (args, kwargs)
    executor._restore_args_dev = lambda *args: None
    launch = executor.__call__

    @functools.cache
    def adapt_once(kernel: Callable[..., Any]) -> Any:
        """It takes longer than most launches, and nothing here needs it undone."""
        adapt(kernel)
        return SimpleNamespace(restore=lambda: None)

    def run(self: Any, *args: Any, **kwargs: Any) -> None:
        if get_check():
            values = _compat.tree_leaves((args, kwargs))
            tensors = [each for each in values if isinstance(each, torch.Tensor)]
            _device.native().require_ready(self.fn.__name__, tensors)
        with np.errstate(all="ignore"):  # Masked lanes hold anything.
            launch(self, *args, **kwargs)

    def run_or_record(self: Any, *args: Any, **kwargs: Any) -> None:
        for each in _compat.tree_leaves((args, kwargs)):
            if (
                isinstance(each, torch.Tensor)
                and each.is_cpu
                and each.numel()
                and not each.is_pinned()
            ):
                raise RuntimeError(f"a tensor of {self.fn.__name__} is on cpu; it must be on npu")
        if capture.state.tasks is None:
            return run(self, *args, **kwargs)
        capture.record_python(run, self, *args, **kwargs)

    interpreter._patch_lang, executor.__call__ = adapt_once, run_or_record


def _run_first_choice(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Timing the interpreter would say nothing about a chip."""
    config = tuner.configs[0]
    if config.pre_hook is not None:
        config.pre_hook(dict(zip(tuner.arg_names, args, strict=False)) | kwargs | config.kwargs)
    return tuner.fn.run(*args, **kwargs, **config.kwargs)


def _take_shortcuts() -> None:
    run = interpreter.InterpretedFunction.run

    @functools.cache
    def is_known(kernel: Callable[..., Any]) -> bool:
        digest = hashlib.sha256(inspect.getsource(kernel).encode()).hexdigest()[:16]
        return any(digest in release.known_kernels for release in RELEASES.values())

    def run_or_take(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        shortcut = SHORTCUTS.get(self.fn.__name__)
        if shortcut and not warmup and is_known(self.fn):
            given = _by_name(self, args, kwargs)
            if shortcut(given | {"grid": grid(given) if callable(grid) else grid}):
                return None
        return run(self, *args, grid=grid, warmup=warmup, **kwargs)

    interpreter.InterpretedFunction.run = run_or_take


def _by_name(kernel: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Without the options that only a compiler reads."""
    named = {kernel.arg_names[place]: value for place, value in enumerate(args)}
    return named | {name: value for name, value in kwargs.items() if name in kernel.arg_names}


def _hide_launches_from_dynamo() -> None:
    """It cannot trace the interpreter, so in a compiled graph a launch is one operator."""
    kind = interpreter.InterpretedFunction
    make, run = kind.__init__, kind.run

    def make_and_name(self: Any, function: Any, **options: object) -> None:
        make(self, function, **options)
        self.full_name = f"{function.__module__}.{function.__qualname__}"
        _KERNELS[self.full_name] = functools.partial(run, self)

    def run_or_trace(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            return run(self, *args, grid=grid, warmup=warmup, **kwargs)
        named = _by_name(self, args, kwargs)
        lists: dict[str, list[Any]] = {"tensor": [], "int": [], "float": []}
        places = []
        for name, value in named.items():
            places.append(f"{name} {_kind_of(value)}")
            lists.get(_kind_of(value), []).append(value)
        sizes = list(grid(named) if callable(grid) else grid)
        torch.ops.foothill.triton_launch(self.full_name, ",".join(places), sizes, *lists.values())

    kind.__init__, kind.run = make_and_name, run_or_trace


def _kind_of(value: object) -> str:
    """The list that carries an argument, or else its literal value."""
    if isinstance(value, torch.Tensor):
        return "tensor"
    if value is None or isinstance(value, (bool, str)):
        return f"{value!r}"
    return "float" if isinstance(value, float) else "int"


@torch.library.custom_op("foothill::triton_launch", mutates_args={"tensors"})
def _launch(
    kernel: str,
    places: str,
    grid: list[int],
    tensors: list[torch.Tensor],
    ints: list[int],
    floats: list[float],
) -> None:
    lists = {"tensor": iter(tensors), "int": iter(ints), "float": iter(floats)}
    named = {
        name: next(lists[kind]) if kind in lists else ast.literal_eval(kind)
        for name, kind in (place.split(" ", 1) for place in places.split(","))
    }
    _KERNELS[kernel](grid=tuple(grid), warmup=False, **named)
