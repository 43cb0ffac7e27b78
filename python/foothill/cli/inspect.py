"""List a checkpoint's tensors, schemes and sizes."""

import argparse
from collections import Counter
from textwrap import shorten

from foothill.checkpoint import Checkpoint
from foothill.checkpoint.outline import in_natural_order
from foothill.cli.options import MODEL_HELP
from foothill.cli.report import Report, as_notes, counted, for_each_model, size_in_words, table

# The totals have each label whole.
_LABEL_WIDTH = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help=MODEL_HELP)


def run(arguments: argparse.Namespace) -> Report:
    return for_each_model(arguments.checkpoint, _inspect)


def _inspect(checkpoint: Checkpoint) -> Report:
    schemes = dict(checkpoint.foreign)
    is_decoded = (
        name for name, each in checkpoint.stored.items() if checkpoint.entries.get(name) is not each
    )
    schemes |= dict.fromkeys(is_decoded, "block-scaled FP8")
    for attention in checkpoint.attention.values():
        schemes |= {entry.name: attention.form for entry in attention.entries}
    for layer in checkpoint.layers.values():
        schemes |= {entry.name: layer.scheme for entry in layer.parts.values()}

    tensors, rows = [], [["tensor", "scheme", "dtype", "shape", "size"]]
    sizes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for name in sorted(checkpoint.stored, key=in_natural_order):
        entry = checkpoint.stored[name]
        scheme = schemes.get(name, "unquantized")
        sizes[scheme] += entry.nbytes
        counts[scheme] += 1
        shape = list(entry.shape)
        rows.append(
            [
                name,
                shorten(scheme, _LABEL_WIDTH, placeholder="..."),
                entry.dtype,
                str(shape),
                size_in_words(entry.nbytes),
            ]
        )
        tensors.append(
            {
                "name": name,
                "scheme": scheme,
                "dtype": entry.dtype,
                "shape": shape,
                "bytes": entry.nbytes,
                "file": entry.path.name,
            }
        )

    files = sorted({entry.path.name for entry in checkpoint.stored.values()})
    totals = [[each, counted(counts[each], "tensor"), size_in_words(sizes[each])] for each in sizes]
    totals.append(
        [
            f"total, in {counted(len(files), 'file')}",
            counted(counts.total(), "tensor"),
            size_in_words(sizes.total()),
        ]
    )
    lines = [*table(rows, left=4), "", *table(totals)]
    if checkpoint.format_version is not None:
        lines.append(f"Written by Foothill, in format version {checkpoint.format_version}.")
    notes = checkpoint.notes + [str(error) for error in checkpoint.lacking]
    lines += as_notes(notes)
    data = {
        "format_version": checkpoint.format_version,
        "files": files,
        "bytes": sizes.total(),
        "schemes": {each: {"tensors": counts[each], "bytes": sizes[each]} for each in sizes},
        "tensors": tensors,
        "notes": notes,
    }
    return Report(data, lines)
