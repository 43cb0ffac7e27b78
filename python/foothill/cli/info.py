"""Print the CPU path, the threads and the chip profile."""

import argparse

import foothill
from foothill.cli.report import Report, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(arguments: argparse.Namespace) -> Report:
    facts = [
        ("version", "Foothill", foothill.__version__),
        ("isa", "CPU path", foothill.get_isa()),
        ("threads", "threads", foothill.get_num_threads()),
        ("soc", "chip profile", foothill.get_soc()),
        ("check", "checked mode", foothill.get_check()),
        ("prefix", "C library", str(foothill.get_prefix())),
    ]
    rows = [[title, _in_words(value)] for _, title, value in facts]
    return Report({key: value for key, _, value in facts}, table(rows, left=2))


def _in_words(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "none: a call passes if any chip takes it" if value is None else str(value)
