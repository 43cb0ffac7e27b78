"""Write a quantized checkpoint that Ascend's frameworks load."""

import argparse
from dataclasses import asdict
from pathlib import Path

from foothill.cli.options import MODEL_HELP, add_layer_options, byte_size
from foothill.cli.report import Report, as_notes, counted, progress, size_in_words
from foothill.schemes import SCHEMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("out", metavar="OUT", type=Path, help="the folder to write")
    parser.add_argument("--scheme", required=True, type=str.lower, choices=SCHEMES)
    add_layer_options(parser)
    parser.add_argument(
        "--shard-size", type=byte_size, default="1GB", metavar="SIZE", help="(default: %(default)s)"
    )
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")


def run(arguments: argparse.Namespace) -> Report:
    from foothill.nn.export import quantize_checkpoint

    summary = quantize_checkpoint(
        arguments.model,
        arguments.out.expanduser(),
        arguments.scheme,
        skip=arguments.skip,
        group_size=arguments.group_size,
        shard_bytes=arguments.shard_size,
        force=arguments.force,
        progress=lambda entries: progress(entries, "quantizing", "tensors"),
    )
    lines = [
        f"Wrote {arguments.out}: {counted(summary.layers, 'layer')} in {arguments.scheme}, "
        f"{size_in_words(summary.bytes)} from {size_in_words(summary.source_bytes)}; "
        f"{size_in_words(summary.float_bytes)} of it stays in float."
    ]
    if summary.ragged_layers:
        lines.append(
            f"Note: the group size does not divide the inputs of "
            f"{counted(len(summary.ragged_layers), 'layer')}, such as {summary.ragged_layers[0]}. "
            "The chip's operator and Foothill take a short last group; compressed-tensors does not."
        )
    lines += as_notes(summary.notes) + as_notes(summary.warnings, "Warning")
    return Report({"out": str(arguments.out), "scheme": arguments.scheme, **asdict(summary)}, lines)
