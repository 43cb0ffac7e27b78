"""Models the inner loop of each Arm register tile on a Kunpeng 920, with llvm-mca."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

MULTIPLIES = re.compile(r"(sdot|fmla|smull2?|smlal2?)\s")
SPILLS = re.compile(r"\b[qd]\d+, \[sp")
ITERATIONS = 100

Listing = list[tuple[int, str]]


def output_of(*command: str | Path, text: str = "") -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def tallest_tiles(path: Path) -> dict[str, Listing]:
    """Each kernel of an object file, with its greatest number of rows."""
    dump = output_of("llvm-objdump", "-dC", "--no-show-raw-insn", "--mattr=+dotprod", path)
    tiles: dict[str, tuple[int, Listing]] = {}
    for function in dump.split("\n\n"):
        if head := re.match(r"\w+ <.*?(multiply_\w+)<(?:[^<>]*, )??(\d+)(?:, \w+)?>", function):
            lines = re.findall(r"^ +([0-9a-f]+):\s+(.*)$", function, re.MULTILINE)
            listing = [(int(address, 16), text) for address, text in lines]
            if int(head[2]) > tiles.get(head[1], (0, []))[0]:
                tiles[head[1]] = int(head[2]), listing
    return {f"{name}<{rows}>": listing for name, (rows, listing) in tiles.items()}


def loops_in(listing: Listing) -> Iterator[list[str]]:
    for end, text in listing:
        if branch := re.match(r"(?:b(?:\.\w+)?|[ct]bn?z)\s.*?0x([0-9a-f]+) <", text):
            body = [each for at, each in listing if int(branch[1], 16) <= at <= end]
            yield [each for each in body if "<" not in each and not each.startswith("ret")]


def multiplies_in(loop: list[str]) -> list[str]:
    return [each for each in loop if MULTIPLIES.match(each)]


def cycles_of(loop: list[str]) -> float:
    options = "-mtriple=aarch64", "-mcpu=tsv110", f"-iterations={ITERATIONS}"
    report = output_of("llvm-mca", *options, text="\n".join(loop))
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def main() -> None:
    print("| Tier | Tile | Multiplies | Other vector work | Spills | Cycles | Multipliers busy |")
    print("|---|---|---|---|---|---|---|")
    for path in sorted(Path(sys.argv[1]).glob("foothill_neon*.dir/kernels/matmul/*/*.o")):
        tier = path.parents[3].stem.removeprefix("foothill_")
        kernel = f"{path.parent.name}/{path.name.split('.')[0]}"
        for name, listing in tallest_tiles(path).items():
            loops = [each for each in loops_in(listing) if len(multiplies_in(each)) >= 16]
            if not loops:
                continue
            loop = max(loops, key=lambda each: len(multiplies_in(each)) / len(each))
            multiplies, cycles = multiplies_in(loop), cycles_of(loop)
            others = sum(bool(re.match(r"(?!ld|st)\w+\s+v|ld1r", each)) for each in loop)
            spills = sum(bool(SPILLS.search(each)) for each in loop)
            # The same multiplies with nothing else to do, and none waiting for another.
            free = [re.sub(r"v\d+", "v15", each) for each in multiplies]
            alone = [each.replace("v15", f"v{16 + i % 16}", 1) for i, each in enumerate(free)]
            print(
                f"| {tier} | {kernel} {name} | {len(multiplies)} "
                f"| {others - len(multiplies)} | {spills} | {cycles:.0f} "
                f"| {cycles_of(alone) / cycles:.0%} |"
            )


if __name__ == "__main__":
    main()
