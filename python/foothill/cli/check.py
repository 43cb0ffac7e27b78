"""List what a chip would refuse in a checkpoint, from its headers."""

import argparse
from dataclasses import asdict

from foothill._calls.view import Type
from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.serving import Problem, problems_of
from foothill.cli.options import MODEL_HELP, positive
from foothill.cli.report import Report, counted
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
    checkpoint.require_known_schemes()
    if not checkpoint.layers:
        raise CheckpointError(checkpoint.folder, "has no quantized layer; run `foothill quantize`")
    dtype = arguments.dtype or ("float16" if checkpoint.dtype == "float16" else "bfloat16")

    problems: dict[Problem, list[str]] = {}
    for name, layer in checkpoint.layers.items():
        for problem in problems_of(layer, tp, Type[dtype]):
            problems.setdefault(problem, []).append(name)
    refused = {name for names in problems.values() for name in names}

    notes = []
    heads = checkpoint.config.get("num_attention_heads")
    if isinstance(heads, int) and heads % tp != 0:
        notes.append(f"frameworks also split whole heads, and {tp} does not divide {heads} of them")

    lines = []
    for problem, names in problems.items():
        others = f" and {counted(len(names) - 1, 'other')}" if len(names) > 1 else ""
        lines += [f"{names[0]}{others}", f"  {problem.message}", f"  Fix: {problem.fix}."]
    lines += [f"Note: {note}." for note in notes]
    verdict = f"{len(refused)} of" if refused else "None of"
    lines.append(
        f"{verdict} {counted(len(checkpoint.layers), 'quantized layer')} would be refused "
        f"on {soc}, in {dtype} with a tensor-parallel size of {tp}."
    )
    data = {
        "ok": not refused,
        "soc": soc,
        "tp": tp,
        "dtype": dtype,
        "layers": len(checkpoint.layers),
        "problems": [asdict(problem) | {"layers": names} for problem, names in problems.items()],
        "notes": notes,
    }
    return Report(data, lines, REFUSED if refused else 0)
