"""What each case has to reach: a share of the machine's limit, or a speed over others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import python_peers
from timing import Bridge, Turn

LIMIT = "limit"

Rivals = dict[str, Callable[[], Turn]]


@dataclass(frozen=True)
class Target:
    rivals: Rivals
    ratio: float | None
    """The least speed over the fastest rival that has a tuned kernel. None only shows it."""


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
    for rows, share in (1, 0.6), (2, 0.6), (4, 0.6), (8, 0.45), (16, 0.45), (512, 0.85):
        add(f"dual-level M={rows}", share, 1, native(rows, *fp4_peers))

    for group, rows in product((32, 128), (1, 4, 16, 512)):
        exact = native(rows, f"oneDNN bf16 x s4 g{group}")
        exact["torch int4"] = partial(python_peers.torch_int4_matmul, rows, group)
        # These round the activations to 8 bits, which is W4A8's job.
        rounding = native(rows, "ik_llama.cpp Q4_0_R8", "ggml Q4_0", f"oneDNN u8 x s4 g{group}")
        case = f"int4 NZ g{group} M={rows}"
        if rows <= 4:
            add(case, 0.8 if rows == 1 else 0.6, 1, exact | rounding)
            like(case.replace("NZ", "ND"), case, 0.9)
        else:
            targets[case] = [Target(exact, 1), Target(rounding, None)]
            ik = native(rows, "ik_llama.cpp Q4_0_R8")
            others = {name: each for name, each in rounding.items() if name not in ik}
            targets[f"w4a8 NZ g{group} M={rows}"] = [Target(ik, 1.5), Target(others, 1)]
    onnx: Rivals = {
        "ONNX Runtime": partial(python_peers.onnxruntime_int4_matmul, 512, bridge.threads)
    }
    add("int4 NZ g128 fp16 M=512", None, 1.3, onnx)
    add("mxfp8 ND-T M=1", 0.5)

    for rows, of_limit in ((1, 0.9), (4, 0.75), (16, None), (512, None)):
        add(f"w8a8 NZ M={rows}", of_limit, 1, native(rows, "oneDNN s8 x s8"))

    swiglu = python_peers.torch_swiglu
    add("swiglu int8", None, 1, {"torch.compile": partial(swiglu, 4096)})
    add("swiglu one row", None, 5, {"eager torch": partial(swiglu, 1)})
    add("pack ND", 0.8, 1.5, {"torch.compile": python_peers.torch_pack})
    add("pack NZ", None, 1, {"torch.compile": python_peers.torch_pack})
    for case, share in ("dynamic int8", 0.6), ("mx e2m1", 0.6), ("dual-level quant", 0.65):
        add(case, share)

    for rows, share in ((1, 0.7), (16, 0.7), (512, 0.8)):
        add(f"experts w8a8 M={rows}", share)
        for scheme, blocks in (("w4a8", "Q4_0"), ("w4a16", "Q4_0"), ("mxfp4", "MXFP4")):
            add(f"experts {scheme} M={rows}", share, 1, native(rows, f"mul_mat_id {blocks}"))
    norms = "rms norm", "add rms norm", "add rms norm static", "add rms norm dynamic"
    rest = "quantize", "anti-quantize", "swiglu", "swiglu quant", "sort", "sort quant", "combine"
    for case in norms + rest:
        add(f"rows {case}", 0.6)
    return targets
