"""Every use of torch's private names, and the patches of classes that are not ours.

When a new torch breaks Foothill, the fix belongs here.
"""

import functools
import itertools
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as _modules
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map_only as tree_map_only

PARSE_TO = torch._C._nn._parse_to
"""What Module.to hands its arguments to."""


class OwnMode(TorchFunctionMode):
    """A mode of Foothill's that has nothing to do inside an operator."""


def is_watched() -> bool:
    """Whether a tracer, a transform, the profiler or someone else's mode should see a call."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or (torch._C._is_torch_function_mode_enabled() and not _has_only_own_mode())
        or torch._C._are_functorch_transforms_active()
        or has_tangents()
        or torch._C._is_tracing()
        or torch.autograd._profiler_enabled()
    )


def _has_only_own_mode() -> bool:
    places = range(torch._C._len_torch_function_stack())
    return all(isinstance(torch._C._get_function_stack_at(place), OwnMode) for place in places)


without_modes: Callable[[], AbstractContextManager[None]] = torch._C.DisableTorchFunction


def has_tangents() -> bool:
    """Whether forward-mode differentiation is under way."""
    return torch.autograd.forward_ad._current_level >= 0


def call_below_autograd(
    op: Any, kernel: Callable[..., Any], keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Goes straight to the kernel, unless a mode or a tracer comes before it."""
    keys &= torch._C._after_autograd_keyset
    with torch._C._AutoDispatchBelowAutograd():
        if keys.highestPriorityTypeId() in _BACKEND_KEYS:
            return kernel(*args, **kwargs)
        return op.redispatch(keys, *args, **kwargs)


_BACKEND_KEYS = torch._C.DispatchKey.CPU, torch._C.DispatchKey.PrivateUse1


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def arguments_of(schema: str) -> list[Any]:
    return torch._C.parse_schema(schema).arguments


def native_function_of(op: Any) -> Any:
    """What calling an overload of torch.ops calls."""
    return op._op


class SingleLevelFunction(torch.autograd.function._SingleLevelFunction):
    """The kind of autograd function that torch.func allows inside an operator's kernel."""

    @classmethod
    def connect(cls, *args: Any) -> Any:
        with torch._functorch.utils.enable_single_level_autograd_function():
            return cls.apply(*args)  # type: ignore[attr-defined]


def is_fake(tensor: Tensor) -> bool:
    return type(tensor) is not Tensor and isinstance(tensor, torch._subclasses.FakeTensor)


def has_forward_hooks(module: torch.nn.Module) -> bool:
    """Its own, or those of all modules."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or _modules._global_forward_hooks
        or _modules._global_forward_pre_hooks
    )


def share_hooks(old: torch.nn.Module, new: torch.nn.Module) -> None:
    """The very tables, so that the user's handles still remove their hooks."""
    if old._forward_hooks or old._forward_pre_hooks:
        tables = (name for name in vars(old) if name.startswith("_forward_"))
        vars(new).update({name: vars(old)[name] for name in tables})


class SelfStoring(torch.nn.Module, ABC):
    """A module whose state_dict is not its tensors, which `.to()` moves and never converts."""

    @property
    def device(self) -> torch.device:
        return next(itertools.chain(self.buffers(), self.parameters())).device

    @abstractmethod
    def _state(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def _restore(self, state: dict[str, Tensor]) -> None:
        """Gets the names, dtypes and shapes of _state()."""

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Any:
        device = fn(torch.empty(0, dtype=torch.uint8, device=self.device)).device
        return super()._apply(lambda tensor: tensor.to(device))  # type: ignore[no-untyped-call]

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *_: Any) -> None:
        for name, tensor in self._state().items():
            destination[prefix + name] = tensor.to(self.device)

    def _load_from_state_dict(
        self,
        state: dict[str, Tensor],
        prefix: str,
        metadata: object,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        tensors = self._state()
        given = {key.removeprefix(prefix) for key in state if key.startswith(prefix)}
        missing += [prefix + name for name in tensors.keys() - given]
        unexpected += [prefix + name for name in given - tensors.keys()]
        for name in given & tensors.keys():
            old, new = tensors[name], state[prefix + name]
            if (new.dtype, new.shape) == (old.dtype, old.shape):
                tensors[name] = new
            else:
                errors.append(f"{prefix}{name} is {_described(new)}, not {_described(old)}")
        device = self.device
        self._restore(tensors)
        self.to(device)


def _described(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {tuple(tensor.shape)}"


@functools.cache
def follow_deepcopy(
    on_storage: Callable[[torch.UntypedStorage, torch.UntypedStorage], None],
    on_parameter: Callable[[Tensor, Tensor], None],
) -> None:
    """Calls these with each original and its copy. torch has no hook, so wrap its two methods."""
    copy_storage: Callable[..., Any] = torch.UntypedStorage.__deepcopy__
    copy_parameter: Callable[..., Any] = torch.nn.Parameter.__deepcopy__

    def storage_copy(self: torch.UntypedStorage, memo: dict[Any, Any]) -> torch.UntypedStorage:
        result: torch.UntypedStorage = copy_storage(self, memo)
        on_storage(self, result)
        return result

    def parameter_copy(self: Tensor, memo: dict[Any, Any]) -> Tensor:
        result: Tensor = copy_parameter(self, memo)
        if torch._C._has_storage(self):
            on_parameter(self, result)
        return result

    torch.UntypedStorage.__deepcopy__ = storage_copy  # type: ignore[method-assign, assignment]
    torch.nn.Parameter.__deepcopy__ = parameter_copy  # type: ignore[method-assign]


def enter_in_every_thread(mode: type[OwnMode]) -> None:
    """In this one and those that start later. torch keeps its modes for each thread."""
    mode().__enter__()  # type: ignore[no-untyped-call]
    start = threading.Thread.start

    def start_in_mode(self: threading.Thread) -> None:
        run = self.run

        def run_in_mode() -> None:
            del self.run
            with mode():
                run()

        self.run = run_in_mode  # type: ignore[method-assign]
        start(self)

    threading.Thread.start = start_in_mode  # type: ignore[method-assign]


def require_unclaimed_backend() -> None:
    """Another name is a claim. "npu" is not: vllm-ascend's tests set it and register nothing."""
    name = torch._C._get_privateuse1_backend_name()
    if name not in ("privateuseone", "npu"):
        raise RuntimeError(
            f"torch has room for one outside device, and {name!r} has it. Uninstall that plug-in, "
            "or give host tensors to foothill.torch_npu without install()"
        )


def name_backend(module: ModuleType) -> None:
    torch.utils.rename_privateuse1_backend("npu")
    vars(torch).pop("npu", None)
    torch._register_device_module("npu", module)
    # Pinned memory has no cache here, and torch 2.13 crashes in looking for one.
    vars(torch._C)["_accelerator_emptyHostCache"] = lambda: None
    if not hasattr(torch.Tensor, "npu"):
        torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)


def refuse_inductor() -> None:
    """Inductor's own error for a device without a backend is a bare KeyError."""
    from torch._inductor.codegen import common

    class Refusing:
        supports_caching = False

        def __init__(self, *_: object) -> None:
            raise NotImplementedError(
                "Inductor for the npu device is not implemented; compile with backend='aot_eager'"
            )

        create = __init__

    backend: Any = Refusing
    common.register_backend_for_device("npu", backend, backend)
    common.get_device_op_overrides("cpu")  # Older torch loads its own only while there are none.
    common.register_device_op_overrides("npu", common.DeviceOpOverrides())


def load_cuda_users() -> None:
    """These read torch.cuda's real classes as they are imported."""
    import torch._dynamo  # noqa: F401


_ATEN = torch.library.Library("aten", "IMPL")


def allow_assigning_data(also_if: Callable[[Tensor, Tensor], bool]) -> None:
    """For `target.data = source`, where one of them is on the npu device."""
    check = torch.ops.aten._has_compatible_shallow_copy_type.default
    for key in "PrivateUse1", "AutogradPrivateUse1":
        _ATEN.impl(check, lambda *pair: also_if(*pair) or check.decompose(*pair), key)


_COLLECTIVES = torch.library.Library("c10d", "IMPL")


def replace_collectives(kernel: Callable[[str, Any, dict[str, Any]], Any]) -> None:
    """On the npu device, each becomes kernel(its name, the collective, its arguments by name)."""

    def call(name: str, collective: Any, *values: Any) -> Any:
        names = (argument.name for argument in collective._schema.arguments)
        return kernel(name, collective, dict(zip(names, values, strict=False)))

    for full_name in torch._C._dispatch_get_all_op_names():
        space, _, name = full_name.partition("::")
        if space == "c10d" and "." not in name:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # That torch's own kernel is overridden.
                bound = functools.partial(call, name, getattr(torch.ops.c10d, name).default)
                _COLLECTIVES.impl(name, bound, "PrivateUse1")


def unboxed_group(boxed: Any) -> Any:
    return torch.distributed.ProcessGroup.unbox(boxed)


def is_product(boxed_reduction: Any) -> bool:
    """False on torch 2.9, which does not tell Python what the reduction is."""
    kind: Any = torch.distributed.ReduceOp
    return hasattr(boxed_reduction, "op") and boxed_reduction.op() == int(kind.PRODUCT)


def host_group(boxed: Any) -> Any:
    """A process group that gives CPU tensors to this one's npu backend."""
    if boxed is None:
        return None
    kind: Any = torch.distributed.ProcessGroup
    group = unboxed_group(boxed)
    host = kind(group.rank(), group.size())
    backend = group._get_backend(torch.device("npu"))
    host._register_backend(torch.device("cpu"), kind.BackendType.GLOO, backend)
    return host


def finished_work() -> Any:
    future: Any = torch.futures.Future()
    future.set_result([])
    return torch._C._distributed_c10d._create_work_from_future(future).boxed()


def result_count(op: Any) -> int:
    return len(op._schema.returns)
