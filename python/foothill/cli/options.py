"""Arguments that several commands take."""

import argparse
import re

from foothill.schemes import SCHEMES

_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "KI": 1 << 10, "MI": 1 << 20, "GI": 1 << 30}
MODEL_HELP = "a folder, or NAME or NAME@REVISION on the Hugging Face hub"


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def byte_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMG]I?)?B?", text.strip().upper())
    size = int(float(match[1]) * _UNITS[match[2] or ""]) if match else 0
    if size < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500MB or 2GiB")
    return size


def add_layer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--skip",
        nargs="+",
        action="extend",
        default=[],
        metavar="LAYER",
        help="layers to keep in float, such as down_proj or 'layers.2?.mlp'",
    )
    defaults = (
        f"{name} (default: {each.group_size})" for name, each in SCHEMES.items() if each.group_size
    )
    parser.add_argument(
        "--group-size", type=positive, metavar="N", help=f"for {', '.join(defaults)}"
    )
