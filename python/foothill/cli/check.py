"""List what a chip or a server would refuse in a checkpoint, from its headers."""

import argparse
from dataclasses import asdict
from functools import partial

from foothill.checkpoint import Checkpoint
from foothill.checkpoint.containers.contents import Problem
from foothill.checkpoint.files.text import and_others
from foothill.checkpoint.outline import Outline
from foothill.checkpoint.roles import EXPERT
from foothill.cli.options import MODEL_HELP, add_serving_options, positive
from foothill.cli.report import REFUSED, Report, as_notes, counted, for_each_model, size_in_words
from foothill.serving.deployment import on_chip
from foothill.serving.memory import Fit, Footprint
from foothill.serving.problems import Serving, in_a_line
from foothill.serving.servers import SERVERS, Server
from foothill.settings import get_soc


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help=MODEL_HELP)
    add_serving_options(parser)
    parser.add_argument("--tp", type=positive, default=1, metavar="N", help="tensor-parallel size")
    parser.add_argument("--ep", type=positive, default=1, metavar="N", help="expert-parallel size")
    parser.add_argument(
        "--dtype",
        choices=("bfloat16", "float16"),
        help="the type to serve in (default: float16 for such a model, else bfloat16)",
    )


def run(arguments: argparse.Namespace) -> Report:
    with on_chip(arguments.soc):
        if get_soc() is None:
            raise ValueError("no chip is named; give --soc a2, a3 or 950")
        return for_each_model(arguments.checkpoint, partial(_check, arguments))


def _check(arguments: argparse.Namespace, checkpoint: Checkpoint) -> Report:
    soc, tp, ep, server = get_soc(), arguments.tp, arguments.ep, SERVERS.get(arguments.server)
    outline = Outline(checkpoint)
    outline.require_whole()
    checkpoint.require_described()
    dtype = arguments.dtype or checkpoint.served_dtype
    serving = Serving(checkpoint, outline, dtype, tp, ep)
    if ep > 1 and not serving.has_experts:
        raise ValueError(f"--ep is {ep}; it must be 1, as the model has no experts")
    notes = [*checkpoint.notes, *serving.notes(server)]
    notes += [f"`eval` and `load` refuse it, as {error}" for error in checkpoint.lacking[:1]]
    if obstacle := _hold_against_model(checkpoint):
        notes.append(f"only the layers' number and width were held against the config: {obstacle}")

    problems, verdicts = serving.problems(server), serving.verdicts(arguments.server)
    footprint = Footprint(checkpoint, outline)
    fit = footprint.fit(serving.deployment)
    if not fit.fits:
        problems[_too_large(fit, footprint, serving, server)] = []
    lines = []
    for problem, names in problems.items():
        title = and_others(names) if names else "The whole model"
        lines += [title, f"  {problem.message}", f"  Fix: {problem.fix}."]
    quantized = checkpoint.layers.keys() | serving.others.keys()
    refused = {name for names in problems.values() for name in names} & quantized
    layers = counted(len(quantized), "quantized layer")
    verdict = "The model" if problems and not refused else f"{len(refused) or 'None'} of {layers}"
    if not (quantized or problems):
        verdict = "The model has no quantized layer, and nothing in it"
    who, ranks = f"by {server} " * bool(server), f" and an expert-parallel size of {ep}" * (ep > 1)
    lines += as_notes(notes)
    lines.append(
        f"{verdict} would be refused {who}on {soc}, in {dtype} "
        f"with a tensor-parallel size of {tp}{ranks}."
    )
    if fit.fits:
        lines.append(_memory_in_words(fit))
    if server is None:
        lines.append(in_a_line(verdicts))
    data = {
        "ok": not problems,
        "soc": soc,
        "server": arguments.server,
        "tp": tp,
        "ep": ep,
        "dtype": dtype,
        "layers": len(quantized),
        "memory": {
            "usable_bytes": fit.usable,
            "weight_bytes": fit.weights,
            "bytes_per_token": fit.token,
            "cache_tokens": fit.cache_tokens,
        },
        "problems": [asdict(problem) | {"layers": names} for problem, names in problems.items()],
        "servers": verdicts,
        "notes": notes,
    }
    return Report(data, lines, REFUSED if problems else 0)


def _too_large(fit: Fit, footprint: Footprint, serving: Serving, server: Server | None) -> Problem:
    message = (
        f"each rank's weights take {size_in_words(fit.weights)}, and a server uses "
        f"{size_in_words(fit.usable)} of a device of {get_soc()}"
    )
    larger = footprint.larger(serving.deployment, serving.has_experts)
    fewest = serving.first_without_new_flaws(server, larger)
    if fewest is None:
        return Problem(message, "no --tp or --ep cures it; quantize more, or to fewer bits")
    options = f"--tp {fewest.tp}" + f" --ep {fewest.ep}" * (fewest.ep > 1)
    return Problem(message, f"use at least {max(fewest.tp, fewest.ep)} ranks, as in {options}")


def _memory_in_words(fit: Fit) -> str:
    cache = f", which leaves at most {fit.cache_tokens:,} tokens of cache" if fit.token else ""
    return (
        f"Memory: each rank's weights take {size_in_words(fit.weights)} "
        f"of {size_in_words(fit.usable)}{cache}."
    )


def _hold_against_model(checkpoint: Checkpoint) -> str | None:
    """Every tensor, against transformers' model. Returns why that could not be done."""
    is_refused = checkpoint.strays or (checkpoint.lacking and checkpoint.problems)
    if checkpoint.foreign or is_refused:
        return "it has tensors that Foothill cannot place"
    try:
        from foothill.nn.models.architecture import UnknownModelError, skeleton_of
        from foothill.nn.models.matching import UnplacedLayerError, match_tensors

        skeleton = skeleton_of(checkpoint)
        has_experts = any(name.endswith("experts") for name, _ in skeleton.named_modules())
        if any(map(EXPERT.fullmatch, checkpoint.layers)) and not has_experts:
            return "transformers' model has no place for experts"
        match = match_tensors(checkpoint, skeleton)
        if not checkpoint.lacking:  # Such a setting may bring tensors of its own.
            match.require_all_placed()
    except ImportError:
        extra = "diffusion" if checkpoint.is_diffusion else "models"
        return f"for the rest, pip install 'foothill[{extra}]'"
    except UnknownModelError:
        return f"{'diffusers' if checkpoint.is_diffusion else 'transformers'} has no such model"
    except UnplacedLayerError as error:
        return str(error)
    return None
