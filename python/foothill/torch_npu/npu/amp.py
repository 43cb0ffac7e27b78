"""torch.npu.amp: torch's own mixed precision."""

import torch


class autocast(torch.autocast):  # noqa: N801
    def __init__(
        self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("npu", dtype, enabled, cache_enabled)


class GradScaler(torch.amp.GradScaler):
    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        *,
        enabled: bool = True,
    ) -> None:
        options = init_scale, growth_factor, backoff_factor, growth_interval, enabled
        super().__init__("npu", *options)
