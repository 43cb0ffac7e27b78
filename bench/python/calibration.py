"""A real model in each scheme, plain and calibrated; the time that takes; --max-kl's gain."""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

from foothill.checkpoint import Checkpoint
from foothill.cli import main as foothill
from foothill.cli.versions import accuracies
from foothill.nn import load
from foothill.nn.calibrate.windows import CONTEXT, USUAL_FOR_CALIBRATION
from foothill.nn.models.architecture import load_tokenizer
from foothill.schemes import written_schemes

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCORED_TOKENS, SHARED_RUN = 16 * CONTEXT, 24
LICENCES = "Apache-2.0", "GPL-3", "MPL-2.0", "GFDL-1.3", "Artistic"
TARGETS = {
    ("w4a16", "manual"): 12.9,
    ("w4a16", "licences"): 13.5,
    ("w4a4_mxfp4_dualscale", "manual"): 17.0,
    ("w4a4_mxfp4_dualscale", "licences"): 18.3,
}
MOST_PASSES = 10

Results = dict[tuple[str, str | None], Any]


def write_texts(folder: Path) -> None:
    """The manual repeats itself, so its later part loses each paragraph that the scored one has."""
    tokenizer, manual = transformers.AutoTokenizer.from_pretrained(MODEL), " ".join(topics.values())

    def runs(tokens: list[int]) -> set[tuple[int, ...]]:
        return {tuple(tokens[i : i + SHARED_RUN]) for i in range(len(tokens) - SHARED_RUN + 1)}

    tokens = tokenizer.encode(manual, verbose=False)
    scored, kept = runs(tokens[:SCORED_TOKENS]), [""]
    for paragraph in str(tokenizer.decode(tokens[SCORED_TOKENS:])).split("\n\n"):
        if scored.isdisjoint(runs(tokenizer.encode(f"{kept[-1]}\n\n{paragraph}", verbose=False))):
            kept.append(paragraph)
    licences = (Path("/usr/share/common-licenses", name).read_text() for name in LICENCES)
    for name, text in ("scored", [manual]), ("manual", kept[1:]), ("licences", licences):
        (folder / name).write_text("\n\n".join(text))


def run(*words: object) -> Any:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if foothill([*map(str, words), "--json"]) != 0:
            raise RuntimeError(f"foothill {words[0]} failed")
    return json.loads(output.getvalue())


def written(folder: Path, scheme: str, text: str | None, *options: object) -> Any:
    options += ("--calibration", folder / text) if text else ()
    start = time.perf_counter()
    summary = run("quantize", MODEL, tempfile.mkdtemp(dir=folder), "--scheme", scheme, *options)
    summary["seconds"] = time.perf_counter() - start
    print(scheme, *options, summary["schemes"], summary["held_out_kl"], file=sys.stderr)
    return summary


def score(folder: Path, results: Results) -> None:
    """As `eval` does, but with one pass of the float model for all."""
    source = Checkpoint(MODEL)
    tokens = load_tokenizer(source).encode((folder / "scored").read_text(), verbose=False)
    checkpoints = {each["out"]: Checkpoint(each["out"]) for each in results.values()}
    windows = list(torch.tensor(tokens[:SCORED_TOKENS]).split(CONTEXT))
    exact, *others = accuracies({"float": source} | checkpoints, windows, "float32", [])
    print(f"float: perplexity {exact.perplexity:.2f}")
    for result, each in zip(results.values(), others, strict=True):
        result |= {"perplexity": each.perplexity, "kl": each.divergence / each.tokens}
        result["top1"] = each.agreements / each.tokens


def seconds_of_a_float_pass() -> float:
    model, windows = load(MODEL, torch.float32), torch.arange(USUAL_FOR_CALIBRATION).split(CONTEXT)
    start = time.perf_counter()
    with torch.inference_mode():
        for window in windows:
            model(window[None], use_cache=False)
    return time.perf_counter() - start


def beside_skipping(folder: Path, scheme: str, limit: float) -> Results:
    """Whole layers from both ends stay in float, until they take at least as many bytes."""
    chosen, plain = (
        written(folder, scheme, "manual", "--max-kl", limit),
        written(folder, scheme, None),
    )
    depth = transformers.AutoConfig.from_pretrained(MODEL).num_hidden_layers
    for_each_layer = (plain["source_bytes"] - plain["bytes"]) // depth
    count = -((plain["bytes"] - chosen["bytes"]) // for_each_layer)
    ends = [f"layers.{depth - 1 - i // 2 if i % 2 == 0 else i // 2}" for i in range(count)]
    return {
        (scheme, "--max-kl"): chosen,
        (scheme, "--skip"): written(folder, scheme, "manual", "--skip", *ends),
    }


def meets_targets(results: Results, one_pass: float) -> bool:
    print(f"A float32 pass over the calibration's tokens takes {one_pass:.0f} s.")
    print(
        "| Scheme | Way | Perplexity | KL | Top-1 | MB | Float passes | |",
        "|---" * 8 + "|",
        sep="\n",
    )
    verdicts = []
    for (scheme, way), each in results.items():
        passes = each["seconds"] / one_pass
        is_met = (
            each["perplexity"] <= TARGETS.get((scheme, way or ""), torch.inf)
            and passes <= MOST_PASSES
        )
        verdicts.append(
            each["kl"] < results[scheme, "--skip"]["kl"] if way == "--max-kl" else is_met
        )
        accuracy = f"{each['perplexity']:.2f} | {each['kl']:.4f} | {each['top1']:.1%}"
        cost = f"{each['bytes'] / 1e6:.1f} | {passes:.1f}"
        print(
            f"| {scheme} | {way} | {accuracy} | {cost} | "
            f"{'met' if verdicts[-1] else '**missed**'} |"
        )
    return all(verdicts)


def draw(results: Results, path: Path) -> None:
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    axes, markers = figure.subplots(), {None: "o", "manual": "*", "--skip": "x"}
    for number, scheme in enumerate(dict.fromkeys(name for name, _ in results)):
        for (name, way), result in results.items():
            if name == scheme and way != "licences":
                place = result["bytes"] / 1e6, result["kl"]
                label = scheme if way == "manual" else None
                axes.plot(
                    *place,
                    markers.get(way, "D"),
                    color=f"C{number}",
                    markersize=11 if label else 7,
                    label=label,
                )
    axes.set(xlabel="size in MB", ylabel="divergence from the float model, in nats", yscale="log")
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.set_title("circle: rounded to nearest; star: calibrated; diamond: --max-kl; cross: --skip")
    axes.grid(which="both", alpha=0.3)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(path, dpi=90)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    # The same arithmetic in another container needs no row.
    usual = [name for name in written_schemes() if not name.endswith("_ct")]
    parser.add_argument("--scheme", nargs="+", default=usual)
    parser.add_argument("--max-kl", type=float, default=0.035, help="for w4a16")
    parser.add_argument("--plot", type=Path, default="build/divergence.png")
    arguments, one_pass = parser.parse_args(), seconds_of_a_float_pass()
    results: Results = {}
    with tempfile.TemporaryDirectory() as name:
        write_texts(folder := Path(name))
        for scheme in arguments.scheme:
            is_static = written_schemes()[scheme].needs_calibration
            texts = [None, "manual", "licences"][
                is_static : 2 + (is_static or (scheme, "licences") in TARGETS)
            ]
            results |= {(scheme, text): written(folder, scheme, text) for text in texts}
        results |= beside_skipping(folder, "w4a16", arguments.max_kl)
        score(folder, results)
    is_met = meets_targets(results, one_pass)
    draw(results, arguments.plot)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
