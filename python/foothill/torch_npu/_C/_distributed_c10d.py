"""The options of an "hccl" process group."""


class ProcessGroupHCCL:
    class Options:
        """`hccl_config` sizes a chip's buffers and names its links. gloo has neither."""

        def __init__(self) -> None:
            self.hccl_config: dict[str, object] = {}
