"""The `foothill` command: see docs/models.md."""

import argparse
import io
import json
import os
import sys

from foothill import __version__
from foothill.checkpoint.files.text import first_line, printable
from foothill.checkpoint.output.signals import interruptible
from foothill.cli import check, evaluate, info, inspect, quantize, setup
from foothill.cli.report import Report

_COMMANDS = {
    "quantize": quantize,
    "check": check,
    "eval": evaluate,
    "inspect": inspect,
    "info": info,
    "setup": setup,
}
_EXTRAS = ("torch", "transformers", "huggingface_hub", "safetensors", "tqdm", "matplotlib", "regex")
BAD_INPUT, INTERRUPTED = 2, 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="foothill",
        description="Quantize a model for Ascend chips, check it and evaluate it, on a CPU.",
        epilog="Exit status: 0 success; 1 it would not be served; 2 bad arguments, files or disk.",
    )
    parser.add_argument("--version", action="version", version=f"foothill {__version__}")
    json_help = "print one JSON object"
    parser.add_argument("--json", action="store_true", help=json_help)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help=json_help
        )
    return parser


def _explain(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS:
        return f"this command needs {error.name}: pip install 'foothill[models]'"
    if isinstance(error, ModuleNotFoundError) and error.name == "diffusers":
        return "this model needs diffusers: pip install 'foothill[diffusion]'"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | NotImplementedError):
        return first_line(error)
    return f"{type(error).__name__}: {first_line(error)}"


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("DIFFUSERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        with interruptible():
            report: Report = _COMMANDS[arguments.command].run(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("FOOTHILL_LOG") == "1":
            sys.excepthook(type(error), error, error.__traceback__)
        cause = printable(_explain(error))
        print(f"foothill: {cause}", file=sys.stderr)
        report = Report({"error": cause}, [], BAD_INPUT)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    is_json = arguments.json and report.data is not None
    lines = [json.dumps(report.data, indent=2)] if is_json else map(printable, report.lines)
    try:
        for line in lines:
            print(line)
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            print(f"foothill: standard output: {error.strerror}", file=sys.stderr)
            return BAD_INPUT
    return report.status
