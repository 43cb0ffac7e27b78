"""Arguments that several commands take."""

import argparse
import math
from pathlib import Path

from foothill.checkpoint.files.corpus import Corpus
from foothill.checkpoint.files.limits import byte_count
from foothill.schemes import FLOAT, written_schemes
from foothill.serving.servers import SERVERS

MODEL_HELP = "a folder, or NAME or NAME@REVISION on the Hugging Face hub"


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def above_zero(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def scheme_choices() -> list[str]:
    return [*written_schemes(), FLOAT]


def byte_size(text: str) -> int:
    try:
        return byte_count(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from error


def add_layer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--expert-scheme",
        type=str.lower,
        choices=scheme_choices(),
        metavar="SCHEME",
        help="for routed experts (default: as --scheme)",
    )
    parser.add_argument(
        "--skip",
        nargs="+",
        action="extend",
        default=[],
        metavar="LAYER",
        help="layers to keep in float, such as down_proj, 'layers.{0,1}.mlp' or 're:.*gate$'",
    )
    defaults = (
        f"{name} (default: {each.group_size})"
        for name, each in written_schemes().items()
        if each.group_size
    )
    parser.add_argument(
        "--group-size", type=positive, metavar="N", help=f"for {', '.join(defaults)}"
    )
    parser.add_argument(
        "--calibration",
        type=Path,
        metavar="FILE",
        help="plain text or JSON records, to fit the weights to",
    )
    parser.add_argument(
        "--calibration-tokens",
        type=positive,
        metavar="N",
        help="the most that are read (default: 16384)",
    )


def calibration_corpus(arguments: argparse.Namespace) -> Corpus | None:
    if arguments.calibration is None and arguments.calibration_tokens is not None:
        raise ValueError("--calibration-tokens is given, so give --calibration FILE too")
    return arguments.calibration and Corpus(arguments.calibration.expanduser())


def refuse_calibration(arguments: argparse.Namespace) -> None:
    if arguments.calibration is not None:
        raise ValueError(
            "calibrating a diffusion model is not implemented; leave out --calibration"
        )


def add_serving_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--soc", help="a2, a3, 950 or a full chip name (default: FOOTHILL_SOC)")
    parser.add_argument(
        "--server",
        type=str.lower,
        choices=SERVERS,
        help="the one that must load it, in its default release or that after @",
    )
