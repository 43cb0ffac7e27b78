"""Write a quantized checkpoint that Ascend's frameworks load."""

import argparse
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from foothill.checkpoint import Checkpoint
from foothill.checkpoint.files.location import locate
from foothill.checkpoint.outline import Outline
from foothill.checkpoint.output.team import Team, launched_team
from foothill.checkpoint.pipeline import Pipeline
from foothill.cli import options
from foothill.cli.report import REFUSED, Report, as_notes, counted, merged, progress, size_in_words
from foothill.schemes.recipe import Recipe
from foothill.serving.deployment import on_chip
from foothill.serving.problems import Serving, in_a_line
from foothill.serving.servers import SERVERS
from foothill.settings import _chip_rules, get_soc

if TYPE_CHECKING:
    from foothill.nn.quantize.export import Summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=options.MODEL_HELP)
    add("out", metavar="OUT", type=Path, help="the folder to write")
    add("--scheme", required=True, type=str.lower, choices=options.scheme_choices())
    options.add_layer_options(parser)
    add(
        "--max-kl",
        type=options.above_zero,
        metavar="X",
        help="widen layers until held-out calibration text is within this divergence",
    )
    options.add_serving_options(parser)
    add(
        "--shard-size",
        type=options.byte_size,
        default="1GB",
        metavar="SIZE",
        help="(default: %(default)s)",
    )
    add(
        "--force",
        action="store_true",
        help="replace the checkpoint that OUT holds, and no other file",
    )


@_chip_rules(False)
def run(arguments: argparse.Namespace) -> Report:
    with launched_team() as team:
        summaries = _write(arguments, team)
    if team.rank > 0:
        return Report(None, [])
    reports = {name: _report(arguments, name, each) for name, each in summaries.items()}
    return reports.get("") or merged(reports)


def _report(arguments: argparse.Namespace, component: str, summary: "Summary") -> Report:
    written = Checkpoint(arguments.out.expanduser() / component)
    with on_chip(arguments.soc):
        verdicts = Serving(written, Outline(written), written.served_dtype).verdicts(
            arguments.server
        )
    verdicts = {name: each for name, each in verdicts.items() if arguments.server in (None, name)}
    is_loaded = any(None in each.values() for each in verdicts.values())
    status = REFUSED if (arguments.server or arguments.soc) and not is_loaded else 0
    data = {
        "out": str(arguments.out),
        "scheme": arguments.scheme,
        **asdict(summary),
        "servers": verdicts,
    }
    return Report(data, [*_in_words(arguments, summary), in_a_line(verdicts)], status)


def _write(arguments: argparse.Namespace, team: Team) -> dict[str, "Summary"]:
    """By a pipeline's components. A model alone has the empty name."""
    with on_chip(arguments.soc):
        soc = get_soc()
    if arguments.max_kl is not None and arguments.calibration is None:
        raise ValueError("--max-kl is measured on text, so give --calibration FILE too")
    corpus, out = options.calibration_corpus(arguments), arguments.out.expanduser()
    asked = arguments.scheme, arguments.expert_scheme, arguments.skip, arguments.group_size
    recipe = Recipe.of(*asked, is_calibrated=True)

    from foothill.nn.calibrate.tuning import Tuning
    from foothill.nn.models.progress import silently
    from foothill.nn.quantize.export import Export
    from foothill.nn.quantize.pipelines import write_pipeline

    location, shown = locate(arguments.model), progress if team.rank == 0 else silently
    how = out, arguments.shard_size, arguments.force, shown, team
    if pipeline := Pipeline.at(location):
        options.refuse_calibration(arguments)
        return write_pipeline(pipeline, Recipe.of(*asked, is_calibrated=False), *how)
    source, tuning = Checkpoint(location), None
    if source.is_diffusion:
        options.refuse_calibration(arguments)
    if corpus is None:  # A quantized source brings its inputs' ranges.
        recipe = Recipe.of(*asked, is_calibrated=source.is_quantized)
    else:
        windows = Tuning.windows_of(corpus, source, arguments.calibration_tokens)
        tuning = Tuning(corpus.path, windows, arguments.max_kl, SERVERS.get(arguments.server), soc)
    return {"": Export(source, recipe, tuning).write(*how)}


def _in_words(arguments: argparse.Namespace, summary: "Summary") -> list[str]:
    layers = " and ".join(
        f"{counted(count, 'layer')} in {name}" for name, count in summary.schemes.items()
    )
    lines = [
        f"Wrote {arguments.out}: {layers}, with "
        f"{summary.quantized_share:.1%} of the parameters. It has "
        f"{size_in_words(summary.bytes)} from {size_in_words(summary.source_bytes)}; "
        f"{size_in_words(summary.float_bytes)} of it stays in float."
    ]
    if summary.held_out_kl is not None:
        chosen = "these layers widened:" if summary.widened else "no layer widened."
        lines.append(f"The divergence on held-out text is {summary.held_out_kl:.4f}, with {chosen}")
        for scheme, names in summary.widened.items():
            lines += [f"  {scheme}: {each}" for each in _by_block(names)]
    if summary.ragged_layers:
        lines.append(
            f"Note: the group size does not divide the inputs of "
            f"{counted(len(summary.ragged_layers), 'layer')}, such as {summary.ragged_layers[0]}. "
            "The chip's operator and Foothill take a short last group; other loaders do not."
        )
    return lines + as_notes(summary.notes) + as_notes(summary.warnings, "Warning")


def _by_block(names: list[str]) -> list[str]:
    """Such as "mlp.down_proj of layers 2, 11"."""
    blocks: dict[str, list[str]] = {}
    for name in names:
        match = re.fullmatch(r".*?\.(\d+)\.(.*)", name)
        blocks.setdefault(match[2] if match else name, []).extend([match[1]] if match else [])
    return [
        f"{kind} of layers {', '.join(numbers)}" if numbers else kind
        for kind, numbers in blocks.items()
    ]
