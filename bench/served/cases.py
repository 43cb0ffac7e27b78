"""Times vLLM on Foothill in turn with llama.cpp and ik_llama.cpp; fails if a target is missed."""

import argparse
import math
import re
import statistics
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import transformers

from checkpoints import Checkpoints
from engines import PEERS, Engine, start_peer, start_vllm
from judging import Judge
from timing import Comparison

OURS, IDLE = "vLLM on Foothill", "idle"
MOST_MEMORY = 1.25


@dataclass(frozen=True)
class Case:
    model: str
    verb: str
    target: float | None
    """The least speed over the faster peer's. Without one, the peers do not run."""
    length: int
    steps: int = 1
    sequences: int = 1

    @property
    def name(self) -> str:
        if self.sequences > 1:
            return f"{self.model} batch of {self.sequences} x {self.length - 1}"
        return f"{self.model} {self.verb}" + (f" of {self.length}" if self.steps == 1 else "")


CASES = [
    Case("1B", "decode", 0.9, length=16, steps=25),
    Case("1B", "prefill", 1.6, length=512),
    # vLLM keeps whole blocks of a prompt, so with one token more it reads the 2048 only once.
    Case("1B", "decode", 1.5, length=2049, steps=10, sequences=16),
    Case("SmolLM2", "decode", 0.5, length=16, steps=65),
    Case("SmolLM2", "prefill", 1.3, length=512),
    Case("Qwen3-MoE", "decode", None, length=16, steps=33),
    Case("Qwen3-MoE", "prefill", None, length=512),
    Case("DeepSeek-V3", "decode", None, length=512, steps=33),
    Case("DeepSeek-V3", "prefill", None, length=512),
]
WEIGHED = "1B", "SmolLM2"


def measure(
    case: Case, engines: dict[str, Engine], judge: Judge, rounds: int
) -> dict[str, list[float]]:
    """Each engine's seconds for a token in each round, after one that warms them up."""
    prompts = [judge.new_prompt(case.length) for _ in range(case.sequences)]
    turns: dict[str, list[tuple[float, list[int]]]] = {}
    for _ in range(rounds + 1):
        if case.verb == "prefill":
            prompts = [judge.new_prompt(case.length)]
        for name, engine in engines.items():
            turns.setdefault(name, []).append(engine.take_turn(case.verb, case.steps, prompts))
    judge.require_sane(prompts[-1], {name: each[-1][1] for name, each in turns.items()})
    times = {name: [seconds for seconds, _ in each[1:]] for name, each in turns.items()}
    if any(map(math.isnan, times[OURS])):
        raise RuntimeError(f"in {case.name}, vLLM did not decode the sequences together")
    return times


def print_row(*cells: str, met: bool | None) -> bool | None:
    print(
        "|",
        " | ".join(cells),
        "|",
        {True: "met", False: "**missed**", None: ""}[met],
        "|",
        flush=True,
    )
    return met


def report(case: Case, times: dict[str, list[float]]) -> bool | None:
    speeds = {name: 1 / statistics.median(each) for name, each in times.items()}
    cells = [f"{speeds[name]:.1f}" if name in speeds else "" for name in (OURS, *PEERS)]
    peer = max(speeds.keys() - {OURS}, key=speeds.__getitem__, default=None)
    if peer is None or case.target is None:
        return print_row(case.name, *cells, "", "", met=None)
    result = Comparison.of(times[OURS], times[peer])
    ratio = f"{result.ratio:.2f}x ({result.low:.2f}x to {result.high:.2f}x)"
    return print_row(case.name, *cells, ratio, f"{case.target}x", met=result.ratio >= case.target)


def memory_after_serving(engine: Engine, judge: Judge) -> int:
    engine.take_turn("decode", 8, [judge.new_prompt(512)])
    return int(engine.ask("memory")[0])


def report_memory(model: str, checkpoint: Path, resident: int) -> bool | None:
    size = sum(file.stat().st_size for file in checkpoint.glob("*.safetensors"))
    ratio = f"{resident / size:.2f}x its checkpoint"
    cells = f"{model} memory", f"{resident / 1e6:.0f} MB", "", "", ratio, f"at most {MOST_MEMORY}x"
    return print_row(*cells, met=resident <= MOST_MEMORY * size)


def parse_arguments() -> argparse.Namespace:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=absolute, help="where bench/peers/build-engines built")
    parser.add_argument("programs", type=absolute, help="the folder of serve_llama")
    parser.add_argument("folder", type=absolute, help="for the models and the logs")
    parser.add_argument("--cases", default="", help="a regular expression")
    parser.add_argument("--rounds", type=int, default=7, choices=range(2, 1000), metavar="N")
    arguments = parser.parse_args()
    arguments.weighed = [each for each in WEIGHED if re.search(arguments.cases, f"{each} memory")]
    arguments.timed = [case for case in CASES if re.search(arguments.cases, case.name)]
    if not arguments.timed + arguments.weighed:
        names = [case.name for case in CASES] + [f"{each} memory" for each in WEIGHED]
        parser.error(f"no case matches {arguments.cases!r}; they are: {', '.join(names)}")
    return arguments


def run_case(
    case: Case, server: Engine, judge: Judge, files: Checkpoints, arguments: argparse.Namespace
) -> bool | None:
    engines = {OURS: server}
    with ExitStack() as running:
        for name, program in PEERS.items() if case.target else ():
            sizes = case.sequences, case.length + case.steps
            peer = start_peer(
                arguments.programs / program, files.in_q8_0(case.model), *sizes, files.folder
            )
            engines[name] = running.enter_context(closing(peer))
            peer.wait_until_ready()
        return report(case, measure(case, engines, judge, arguments.rounds))


def main() -> int:
    arguments = parse_arguments()
    transformers.logging.disable_progress_bar()
    converter = arguments.peers / "ggml/source/vendor/llama.cpp/convert_hf_to_gguf.py"
    files = Checkpoints(arguments.folder, converter, arguments.programs / PEERS["llama.cpp"])
    names = [IDLE] * bool(arguments.weighed) + [case.model for case in arguments.timed]
    models = {name: files.in_w8a8(name) for name in names + arguments.weighed}

    verdicts = []
    with ExitStack() as running:
        # Starting takes one core, so they start side by side, and before anything is timed.
        servers = {
            name: running.enter_context(closing(start_vllm(path, files.folder)))
            for name, path in models.items()
        }
        for server in servers.values():
            server.wait_until_ready()
        print(
            f"| Case, in tokens/s | {' | '.join([OURS, *PEERS])} | Ratio (quartiles) | Target | |"
        )
        print("|---|---|---|---|---|---|---|")
        for name, server in servers.items():
            judge = Judge(files.in_float(name))
            if name == IDLE:
                idle = memory_after_serving(server, judge)
            elif name in arguments.weighed:
                resident = memory_after_serving(server, judge) - idle
                verdicts.append(report_memory(name, models[name], resident))
            cases = (case for case in arguments.timed if case.model == name)
            verdicts += [run_case(case, server, judge, files, arguments) for case in cases]
            server.close()
    met, missed = verdicts.count(True), verdicts.count(False)
    print(f"{met} of {met + missed} targets met")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
