"""The pictures that `eval --plot` draws."""

import io
import os
import re
import shutil
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from foothill.checkpoint import CheckpointError
from foothill.checkpoint.files.text import printable, read_bytes
from foothill.checkpoint.output.signals import postponed

_BLOCK_NUMBER = re.compile(r"(.*?)\.(\d+)\.(.*)")
_NAMED = 3
_MARK = "foothill eval --plot"
_FORMATS_WITH_METADATA = ("png", "svg", "pdf", "eps", "ps")


def check_target(path: Path, force: bool) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise CheckpointError(path, "must end in a picture's suffix, such as .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise CheckpointError(path, "is in a folder that does not exist")
    if path.is_dir():
        raise CheckpointError(path, "is a folder; the plot is a file")
    if os.path.lexists(path):
        if not (path.is_file() and _MARK.encode() in read_bytes(path)):
            raise CheckpointError(path, "exists, and is not marked as a plot; choose another name")
        if not force:
            raise CheckpointError(path, "is an earlier plot; give --force to replace it")


# Names are text, whatever dollar signs they hold.
@rc_context({"text.parse_math": False, "text.usetex": False})
def draw(errors_by_scheme: dict[str, dict[str, float | None]], path: Path) -> None:
    """A panel for each scheme, and in it a line for each kind of layer."""
    figure = Figure(figsize=(10, 3.2 * len(errors_by_scheme)), layout="constrained")
    panels = figure.subplots(len(errors_by_scheme), squeeze=False)[:, 0]
    for axes, (scheme, measured) in zip(panels, errors_by_scheme.items(), strict=True):
        errors = {printable(name): error for name, error in measured.items() if error is not None}
        lines: dict[str, dict[int, float]] = {}
        for name, error in errors.items():
            match = _BLOCK_NUMBER.fullmatch(name)
            kind, block = (match[3], int(match[2])) if match else (name, 0)
            lines.setdefault(kind, {})[block] = error
        curves = [
            axes.plot(list(each), list(each.values()), marker=".")[0] for each in lines.values()
        ]
        worst = sorted(errors, key=errors.__getitem__, reverse=True)[:_NAMED]
        axes.set_title(f"{scheme}\nworst: {', '.join(worst)}", fontsize="medium")
        axes.set(xlabel="block", ylabel="error of the layer's output", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(
            curves, list(lines), loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small"
        )

    _save(figure, path)


@rc_context({"text.parse_math": False, "text.usetex": False})
def draw_side_by_side(pictures: dict[str, Any], results: list[dict[str, Any]], path: Path) -> None:
    """Each version's result, and under them the error after each step."""
    figure = Figure(figsize=(4 * len(pictures), 7), layout="constrained")
    grid = figure.add_gridspec(2, len(pictures), height_ratios=(3, 2))
    curves = figure.add_subplot(grid[1, :])
    for column, each in enumerate(results):
        axes, name, errors = (
            figure.add_subplot(grid[0, column]),
            each["scheme"],
            each["step_errors"],
        )
        axes.imshow(pictures[name])
        axes.set_title(name if each["psnr"] is None else f"{name}, {each['psnr']:.1f} dB")
        axes.set_axis_off()
        if column:
            curves.plot(range(1, len(errors) + 1), errors, marker=".", label=name)
    curves.set(xlabel="step", ylabel="error of the latents", ylim=(0, None))
    curves.xaxis.set_major_locator(MaxNLocator(integer=True))
    curves.yaxis.set_major_formatter(PercentFormatter(1))
    curves.legend(fontsize="small")
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    picture, format = io.BytesIO(), path.suffix[1:].lower()
    metadata = {"Creator": _MARK} if format in _FORMATS_WITH_METADATA else None
    figure.savefig(picture, format=format, dpi=100, metadata=metadata)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with postponed():
        try:
            draft.write_bytes(picture.getvalue())
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
        except OSError as error:
            raise CheckpointError(path, error.strerror or str(error)) from error
        finally:
            draft.unlink(missing_ok=True)
