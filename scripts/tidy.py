"""Runs clang-tidy on every source file of a configured build folder."""

import json
import os
import runpy
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Job = tuple[str, list[str]]

IN_EVERY_TIER = "/int8/direct.cc"
ROOT = Path(__file__).parents[1]
DEVICE = str(ROOT / "python/foothill/torch_npu/_device/build.py")


def flags_of(command: str) -> list[str]:
    words = shlex.split(command)
    return words[1 : words.index("-o")]


def jobs_in(build: Path) -> list[Job]:
    """Each file once, and one kernel of each further tier, to cover what its flags select."""
    jobs: list[Job] = []
    seen: set[str] = set()
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file, flags = entry["file"], flags_of(entry["command"])
        if "/site-packages/" in file or (file in seen and not file.endswith(IN_EVERY_TIER)):
            continue
        seen.add(file)
        jobs.append((file, flags))
        if file.endswith(IN_EVERY_TIER) and "-DFOOTHILL_ISA=portable" in flags:
            neon = [flag.replace("portable", "neon") for flag in flags if "EMU128" not in flag]
            jobs.append((file, [*neon, "--target=aarch64-linux-gnu", "-march=armv8.2-a+dotprod"]))
    return jobs


def findings_of(job: Job) -> str:
    file, flags = job
    command = ["clang-tidy", "--quiet", file, "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if result.returncode == 0 else result.stdout or result.stderr


def main() -> int:
    device = runpy.run_path(DEVICE)  # CMake does not know it.
    flags = [*device["FLAGS"], f"-I{ROOT}/src/order"]  # The wheel puts those headers beside it.
    jobs = [(str(device["SOURCES"] / "device.cc"), flags), *jobs_in(Path(sys.argv[1]))]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        findings = [text for text in pool.map(findings_of, jobs) if text]
    print(*findings, f"clang-tidy: {len(findings)} of {len(jobs)} files have findings", sep="\n")
    return 1 if findings or not jobs else 0


if __name__ == "__main__":
    sys.exit(main())
