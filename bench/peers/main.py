"""Times Foothill and its rivals in turn, prints a table, and fails if a target is missed."""

import argparse
import re
import statistics
import sys
from collections import defaultdict

import matplotlib.pyplot as plt
import torch

from targets import LIMIT, Target, all_targets
from timing import Bridge, Comparison, NoKernelError, Turn, take_turns

OURS = "Foothill"
PLOTTED = {"dual-level": "Dual-level FP4", "int4 NZ g32": "INT4, groups of 32", "w8a8 NZ": "W8A8"}

Times = dict[str, list[float]]


def measure(bridge: Bridge, case: str, targets: list[Target], left_out: set[str]) -> Times:
    turns: dict[str, Turn] = {OURS: bridge.open("case", case)}
    for target in targets:
        for name, open_rival in target.rivals.items():
            try:
                turns[name] = open_rival()
            except NoKernelError as reason:
                left_out.add(f"{name}: {reason}")
    return dict(zip(turns, take_turns(*turns.values()), strict=True))


def report(case: str, target: Target, times: Times) -> bool | None:
    """Prints the row. None if it has no target, or no rival has a kernel for it."""
    rivals = [name for name in target.rivals if name in times]
    if not rivals:
        return None
    name = min(rivals, key=lambda each: statistics.median(times[each]))
    result = Comparison.of(times[OURS], times[name])
    ratio, low, high, least = (
        "" if each is None else f"{each:.0%}" if name == LIMIT else f"{each:.2f}x"
        for each in (result.ratio, result.low, result.high, target.ratio)
    )
    met = None if target.ratio is None else result.ratio >= target.ratio
    cells = case, name, f"{result.seconds * 1e3:.3g}", f"{result.other_seconds * 1e3:.3g}"
    verdict = f"{ratio} ({low} to {high})", least, {True: "met", False: "**missed**", None: ""}[met]
    print("|", " | ".join(cells + verdict), "|", flush=True)
    return met


def plot(results: dict[str, Times], path: str) -> None:
    figure, panels = plt.subplots(1, len(PLOTTED), figsize=(13, 4.2), layout="constrained")
    colors: dict[str, str] = defaultdict(lambda: f"C{len(colors)}")
    for axes, (prefix, title) in zip(panels, PLOTTED.items(), strict=True):
        lines: dict[str, dict[int, float]] = defaultdict(dict)
        for case, times in results.items():
            if match := re.fullmatch(rf"{prefix} M=(\d+)", case):
                for name in times.keys() - {LIMIT}:
                    lines[name][int(match[1])] = statistics.median(times[name]) * 1e3
        for name, points in sorted(lines.items()):
            style = {"linewidth": 3 if name == OURS else 1, "color": colors[name]}
            axes.loglog(list(points), list(points.values()), "o-", label=name, **style)
        rows = sorted(lines[OURS])
        axes.set_xticks(rows, list(map(str, rows)))
        axes.set_xticks([], minor=True)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set(title=title, xlabel="Rows (M)", ylabel="ms; lower is better")
        if rows:
            axes.legend(fontsize="small")
    figure.savefig(path, dpi=90)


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
    results: dict[str, Times] = {}
    left_out: set[str] = set()
    verdicts: list[bool | None] = []
    for case, targets in all_targets(bridge).items():
        if re.search(arguments.cases, case):
            results[case] = measure(bridge, case, targets, left_out)
            verdicts += [report(case, target, results[case]) for target in targets]
    if arguments.plot:
        plot(results, arguments.plot)
    for line in sorted(left_out):
        print("Left out:", line)
    met, missed = verdicts.count(True), verdicts.count(False)
    print(f"{met} of {met + missed} targets met")
    return 0 if met > 0 and missed == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
