"""`eval` for a diffusers pipeline or transformer."""

import argparse
import math
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.pipeline import Pipeline
from foothill.cli import comparison
from foothill.cli.options import positive, refuse_calibration
from foothill.cli.report import Report, as_notes, size_in_words, table
from foothill.schemes import FLOAT

OPTIONS = "prompt", "steps", "size", "frames", "image", "seed"
_PROMPT = "A red bicycle leaning on a stone wall, in the morning sun"
_STEPS, _SIZE, _SIDES = 20, (256, 256), 16
_PLOT = Path("side-by-side.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a diffusion model").add_argument
    add("--prompt", metavar="TEXT", help="what to draw (default: a bicycle by a wall)")
    add("--steps", type=positive, metavar="N", help=f"of denoising (default: {_STEPS})")
    add("--size", type=_size, metavar="WxH", help="in pixels (default: 256x256)")
    add("--frames", type=positive, metavar="N", help="of a video (default: 1)")
    add("--image", type=Path, metavar="FILE", help="for a model that edits or animates one")
    add("--seed", type=int, metavar="N", help="(default: 0)")


def _size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d{0,3})(?:x([1-9]\d{0,3}))?", text.lower())
    width, height = (int(match[1]), int(match[2] or match[1])) if match else (1, 1)
    if width % _SIDES or height % _SIDES:
        raise argparse.ArgumentTypeError(f"{text!r} is no size such as 512x256, in multiples of 16")
    return width, height


def run(arguments: argparse.Namespace, model: Pipeline | Checkpoint) -> Report:
    from foothill.cli import plot, versions

    refuse_calibration(arguments)
    pipeline = model if isinstance(model, Pipeline) else None
    own = model.transformers() if isinstance(model, Pipeline) else {"transformer": model}
    if pipeline is None and (arguments.prompt is not None or arguments.image):
        cause = "is a transformer without its encoders, so --prompt and --image do not apply"
        raise CheckpointError(arguments.model, cause)
    notes: list[str] = []
    first = next(iter(own.values()))
    recipes = comparison.recipes_for(arguments, first)
    stored = {FLOAT: own if recipes else _references(arguments, own, notes)}
    picture = _PLOT if arguments.plot is True else arguments.plot
    if picture:
        plot.check_target(picture, arguments.force)
    with tempfile.TemporaryDirectory(prefix="foothill-") as folder:
        for part, source in own.items():
            written = versions.written(source, recipes, None, Path(folder, part), notes)
            for name, each in (written or {versions.name_of(first): source}).items():
                stored.setdefault(name, {})[part] = each
        job, made = _generated(arguments, pipeline, stored, notes)

    exact = made[FLOAT]
    results: list[dict[str, Any]] = [
        {
            "scheme": name,
            "psnr": psnr if math.isfinite(psnr := each.psnr(exact)) else None,
            "step_errors": each.step_errors(exact),
            "weight_bytes": sum(e.nbytes for c in stored[name].values() for e in c.stored.values()),
            "seconds": None if arguments.no_speed else each.seconds,
        }
        for name, each in made.items()
    ]
    if pipeline is None:
        notes.append("a transformer alone gets a random prompt, and its result is the last latents")
    data = {"model": arguments.model, "prompt": job.prompt, "steps": job.steps, "seed": job.seed}
    data |= {"size": [job.width, job.height], "dtype": arguments.dtype, "results": results}
    data["notes"] = list(dict.fromkeys(notes))
    lines = _in_words(data) + as_notes(data["notes"])
    if picture:
        pictures = {name: each.picture(exact).numpy() for name, each in made.items()}
        plot.draw_side_by_side(pictures, results, picture)
        lines.append(f"The results are side by side in {picture}.")
    return Report(data, lines)


def _references(
    arguments: argparse.Namespace, own: dict[str, Checkpoint], notes: list[str]
) -> dict[str, Checkpoint]:
    references = {}
    for part, each in own.items():
        if (reference := comparison.find_reference(arguments, each, notes, part)) is None:
            raise ValueError(
                f"a diffusion model is scored against its float model, but {notes[-1]}"
            )
        references[part] = reference
    return references


def _generated(
    arguments: argparse.Namespace,
    source: Pipeline | None,
    stored: dict[str, dict[str, Checkpoint]],
    notes: list[str],
) -> tuple[Any, dict[str, Any]]:
    """One version is in memory at a time, beside the pipeline's other components."""
    import torch
    from diffusers.utils import logging
    from PIL import Image

    from foothill.nn.evaluate.generating import Job, generate, pipeline_for
    from foothill.nn.models.diffusion import pipeline_around
    from foothill.nn.models.loading import Loaded

    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    prompt = None if source is None else _PROMPT if arguments.prompt is None else arguments.prompt
    image = arguments.image and Image.open(arguments.image).convert("RGB")
    width, height = arguments.size or _SIZE
    steps, seed = arguments.steps or _STEPS, arguments.seed or 0
    job = Job(prompt, steps, width, height, seed, arguments.frames, image)
    dtype, pipeline, made = getattr(torch, arguments.dtype), None, {}
    for name, parts in stored.items():
        loaded = {part: Loaded(each, dtype) for part, each in parts.items()}
        notes += (note for each in loaded.values() for note in each.notes)
        models = {part: each.model for part, each in loaded.items()}
        if pipeline is None:
            alone = models["transformer"] if source is None else None
            pipeline = pipeline_around(source, models, dtype) if source else pipeline_for(alone)
        try:
            made[name] = generate(pipeline, models, job)
        except (ValueError, TypeError, RuntimeError) as error:
            raise ValueError(f"the {name} model does not run: {error}") from error
        pipeline.register_modules(**dict.fromkeys(models))
        del loaded, models
    return job, made


def _in_words(data: dict[str, Any]) -> list[str]:
    results = data["results"]
    rows = [["scheme", "PSNR", "weights", "seconds"]]
    rows += [
        [
            each["scheme"],
            "-" if each["psnr"] is None else f"{each['psnr']:.1f} dB",
            size_in_words(each["weight_bytes"]),
            "-" if each["seconds"] is None else f"{each['seconds']:.2f}",
        ]
        for each in results
    ]
    errors = zip(*(each["step_errors"] for each in results[1:]), strict=True)
    steps = [["error after step", *(each["scheme"] for each in results[1:])]]
    steps += [[str(step), *(f"{each:.2%}" for each in row)] for step, row in enumerate(errors, 1)]
    width, height = data["size"]
    how = f"{width}x{height} from the seed {data['seed']}; float parts in {data['dtype']}."
    return [*table(steps), "", *table(rows), how]
