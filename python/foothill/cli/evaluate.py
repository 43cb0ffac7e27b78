"""Measure accuracy, size and speed beside the float model."""

import argparse
import math
import tempfile
from pathlib import Path
from typing import Any

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.files.corpus import Corpus
from foothill.checkpoint.files.location import locate
from foothill.checkpoint.pipeline import Pipeline
from foothill.cli import evaluate_diffusion
from foothill.cli.comparison import find_reference, recipes_for
from foothill.cli.options import (
    MODEL_HELP,
    add_layer_options,
    calibration_corpus,
    positive,
    scheme_choices,
)
from foothill.cli.report import Report, as_notes, size_in_words, table
from foothill.schemes import FLOAT
from foothill.settings import _chip_rules, get_isa, get_num_threads

_MAX_TOKENS, _PLOT = 8192, Path("layer-errors.png")
_FOR_LANGUAGE = "text", "max_tokens", "context"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=f"float or quantized: {MODEL_HELP}")
    add("--text", type=Path, metavar="FILE", help="plain text or JSON records, to predict")
    add(
        "--scheme", nargs="+", action="extend", default=[], type=str.lower, choices=scheme_choices()
    )
    add_layer_options(parser)
    add("--reference", metavar="MODEL", help="the float model of a quantized one, if it has moved")
    add("--max-tokens", type=positive, metavar="N", help=f"(default: {_MAX_TOKENS})")
    add("--context", type=positive, metavar="N", help="tokens in each window (default: 512)")
    add(
        "--dtype",
        choices=("float32", "bfloat16", "float16"),
        default="float32",
        help="for the parts in float (default: %(default)s, which most CPUs run fastest)",
    )
    add(
        "--plot",
        nargs="?",
        const=True,
        type=Path,
        metavar="FILE",
        help=f"draw each layer's error (default: {_PLOT}), or a diffusion model's results",
    )
    add(
        "--no-speed",
        action="store_true",
        help="leave out the speeds, which need whole models in memory",
    )
    add("--force", action="store_true", help="replace an earlier plot of that name")
    evaluate_diffusion.add_arguments(parser)


@_chip_rules(False)
def run(arguments: argparse.Namespace) -> Report:
    corpus, calibration = arguments.text and Corpus(arguments.text), calibration_corpus(arguments)
    location = locate(arguments.model)
    model = Pipeline.at(location) or Checkpoint(location)
    if isinstance(model, Pipeline) or model.is_diffusion:
        _refuse(arguments, _FOR_LANGUAGE, "is a diffusion model")
        return evaluate_diffusion.run(arguments, model)
    _refuse(arguments, evaluate_diffusion.OPTIONS, "is no diffusion model")
    if corpus is None:
        raise ValueError("a language model is scored on a text, so give --text FILE")
    arguments.max_tokens = arguments.max_tokens or _MAX_TOKENS
    arguments.plot = _PLOT if arguments.plot is True else arguments.plot
    return _score(arguments, model, corpus, calibration)


def _refuse(arguments: argparse.Namespace, options: tuple[str, ...], cause: str) -> None:
    for name in options:
        if getattr(arguments, name) is not None:
            option = name.replace("_", "-")
            raise CheckpointError(arguments.model, f"{cause}, so --{option} does not apply")


def _score(
    arguments: argparse.Namespace,
    checkpoint: Checkpoint,
    corpus: Corpus,
    calibration: Corpus | None,
) -> Report:
    recipes = recipes_for(arguments, checkpoint)
    notes: list[str] = []
    reference = checkpoint if recipes else find_reference(arguments, checkpoint, notes)
    if arguments.plot is not None:
        from foothill.cli import plot

        if reference is None:
            raise ValueError(f"--plot needs the float model, but {notes[0]}")
        plot.check_target(arguments.plot, arguments.force)

    from foothill.cli import versions

    windows = _windows(arguments, checkpoint, corpus)
    stored = {} if reference is None else {FLOAT: reference}
    if not recipes:
        stored[versions.name_of(checkpoint)] = checkpoint
    # So the figures are those of the very checkpoint that `quantize` writes.
    with tempfile.TemporaryDirectory(prefix="foothill-") as folder:
        tuning = versions.tuning_for(
            checkpoint, calibration, arguments.calibration_tokens, windows, notes
        )
        stored |= versions.written(checkpoint, recipes, tuning, Path(folder), notes)
        accuracies = versions.accuracies(stored, windows, arguments.dtype, notes)
        speeds = (
            []
            if arguments.no_speed
            else versions.speeds(stored, windows[0], arguments.dtype, notes)
        )

    results: list[dict[str, Any]] = []
    for number, ((name, version), accuracy) in enumerate(
        zip(stored.items(), accuracies, strict=True)
    ):
        compared, (prefill, decode) = (
            reference is not None,
            speeds[number] if speeds else (None, None),
        )
        results.append(
            {
                "scheme": name,
                "perplexity": _finite(accuracy.perplexity),
                "kl_divergence": _finite(accuracy.divergence / accuracy.tokens)
                if compared
                else None,
                "top1_agreement": accuracy.agreements / accuracy.tokens if compared else None,
                "weight_bytes": sum(entry.nbytes for entry in version.stored.values()),
                "prefill_tokens_per_second": prefill,
                "decode_tokens_per_second": decode,
                "layer_errors": {
                    layer: _finite(error) for layer, error in accuracy.layer_errors.items()
                },
            }
        )

    data = {
        "model": arguments.model,
        "tokens": accuracies[0].tokens,
        "context": len(windows[0]),
        "dtype": arguments.dtype,
        "isa": get_isa(),
        "threads": get_num_threads(),
        "results": results,
        "notes": list(dict.fromkeys(notes)),
    }
    lines = _in_words(data) + as_notes(data["notes"])
    if arguments.plot is not None and not any(each.is_rotated for each in accuracies):
        plot.draw({each["scheme"]: each["layer_errors"] for each in results[1:]}, arguments.plot)
        lines.append(f"Each layer's error is in {arguments.plot}.")
    return Report(data, lines)


def _windows(arguments: argparse.Namespace, checkpoint: Checkpoint, corpus: Corpus) -> list[Any]:
    from foothill.nn.calibrate.windows import CONTEXT, first_tokens, longest_context
    from foothill.nn.models.architecture import load_tokenizer, model_class_and_config

    config = model_class_and_config(checkpoint)[1]
    longest = longest_context(config)
    context = arguments.context or min(CONTEXT, longest)
    if not 2 <= context <= longest:
        raise ValueError(f"--context is {context}; for this model it must be 2 to {longest}")
    if arguments.max_tokens < 2:
        raise ValueError("--max-tokens is 1; it must be at least 2")
    tokens = first_tokens(corpus, load_tokenizer(checkpoint), config, arguments.max_tokens)
    if len(tokens) < 2:
        raise CheckpointError(arguments.text, "has fewer than the two tokens that it takes")
    return [window for window in tokens.split(context) if len(window) > 1]


def _finite(number: float) -> float | None:
    """JSON has no NaN or Inf."""
    return number if math.isfinite(number) else None


def _in_words(data: dict[str, Any]) -> list[str]:
    def shown(number: float | None, style: str) -> str:
        return "-" if number is None else format(number, style)

    rows = [["scheme", "perplexity", "KL", "top-1", "weights", "prefill tok/s", "decode tok/s"]]
    rows += [
        [
            each["scheme"],
            shown(each["perplexity"], ".2f"),
            shown(each["kl_divergence"], ".4f"),
            shown(each["top1_agreement"], ".1%"),
            size_in_words(each["weight_bytes"]),
            shown(each["prefill_tokens_per_second"], ".0f"),
            shown(each["decode_tokens_per_second"], ".1f"),
        ]
        for each in data["results"]
    ]
    return [
        *table(rows),
        f"{data['tokens']} tokens predicted in windows of {data['context']}; float parts in "
        f"{data['dtype']}; {data['isa']}, {data['threads']} threads.",
    ]
