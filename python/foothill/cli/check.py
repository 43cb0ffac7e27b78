"""List what a chip or a server would refuse in a checkpoint, from its headers."""

import argparse
from dataclasses import asdict

from foothill._calls.view import Type
from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.files import and_others
from foothill.checkpoint.outline import Outline
from foothill.checkpoint.serving import Server
from foothill.cli.options import MODEL_HELP, positive
from foothill.cli.report import Report, as_notes, counted
from foothill.settings import get_soc, set_soc

REFUSED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help=MODEL_HELP)
    parser.add_argument("--soc", help="a2, a3, 950 or a full chip name (default: FOOTHILL_SOC)")
    parser.add_argument("--tp", type=positive, default=1, metavar="N", help="tensor-parallel size")
    parser.add_argument(
        "--dtype",
        choices=("bfloat16", "float16"),
        help="the type to serve in (default: float16 for such a model, else bfloat16)",
    )


def run(arguments: argparse.Namespace) -> Report:
    if arguments.soc is not None:
        set_soc(arguments.soc)
    soc, tp = get_soc(), arguments.tp
    if soc is None:
        raise ValueError("no chip is named; give --soc a2, a3 or 950")
    checkpoint = Checkpoint(arguments.checkpoint)
    outline = Outline(checkpoint)
    outline.require_whole()
    checkpoint.require_known_schemes()
    if not checkpoint.layers:
        raise CheckpointError(checkpoint.folder, "has no quantized layer; run `foothill quantize`")
    dtype = arguments.dtype or ("float16" if checkpoint.dtype == "float16" else "bfloat16")
    notes = list(checkpoint.notes)
    if obstacle := _hold_against_model(checkpoint, outline):
        notes.append(f"only the layers' number and width were held against the config: {obstacle}")

    problems = Server(checkpoint, outline, Type[dtype]).problems(tp)
    lines = []
    for problem, names in problems.items():
        title = and_others(names) if names else "The whole model"
        lines += [title, f"  {problem.message}", f"  Fix: {problem.fix}."]
    refused = {name for names in problems.values() for name in names} & checkpoint.layers.keys()
    layers = counted(len(checkpoint.layers), "quantized layer")
    verdict = "The model" if problems and not refused else f"{len(refused) or 'None'} of {layers}"
    lines += as_notes(notes)
    lines.append(
        f"{verdict} would be refused on {soc}, in {dtype} with a tensor-parallel size of {tp}."
    )
    data = {
        "ok": not problems,
        "soc": soc,
        "tp": tp,
        "dtype": dtype,
        "layers": len(checkpoint.layers),
        "problems": [asdict(problem) | {"layers": names} for problem, names in problems.items()],
        "notes": notes,
    }
    return Report(data, lines, REFUSED if problems else 0)


def _hold_against_model(checkpoint: Checkpoint, outline: Outline) -> str | None:
    """Every tensor, against transformers' model. Returns why that could not be done."""
    further = outline.tensors_that_predict_further()
    if any(
        ".experts." in n and each.weight.name not in further
        for n, each in checkpoint.layers.items()
    ):
        return "transformers has no place for quantized experts"
    try:
        from foothill.nn.architecture import UnknownModelError, skeleton_of
        from foothill.nn.matching import match_tensors

        match_tensors(checkpoint, skeleton_of(checkpoint)).require_all_placed()
    except ImportError:
        return "for the rest, pip install 'foothill[models]'"
    except UnknownModelError:
        return "transformers has no such language model"
    return None
