"""What each case has to reach: a share of the machine's limit, or a speed over others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import python_peers
from timing import Bridge, Turn

LIMIT = "limit"

Rivals = dict[str, Callable[[], Turn]]


@dataclass(frozen=True)
class Target:
    rivals: Rivals
    ratio: float
    """The least speed over the fastest rival that has a tuned kernel."""


def all_targets(bridge: Bridge) -> dict[str, list[Target]]:
    targets: dict[str, list[Target]] = {}

    def add(
        case: str, share: float | None, lead: float | None = None, peers: Rivals | None = None
    ) -> None:
        targets[case] = []
        if share is not None:
            targets[case].append(Target({LIMIT: partial(bridge.open, LIMIT, case)}, share))
        if lead is not None:
            targets[case].append(Target(peers or {}, lead))

    def native(rows: int, *names: str) -> Rivals:
        parts = {name: name.partition(" ") for name in names}
        return {
            name: partial(bridge.open, peer, job, rows) for name, (peer, _, job) in parts.items()
        }

    def like(case: str, other: str, ratio: float) -> None:
        targets[case] = [Target({other: partial(bridge.open, "case", other)}, ratio)]

    # This version has no repacked MXFP4, so its repacked Q4_0 stands for that too.
    fp4_peers = "ik_llama.cpp Q4_0_R8", "ik_llama.cpp MXFP4", "ggml MXFP4", "oneDNN u8 x s4 g32"
    for rows, share, lead in (
        (1, 0.85, 1.25),
        (2, 0.6, 1.05),
        (4, 0.6, 1.05),
        (8, 0.45, 1.05),
        (16, 0.45, 1.5),
        (512, 0.65, 2.2),
    ):
        add(f"dual-level M={rows}", share, lead, native(rows, *fp4_peers))

    for group in (32, 128):
        for rows, of_limit, lead in (
            (1, 0.8, 1.15),
            (4, 0.6, 1.05),
            (16, None, 1.1),
            (512, None, 1.15),
        ):
            onednn = (f"oneDNN {x} x s4 g{group}" for x in ("bf16", "u8"))
            peers = native(rows, "ik_llama.cpp Q4_0_R8", "ggml Q4_0", *onednn)
            peers["torch int4"] = partial(python_peers.torch_int4_matmul, rows, group)
            case = f"int4 NZ g{group} M={rows}"
            add(case, of_limit, lead, peers)
            like(case.replace("NZ", "ND-T"), case, 1 / 1.15)
            like(case.replace("NZ", "ND"), case, 1 / 1.3)
    onnx: Rivals = {
        "ONNX Runtime": partial(python_peers.onnxruntime_int4_matmul, 512, bridge.threads)
    }
    add("int4 NZ g128 fp16 M=512", None, 1.3, onnx)
    add("mxfp8 ND-T M=1", 0.5)

    for rows, of_limit in ((1, 0.9), (4, 0.75), (16, None), (512, None)):
        add(f"w8a8 NZ M={rows}", of_limit, 1, native(rows, "oneDNN s8 x s8"))

    swiglu = python_peers.torch_swiglu
    add("swiglu int8", 0.75, 2.2, {"torch.compile": partial(swiglu, 4096)})
    add("swiglu one row", None, 5, {"eager torch": partial(swiglu, 1)})
    for case in ("pack ND", "pack NZ"):
        add(case, 0.8, 1.5, {"torch.compile": python_peers.torch_pack})
    for case in ("dynamic int8", "mx e2m1", "dual-level quant"):
        add(case, 0.6)

    for rows, share in ((1, 0.7), (16, 0.7), (512, 0.8)):
        add(f"experts w8a8 M={rows}", share)
        for scheme, blocks in (("w4a8", "Q4_0"), ("w4a16", "Q4_0"), ("mxfp4", "MXFP4")):
            add(f"experts {scheme} M={rows}", share, 1, native(rows, f"mul_mat_id {blocks}"))
    norms = "rms norm", "add rms norm", "add rms norm static", "add rms norm dynamic"
    others = "quantize", "anti-quantize", "swiglu", "swiglu quant", "sort", "sort quant", "combine"
    for case in norms + others:
        add(f"rows {case}", 0.6)
    return targets
