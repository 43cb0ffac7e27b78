"""The options `pytest --foothill[=SOC]` and `--foothill-device`.

pytest imports this in every run, so it stands apart from the package and loads nothing until asked.
"""

import os
import tempfile
from pathlib import Path

import pytest

# It refuses other questions, as vllm-ascend would bind CPUs and interrupts by their answers.
_NPU_SMI = """#!/bin/sh
[ "$*" = info ] && echo "Foothill stands in for the chip" && exit 0
echo "Foothill does not implement npu-smi $*" >&2
exit 1
"""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--foothill",
        nargs="?",
        const="",
        metavar="SOC",
        help="stand in for torch_npu and a device; --foothill=a2|a3|950 enforces that chip's rules",
    )
    parser.addoption(
        "--foothill-device",
        choices=["npu"],
        help="the same as --foothill",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> None:
    """Runs before any conftest.py, which may import torch_npu."""
    options = early_config.known_args_namespace
    if options.foothill is None and options.foothill_device is None:
        return
    # Without the equals sign, `--foothill tests` would take the folder for a chip.
    args[:] = ["--foothill=" if word == "--foothill" else word for word in args]
    reread = parser.parse_known_args(args)
    options.foothill, options.file_or_dir = reread.foothill, reread.file_or_dir
    try:
        from foothill import torch_npu

        torch_npu.install(options.foothill or None, options.foothill_device)
    except (ImportError, RuntimeError, ValueError) as error:
        raise pytest.UsageError(f"--foothill: {error}") from None
    _offer_npu_smi(early_config)


def _offer_npu_smi(config: pytest.Config) -> None:
    """vllm-ascend's tests mock torch_npu unless `npu-smi info` succeeds."""
    folder = tempfile.TemporaryDirectory(prefix="foothill-")
    config.add_cleanup(folder.cleanup)
    program = Path(folder.name, "npu-smi")
    program.write_text(_NPU_SMI)
    program.chmod(0o700)
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), folder.name])


def pytest_report_header(config: pytest.Config) -> str | None:
    if config.getoption("foothill") is None and config.getoption("foothill_device") is None:
        return None
    import foothill

    rules = foothill.get_soc() or "any chip"
    return f"foothill {foothill.__version__} stands in for torch_npu, with the rules of {rules}"
