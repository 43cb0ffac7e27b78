"""What the npu device costs, against a process that has never loaded Foothill."""

import multiprocessing
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch
import transformers

from timing import Turn, compare, turn_of

# Long enough for the other process's threads to stop spinning.
PAUSE_SECONDS = 0.03
CONTEXT = 64


def decoding_step(device: str) -> Callable[[], object]:
    """Of a model with SmolLM2-135M's sizes."""
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    sizes |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152}
    config = transformers.AutoConfig.for_model("llama", **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False).to(device)
    tokens = torch.arange(CONTEXT, device=device)[None]
    cache = model(tokens).past_key_values

    def step() -> None:
        model(tokens[:, :1], cache=cache)
        cache.crop(-1)

    return step


def small_sum(device: str) -> Callable[[], object]:
    x = torch.ones(256, device=device)
    return lambda: x + x


def serve(pipe: Connection, with_device: bool) -> None:
    if with_device:
        import foothill.torch_npu

        foothill.torch_npu.install(device="npu")
    while request := pipe.recv():
        if isinstance(request, tuple):
            turn = turn_of(request[0](request[1]))
        pipe.send(turn())


def started(with_device: bool) -> Connection:
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    context.Process(target=serve, args=(theirs, with_device), daemon=True).start()
    return ours


def remote(pipe: Connection, *job: object) -> Turn:
    pipe.send(job)
    pipe.recv()

    def turn() -> float:
        time.sleep(PAUSE_SECONDS)
        pipe.send(True)
        return float(pipe.recv())

    return turn


def main() -> int:
    ours, plain = started(True), started(False)
    print("| With the device | µs | Plain torch's µs | Time over its (quartiles) | At most | |")
    print("|---|---|---|---|---|---|")
    verdicts = []
    for name, job, device, limit in (
        ("a decoding step on it", decoding_step, "npu", 2),
        ("a decoding step on the host", decoding_step, "cpu", 1.05),
        ("a sum of 256 values on the host", small_sum, "cpu", 1.05),
    ):
        result = compare(remote(ours, job, device), remote(plain, job, "cpu"))
        verdicts.append("met" if 1 / result.ratio <= limit else "**missed**")
        times = f"{result.seconds * 1e6:.1f} | {result.other_seconds * 1e6:.1f}"
        ratio = f"{1 / result.ratio:.2f} ({1 / result.high:.2f} to {1 / result.low:.2f})"
        print(f"| {name} | {times} | {ratio} | {limit:.2f} | {verdicts[-1]} |", flush=True)
    for pipe in ours, plain:
        pipe.send(None)
    return 0 if set(verdicts) == {"met"} else 1


if __name__ == "__main__":
    sys.exit(main())
