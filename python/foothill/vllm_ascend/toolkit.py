"""The toolkit's packages that the plug-in imports. What only has to exist raises if it is used."""

import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import torch

from foothill._error import lacking
from foothill.torch_npu import npu
from foothill.vllm_ascend import operators as operators
from foothill.vllm_ascend import triton_backend


def install() -> None:
    triton_backend.install()
    npu.devices.expected_count = _ranks_of_the_engine
    _provide(
        "torch_npu._inductor"
    )  # The vendor's prepares Inductor, which here refuses the device.
    _provide("torch_npu.op_plugin.atb._atb_ops", _register_atb_extensions=lambda: None)
    _provide("acl.rt", "memcpy")
    _provide(
        "npugraph_ex",
        CompilerConfig=SimpleNamespace,
        get_npu_backend=_backend,
        register_replacement=_leave_unfused,
    )
    _provide("npugraph_ex.configs.compiler_config", _process_kwargs_options=_take_options)
    compiler = type("_NpuFxCompiler", (), {"_get_compiled_gm": _lacking("a cache of graphs")})
    _provide("npugraph_ex.npu_fx_compiler", _NpuFxCompiler=compiler)
    _provide("fla_npu.ops.ascendc", __getattr__=_lacking_kernel)


def _ranks_of_the_engine() -> int:
    """A worker asks for the number of devices before it joins the others."""
    config = sys.modules.get("vllm.config.vllm")
    current = config and config.get_current_vllm_config_or_none()
    return int(current.parallel_config.world_size_across_dp) if current else 1


def _provide(name: str, *missing: str, **members: object) -> ModuleType:
    if name not in sys.modules:
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        parent, _, own = name.rpartition(".")
        if parent:
            setattr(_provide(parent), own, sys.modules[name])
    vars(sys.modules[name]).update({each: _lacking(f"{name}.{each}") for each in missing} | members)
    return sys.modules[name]


def _lacking(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise lacking(what)

    return refuse


def _lacking_kernel(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)
    return _lacking(f"fla_npu.ops.ascendc.{name}")


def _backend(compiler_config: object = None) -> Callable[..., Any]:
    """The vendor's compiler only fuses operators, so the graph as it is gives the same results."""

    def as_it_is(graph: torch.fx.GraphModule, example_inputs: object) -> torch.fx.GraphModule:
        graph.recompile()
        return graph

    return as_it_is


def _leave_unfused(**pattern: object) -> None:
    pass


def _take_options(config: SimpleNamespace, options: dict[str, Any]) -> None:
    vars(config).update(options)
