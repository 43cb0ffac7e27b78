"""What a call from torch costs: against C, against eager torch, and between torch's operators."""

import argparse
import itertools
import re
import sys
from collections.abc import Callable

import torch

import decoder
from decoder import Case, Job
from foothill import torch_npu
from timing import Bridge, Turn, compare, turn_of

SIZE, ROWS = 4096, 16
ROTATED_BYTES = 400 << 20


def activations(rows: int) -> torch.Tensor:
    x = torch.randn(rows, SIZE)
    x[:, ::512] *= 50
    return x.bfloat16()


def rotating(
    weight: torch.Tensor, tile: Callable[[torch.Tensor], torch.Tensor], *tables: torch.Tensor
) -> "itertools.cycle[list[torch.Tensor]]":
    """Copies that come from DRAM, as in the C benchmark."""
    copies = ROTATED_BYTES // (SIZE * SIZE // 2) + 1
    return itertools.cycle([[tile(weight), *map(torch.clone, tables)] for _ in range(copies)])


def dual_level_matmul() -> Job:
    q, l0, l1 = torch_npu.npu_dynamic_dual_level_mx_quant(activations(ROWS))
    w, w0, w1 = torch_npu.npu_dynamic_dual_level_mx_quant((torch.randn(SIZE, SIZE) ** 3).bfloat16())
    weights = rotating(w, lambda codes: torch_npu.npu_format_cast(codes, 29), w0.T.contiguous(), w1)

    def job() -> object:
        codes, level0, level1 = next(weights)
        return torch_npu.npu_dual_level_quant_matmul(q, codes, l0, level0, l1, level1)

    return job


def int4_matmul() -> Job:
    x, values = activations(ROWS), torch.randint(-8, 8, (SIZE, SIZE), dtype=torch.int32)
    tiled, scales = torch_npu.npu_format_cast(values, 29), torch.rand(SIZE // 128, SIZE).bfloat16()
    weights = rotating(tiled, torch_npu.npu_convert_weight_to_int4pack, scales)

    def job() -> object:
        codes, scale = next(weights)
        return torch_npu.npu_weight_quant_batchmatmul(x, codes, scale, antiquant_group_size=128)

    return job


def one_row_swiglus() -> tuple[Turn, Turn]:
    x = torch.randint(-30000, 30000, (1, SIZE), dtype=torch.int32)
    weight_scale, row_scale = torch.rand(SIZE) / 100, torch.rand(1, 1) / 100

    def fused() -> object:
        return torch_npu.npu_dequant_swiglu_quant(
            x,
            weight_scale=weight_scale,
            activation_scale=row_scale,
            activate_left=True,
            quant_mode=1,
        )

    def eager() -> object:
        gate, linear = (x.float() * weight_scale * row_scale).chunk(2, -1)
        hidden = torch.nn.functional.silu(gate) * linear
        scale = hidden.abs().amax(-1, keepdim=True) / 127
        return (hidden / scale).round().clamp(-128, 127).to(torch.int8), scale

    return turn_of(fused), turn_of(eager)


def alternating_and_apart() -> tuple[Turn, Turn]:
    """Short calls on all threads, where a second pool would show most.

    Taking turns also costs cache misses. One thread has those and no pool, so what it loses is
    added to the time of the calls by themselves.
    """
    x, a = activations(24), torch.randn(128, 128)

    def ours() -> object:
        return torch_npu.npu_dynamic_quant(x)

    def theirs() -> object:
        return a @ a

    own, other, both = turn_of(ours), turn_of(theirs), turn_of(lambda: (ours(), theirs()))

    def apart() -> float:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        misses = both() - own() - other()
        torch.set_num_threads(threads)
        return own() + other() + misses

    return both, apart


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bridge", help="path of libfoothill_cases.so, for the calls from C")
    parser.add_argument("--cases", default="", help="a regular expression for their names")
    arguments = parser.parse_args()
    bridge = Bridge(arguments.bridge)
    torch.set_num_threads(bridge.threads)
    torch_npu.install()
    torch.manual_seed(0)

    def beside_c(job: Job, case: str) -> tuple[Turn, Turn]:
        return turn_of(job), bridge.open("case", case)

    cases: list[Case] = [
        *decoder.cases(bridge),
        (
            "dual-level M=16",
            "from C",
            lambda: beside_c(dual_level_matmul(), "dual-level M=16"),
            1.1,
        ),
        ("int4 NZ g128 M=16", "from C", lambda: beside_c(int4_matmul(), "int4 NZ g128 M=16"), 1.1),
        ("swiglu one row", "eager torch", one_row_swiglus, 1),
        ("ours and torch's in turn", "each by itself", alternating_and_apart, 1.05),
    ]
    cases = [each for each in cases if re.search(arguments.cases, each[0])]
    print("| From torch | Against | µs | Its µs | Time over its (quartiles) | At most | |")
    print("|---|---|---|---|---|---|---|")
    met = 0
    for name, against, make, limit in cases:
        with torch.device("npu"):
            turns = make()
        result = compare(*turns)
        met += 1 / result.ratio <= limit
        times = f"{result.seconds * 1e6:.1f} | {result.other_seconds * 1e6:.1f}"
        ratio = f"{1 / result.ratio:.2f} ({1 / result.high:.2f} to {1 / result.low:.2f})"
        verdict = "met" if 1 / result.ratio <= limit else "**missed**"
        print(f"| {name} | {against} | {times} | {ratio} | {limit:.2f} | {verdict} |", flush=True)
    print(f"{met} of {len(cases)} targets met")
    return 0 if met == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
