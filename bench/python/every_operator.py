"""Every operator of docs/offered.md against the same job in plain torch, on few and many tokens."""

import argparse
import copy
import re
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from foothill import torch_npu
from plain_jobs import Job, all_jobs
from timing import turn_of

TOKENS = 1, 1024
ROUNDS, MOST = 3, 5
# These compute nothing, or are another spelling of npu_format_cast.
UNTIMED = re.compile("workspace|npu_prefetch|npu_format_cast_|^_npu_format_cast")


def ours_on(device: str, job: Job) -> Callable[[], Any]:
    args, options = tree_map_only(
        torch.Tensor, lambda each: each.to(device, copy=True), (list(job.args), job.options)
    )
    for index in job.on_host:
        args[index] = job.args[index]
    for index in job.tiled:
        args[index] = torch_npu.npu_format_cast(args[index], torch_npu.Format.FRACTAL_NZ)
    call = partial(getattr(torch_npu, job.name), *args, **options)
    return call if job.writes is None else lambda: (call(), args[job.writes])[1]


def require_same_result(job: Job, ours: Callable[[], Any], plain: Callable[[], Any]) -> None:
    given, expected = (tree_leaves(each())[job.judged].cpu().double() for each in (ours, plain))
    given, expected = (each.flatten().nan_to_num(torch.nan, 0, 0) for each in (given, expected))
    error = (given - expected).norm() / expected.norm().clamp(min=1e-9)
    if not error < 0.05:
        raise RuntimeError(f"{job.name} and its plain job differ by {error:.0%}")


def compare(job: Job, device: str) -> tuple[float, float]:
    """The seconds of the plain job, on the host, and ours over that."""
    ours, plain = ours_on(device, job), partial(job.plain, *copy.deepcopy(job.args))
    require_same_result(job, ours, plain)
    rounds = [(turn_of(plain)(), turn_of(ours)()) for _ in range(ROUNDS)]
    return statistics.median(a for a, _ in rounds), statistics.median(b / a for a, b in rounds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default="", help="a regular expression")
    parser.add_argument("--device", default="npu", choices=["npu", "cpu"])
    arguments = parser.parse_args()
    if arguments.device == "npu":
        torch_npu.install(device="npu")
    torch.manual_seed(0)
    offered = {name for name in torch_npu.__all__ if name.lstrip("_").startswith("npu_")}
    lacking = {name for name in offered if not UNTIMED.search(name)}
    print("| Operator | Tokens | Plain torch, ms | Time over that | |")
    print("|---|---|---|---|---|")
    missed = 0
    for tokens in TOKENS:
        for job in all_jobs(tokens):
            lacking.discard(job.name)
            if re.search(arguments.cases, name := f"{job.name} {job.form}".strip()):
                seconds, ratio = compare(job, arguments.device)
                missed += ratio > MOST
                verdict = "**missed**" if ratio > MOST else "met"
                print(f"| {name} | {tokens} | {seconds * 1e3:.3g} | {ratio:.2f}x | {verdict} |")
    if lacking:
        raise RuntimeError(f"plain_jobs.py lacks {sorted(lacking)}")
    print(f"{missed} take more than {MOST} times as long as plain torch")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
