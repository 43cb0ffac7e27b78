"""What each case has to reach: a share of the machine's limit, or a speed-up over a peer."""

from collections.abc import Callable
from dataclasses import dataclass

import python_peers
from timing import Bridge, Turn

LIMIT = "limit"


@dataclass(frozen=True)
class Target:
    case: str
    against: str
    ratio: float
    open: Callable[[], Turn]


def all_targets(bridge: Bridge) -> list[Target]:
    targets: list[Target] = []

    def add(case: str, against: str, ratio: float, open_peer: Callable[[], Turn]) -> None:
        targets.append(Target(case, against, ratio, open_peer))

    def share(case: str, ratio: float) -> None:
        add(case, LIMIT, ratio, lambda: bridge.open(LIMIT, case))

    def native(case: str, peer: str, variant: str, ratio: float) -> None:
        rows = int(case.rpartition("=")[2])
        add(case, f"{peer} {variant}", ratio, lambda: bridge.open(peer, variant, rows))

    def int4_decode(group: int) -> None:
        case = f"int4 NZ g{group} M=1"
        share(case, 0.8)
        add(case, "torch int4", 1.3, lambda: python_peers.torch_int4_matmul(group))
        native(case, "ggml", "Q4_0", 1)
        share(f"int4 ND g{group} M=1", 0.6)
        share(f"int4 ND-T g{group} M=1", 0.6)

    def mxfp4(rows: int) -> None:
        case = f"dual-level M={rows}"
        add(f"mxfp4 NZ-T M={rows}", "dual-level", 1, lambda: bridge.open("case", case))

    for rows, of_limit, over_ggml in ((1, 0.8, 1.3), (16, 0.5, 2), (512, 0.72, 3)):
        share(f"dual-level M={rows}", of_limit)
        native(f"dual-level M={rows}", "ggml", "MXFP4", over_ggml)
    native("dual-level M=512", "oneDNN", "u8 x s4", 1.5)
    int4_decode(32)
    int4_decode(128)
    for rows, of_limit, over_onednn in ((16, 0.6, 1.8), (512, 0.82, 0.95)):
        share(f"int4 NZ g128 M={rows}", of_limit)
        native(f"int4 NZ g128 M={rows}", "oneDNN", "bf16 x s4", over_onednn)
    add(
        "int4 NZ g128 fp16 M=512",
        "ONNX Runtime",
        1.2,
        lambda: python_peers.onnxruntime_int4_matmul(512, bridge.threads),
    )
    share("swiglu int8", 0.75)
    add("swiglu int8", "torch.compile", 2.5, lambda: python_peers.torch_swiglu(4096))
    add("swiglu one row", "eager torch", 5, lambda: python_peers.torch_swiglu(1))
    for case in ("pack ND", "pack NZ"):
        share(case, 0.8)
        add(case, "torch.compile", 1.5, python_peers.torch_pack)
    for case in ("dynamic int8", "mx e2m1", "dual-level quant"):
        share(case, 0.6)
    share("w8a8 NZ M=1", 0.8)
    native("w8a8 NZ M=512", "oneDNN", "s8 x s8", 0.9)
    mxfp4(1)
    mxfp4(512)
    return targets
