"""Times Foothill and each peer in turn, prints a table, and fails if a target is missed."""

import argparse
import re
import sys

import matplotlib.pyplot as plt
import torch

from targets import LIMIT, Target, all_targets
from timing import Bridge, Comparison, NoKernelError, compare

TOLERANCE = 0.05


def row_of(target: Target, result: Comparison) -> tuple[str, bool]:
    def shown(ratio: float) -> str:
        return f"{ratio:.0%}" if target.against == LIMIT else f"{ratio:.2f}x"

    met = result.ratio >= target.ratio * (1 - TOLERANCE)
    verdict = "met" if result.ratio >= target.ratio else "met, within 5%" if met else "**missed**"
    spread = f"{shown(result.ratio)} ({shown(result.low)} to {shown(result.high)})"
    times = f"{result.seconds * 1e3:.3g} | {result.other_seconds * 1e3:.3g}"
    return f"{times} | {spread} | {shown(target.ratio)} | {verdict}", met


def plot(results: list[tuple[Target, Comparison]], path: str) -> None:
    peers = [(t, r) for t, r in reversed(results) if t.against not in (LIMIT, "dual-level")]
    figure, axes = plt.subplots(figsize=(8, 1 + 0.32 * len(peers)), layout="constrained")
    labels = [f"{target.case} / {target.against}" for target, _ in peers]
    spread = [[r.ratio - r.low for _, r in peers], [r.high - r.ratio for _, r in peers]]
    axes.barh(labels, [r.ratio for _, r in peers], xerr=spread, label="measured, with quartiles")
    axes.scatter(
        [t.ratio for t, _ in peers], labels, marker="D", color="tab:orange", label="target"
    )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Foothill's speed over the peer's")
    axes.legend()
    figure.savefig(path, dpi=100)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bridge", help="path of libfoothill_peers.so")
    parser.add_argument("--cases", default="", help="a regular expression")
    parser.add_argument("--plot", help="a PNG file to write")
    arguments = parser.parse_args()
    bridge = Bridge(arguments.bridge)
    torch.set_num_threads(bridge.threads)
    torch.manual_seed(0)

    print("| Case | Against | ms | Its ms | Ratio (quartiles) | Target | |")
    print("|---|---|---|---|---|---|---|")
    results, met, total = [], 0, 0
    for target in all_targets(bridge):
        if not re.search(arguments.cases, target.case):
            continue
        total += 1
        try:
            result = compare(bridge.open("case", target.case), target.open())
        except (NoKernelError, RuntimeError) as reason:
            # A target that cannot be measured is not met.
            row, is_met = f"| | {reason} | {target.ratio:.2f}x | **not measured**", False
        else:
            results.append((target, result))
            row, is_met = row_of(target, result)
        met += is_met
        print(f"| {target.case} | {target.against} | {row} |", flush=True)
    if arguments.plot:
        plot(results, arguments.plot)
    print(f"{met} of {total} targets met")
    return 0 if 0 < met == total else 1


if __name__ == "__main__":
    sys.exit(main())
