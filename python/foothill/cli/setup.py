"""Install a real inference server into this virtual environment, to run on Foothill."""

import argparse
import importlib.util
import sys
from pathlib import Path

from foothill.cli.report import Report
from foothill.vllm_ascend import installing

_EXAMPLE = "vllm serve HuggingFaceTB/SmolLM2-135M-Instruct --host 127.0.0.1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, versions = parser.add_argument, list(installing.RELEASES)
    add("server", choices=["vllm-ascend"])
    add("--version", choices=versions, default=versions[0], help="(default: %(default)s)")
    chips = list(installing.DEVICE_TYPES)
    add("--soc", choices=chips, type=str.lower, default=chips[0], help="(default: %(default)s)")


def run(arguments: argparse.Namespace) -> Report:
    release, soc = installing.RELEASES[arguments.version], arguments.soc
    _require_fitting_environment(release)
    print(*_changes(release, soc), sep="\n", file=sys.stderr)
    installing.install(release)
    installing.choose_chip(soc)
    facts = {"vllm": release.vllm, "vllm_ascend": release.version, "soc": soc, "prefix": sys.prefix}
    done = f"vllm-ascend {release.version} is set up for {soc}. To serve a model:"
    return Report(facts, [done, f"  FOOTHILL_DEVICE=npu FOOTHILL_SOC={soc} {_EXAMPLE}"])


def _require_fitting_environment(release: installing.Release) -> None:
    prefix = Path(sys.prefix)
    is_conda_environment = (prefix / "conda-meta").is_dir() and not (prefix / "condabin").is_dir()
    if sys.prefix == sys.base_prefix and not is_conda_environment:
        raise ValueError(
            f"{sys.executable} is a system Python, and setup would replace its torch. "
            "Make a virtual environment (python3 -m venv .venv && . .venv/bin/activate), "
            "and install Foothill there"
        )
    if list(sys.version_info[:2]) < release.python:
        needed, present = ".".join(map(str, release.python)), sys.version.split()[0]
        raise ValueError(
            f"--version is {release.version}, which needs Python {needed} or newer, not {present}"
        )
    if importlib.util.find_spec("pip") is None:
        raise ValueError(f"{prefix} has no pip; add it with `{sys.executable} -m ensurepip`")
    if installing.installed_version("torch-npu"):
        raise ValueError(f"{prefix} has the real torch-npu; set up in an environment without it")


def _changes(release: installing.Release, soc: str) -> list[str]:
    def replacing(package: str) -> str:
        version = installing.installed_version(package)
        return f", in place of {version}" if version else ""

    if installing.has(release):
        return [f"{sys.prefix} has this release. Checking its requirements, and choosing {soc}."]
    return [
        f"Installing into {sys.prefix}:",
        f"  vllm {release.vllm}, without its GPU binaries{replacing('vllm')}",
        f"  the Apache-licensed Python of vllm-ascend {release.version}, for {soc}"
        + replacing("vllm-ascend"),
        "  their requirements. torch and transformers change to the versions that the plug-in pins",
    ]
