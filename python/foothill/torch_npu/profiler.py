"""torch_npu.profiler, on torch's. Operators run on the CPU, so that is where their time shows."""

import warnings
from collections.abc import Callable, Iterable
from enum import Enum
from types import SimpleNamespace
from typing import Any

import torch
from torch.profiler import ProfilerAction, schedule

__all__ = [
    "AiCMetrics",
    "ExportType",
    "ProfilerAction",
    "ProfilerActivity",
    "ProfilerLevel",
    "profile",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]

ProfilerActivity = Enum("ProfilerActivity", "CPU NPU")
ProfilerLevel = Enum("ProfilerLevel", "Level0 Level1 Level2 Level_none")
ExportType = Enum("ExportType", "Text Db")
AiCMetrics = Enum(
    "AiCMetrics",
    "AiCoreNone PipeUtilization ArithmeticUtilization Memory MemoryL0 MemoryUB MemoryAccess "
    "ResourceConflictRatio L2Cache",
)


class _ExperimentalConfig:
    def __init__(self, **options: object) -> None:
        self.options = options


def supported_activities() -> set[ProfilerActivity]:
    return set(ProfilerActivity)


class profile(torch.profiler.profile):  # noqa: N801
    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        experimental_config: _ExperimentalConfig | None = None,
        **options: Any,
    ) -> None:
        if experimental_config is not None and experimental_config.options:
            names = ", ".join(experimental_config.options)
            message = f"experimental_config has {names}; Foothill has no chip's counters or exports"
            warnings.warn(message, stacklevel=2)
        super().__init__(activities=[torch.profiler.ProfilerActivity.CPU], **options)


def tensorboard_trace_handler(
    dir_name: str | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Callable[[Any], None]:
    """Writes a Chrome trace, which needs no later analysis."""
    handler: Callable[[Any], None] = torch.profiler.tensorboard_trace_handler(
        dir_name or ".", worker_name
    )
    return handler


dynamic_profile = SimpleNamespace(step=lambda: None)
"""A chip's profiler would watch a file for the order to start. Nothing here does."""
