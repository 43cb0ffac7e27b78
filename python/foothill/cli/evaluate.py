"""Measure accuracy, size and speed beside the float model."""

import argparse
import math
from pathlib import Path
from typing import Any

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.output import files_of
from foothill.checkpoint.provenance import find_source, was_made_from
from foothill.cli.corpus import Corpus
from foothill.cli.options import MODEL_HELP, add_layer_options, positive
from foothill.cli.report import Report, as_notes, progress, size_in_words, table
from foothill.schemes import SCHEMES, group_sizes
from foothill.settings import get_isa, get_num_threads

_DEFAULT_CONTEXT = 512


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=f"float or quantized: {MODEL_HELP}")
    add(
        "--text",
        required=True,
        type=Path,
        metavar="FILE",
        help="plain text or JSON lines, to predict",
    )
    add("--scheme", nargs="+", action="extend", default=[], type=str.lower, choices=SCHEMES)
    add_layer_options(parser)
    add("--reference", metavar="MODEL", help="the float model of a quantized one, if it has moved")
    add("--max-tokens", type=positive, default=8192, metavar="N", help="(default: %(default)s)")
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
        const="layer-errors.png",
        type=Path,
        metavar="FILE",
        help="draw each layer's error (default: %(const)s)",
    )
    add("--force", action="store_true", help="replace the plot if it exists")


def run(arguments: argparse.Namespace) -> Report:
    corpus = Corpus(arguments.text)
    checkpoint = Checkpoint(arguments.model)
    _check_options(arguments, checkpoint)
    notes: list[str] = []
    reference = _find_reference(arguments, checkpoint, notes) if checkpoint.layers else checkpoint
    if arguments.plot is not None:
        from foothill.cli import plot

        if reference is None:
            raise ValueError(f"--plot needs the float model, but {notes[0]}")
        inputs = [arguments.text, *files_of(checkpoint.folder), *files_of(reference.folder)]
        plot.check_target(arguments.plot, arguments.force, inputs)

    import torch

    from foothill.nn import evaluation

    windows = _windows(arguments, checkpoint, corpus)
    models = _load_models(arguments, checkpoint, reference, notes)
    versions = list(models.values())
    accuracies = evaluation.measure_accuracy(models, progress(windows, "predicting", "windows"))
    speeds = evaluation.measure_speed(versions, windows[0])

    results: list[dict[str, Any]] = []
    for (name, model), accuracy, speed in zip(models.items(), accuracies, speeds, strict=True):
        compared = reference is not None
        errors = {}
        if compared and model is not versions[0]:
            errors = evaluation.layer_errors(versions[0], model, windows[0])
        results.append(
            {
                "scheme": name,
                "perplexity": _finite(accuracy.perplexity),
                "kl_divergence": _finite(accuracy.divergence / accuracy.tokens)
                if compared
                else None,
                "top1_agreement": accuracy.agreements / accuracy.tokens if compared else None,
                "weight_bytes": evaluation.weight_bytes(model, getattr(torch, checkpoint.dtype)),
                "prefill_tokens_per_second": speed[0],
                "decode_tokens_per_second": speed[1],
                "layer_errors": {layer: _finite(error) for layer, error in errors.items()},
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
    if arguments.plot is not None:
        plot.draw({each["scheme"]: each["layer_errors"] for each in results[1:]}, arguments.plot)
        lines.append(f"Each layer's error is in {arguments.plot}.")
    return Report(data, lines)


def _check_options(arguments: argparse.Namespace, checkpoint: Checkpoint) -> None:
    checkpoint.require_known_schemes()
    if checkpoint.layers:
        if arguments.scheme or arguments.skip or arguments.group_size:
            cause = "is already quantized, so --scheme, --skip and --group-size do not apply"
            raise CheckpointError(arguments.model, cause)
    elif arguments.reference:
        raise CheckpointError(arguments.model, "is a float model, so --reference does not apply")
    elif not arguments.scheme:
        raise CheckpointError(
            arguments.model, f"is a float model; give --scheme {' or '.join(SCHEMES)}"
        )
    else:
        group_sizes(arguments.scheme, arguments.group_size)


def _find_reference(
    arguments: argparse.Namespace, checkpoint: Checkpoint, notes: list[str]
) -> Checkpoint | None:
    advice = "give --reference MODEL to compare with it"
    if arguments.reference:
        reference = Checkpoint(arguments.reference)
    else:
        try:
            reference = find_source(checkpoint)
        except CheckpointError as error:
            notes.append(f"the float model was not found ({error}); {advice}")
            return None
    name = reference.location.hub_name or reference.folder.resolve()
    is_source = was_made_from(checkpoint, reference)
    if is_source is False and not arguments.reference:
        notes.append(f"{name} has changed since it was quantized; {advice} all the same")
        return None
    if reference.layers:
        raise CheckpointError(reference.folder, "is quantized; --reference must be a float model")
    for key in ("model_type", "vocab_size", "hidden_size", "intermediate_size", "n_embd"):
        if reference.config.get(key) != checkpoint.config.get(key):
            raise CheckpointError(
                reference.config_path, f"has another {key} than {arguments.model}"
            )
    if is_source is False:
        notes.append(f"{name} is not the model that was quantized: its tensors or config differ")
    elif is_source is None and not arguments.reference:
        notes.append(f"the checkpoint does not record which revision of {name} it was made from")
    return reference


def _windows(arguments: argparse.Namespace, checkpoint: Checkpoint, corpus: Corpus) -> list[Any]:
    import torch

    from foothill.nn.architecture import load_tokenizer, model_class_and_config

    config = model_class_and_config(checkpoint)[1].get_text_config()
    longest = getattr(config, "max_position_embeddings", None) or math.inf
    context = arguments.context or min(_DEFAULT_CONTEXT, longest)
    if not 2 <= context <= longest:
        raise ValueError(f"--context is {context}; for this model it must be 2 to {longest}")
    if arguments.max_tokens < 2:
        raise ValueError("--max-tokens is 1; it must be at least 2")
    tokenizer = load_tokenizer(checkpoint)
    tokens = corpus.first_tokens(
        lambda text: tokenizer(text, verbose=False)["input_ids"], arguments.max_tokens
    )
    if len(tokens) < 2:
        raise CheckpointError(arguments.text, "has fewer than the two tokens that it takes")
    if max(tokens) >= config.vocab_size:
        raise CheckpointError(checkpoint.folder, "has a tokenizer with more tokens than the model")
    windows = torch.tensor(tokens).split(int(context))
    return [window for window in windows if len(window) > 1]


def _load_models(
    arguments: argparse.Namespace,
    checkpoint: Checkpoint,
    reference: Checkpoint | None,
    notes: list[str],
) -> dict[str, Any]:
    import torch
    from transformers import GenerationConfig

    from foothill.nn.evaluation import quantized_copy
    from foothill.nn.loading import load_with_notes

    stored = {} if reference is None else {"float": reference}
    if checkpoint.layers:
        schemes = {layer.scheme for layer in checkpoint.layers.values()}
        stored["+".join(sorted(schemes))] = checkpoint
    models = {}
    for name, each in stored.items():
        models[name], more = load_with_notes(each, getattr(torch, arguments.dtype))
        # A model's own settings could stop the timed steps early, or add work to them.
        models[name].generation_config = GenerationConfig()
        notes += more
    sizes = group_sizes(arguments.scheme, arguments.group_size)
    for scheme, group_size in progress(list(sizes.items()), "quantizing", "schemes"):
        models[scheme], more = quantized_copy(
            models["float"], scheme, arguments.skip, group_size, getattr(torch, checkpoint.dtype)
        )
        notes += more
    return models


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
