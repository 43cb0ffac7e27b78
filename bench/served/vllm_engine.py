"""vLLM with its defaults, as an engine that takes turns: see engines.py."""

import ctypes
import itertools
import mmap
import os
import sys
import time
from typing import Any

import psutil

NUMBERS = itertools.count()


class CacheGauge:
    """vLLM adds these members to its worker."""

    model_runner: Any

    def resident_cache_bytes(self) -> int:
        storages = (
            part.untyped_storage() for layer in self.model_runner.kv_caches for part in layer
        )
        extents = {(each.data_ptr(), each.nbytes()) for each in storages}
        return sum(itertools.starmap(resident_bytes, extents))


def resident_bytes(address: int, size: int) -> int:
    lead = address % mmap.PAGESIZE
    pages = ctypes.create_string_buffer(-(-(lead + size) // mmap.PAGESIZE))
    status = ctypes.CDLL(None).mincore(
        ctypes.c_void_p(address - lead), ctypes.c_size_t(lead + size), pages
    )
    assert status == 0
    return sum(page & 1 for page in pages.raw) * mmap.PAGESIZE


def memory_beside_the_cache(llm: Any) -> int:
    processes = psutil.Process(), *psutil.Process().children(recursive=True)
    (cache,) = llm.collective_rpc("resident_cache_bytes")
    return int(sum(each.memory_info().rss for each in processes) - cache)


def take_turn(llm: Any, verb: str, steps: int, prompts: list[list[int]]) -> tuple[float, list[int]]:
    from vllm import SamplingParams

    engine, sampling = (
        llm.llm_engine,
        SamplingParams(temperature=0, max_tokens=steps, ignore_eos=True),
    )
    names = [str(next(NUMBERS)) for _ in prompts]
    start = time.perf_counter()
    for name, prompt in zip(names, prompts, strict=True):
        engine.add_request(name, {"prompt_token_ids": prompt}, sampling)
    latest: dict[str, Any] = {}
    # The time and the tokens so far, after each step that all sequences took part in.
    marks: list[tuple[float, int]] = []
    while engine.has_unfinished_requests():
        outputs = engine.step()
        latest |= {each.request_id: each for each in outputs}
        if len(outputs) == len(prompts):
            marks.append((time.perf_counter(), sum(len(e.outputs[0].token_ids) for e in outputs)))
    last = latest[names[-1]]
    answer = list(last.outputs[0].token_ids)
    if verb == "prefill":
        assert last.num_cached_tokens == 0
        return (marks[-1][0] - start) / len(prompts[0]), answer
    if len(marks) < 2:  # Long prompts are read one after another, the first time.
        return float("nan"), answer
    return (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1]), answer


def main(model: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # vLLM logs to standard output.
    from vllm import LLM

    llm = LLM(model, worker_extension_cls="vllm_engine.CacheGauge")
    print("ready", file=answers)
    for line in sys.stdin:
        verb, *words = line.split()
        if verb == "memory":
            print(memory_beside_the_cache(llm), file=answers)
            continue
        steps, count, length, *tokens = map(int, words)
        prompts = [tokens[index * length :][:length] for index in range(count)]
        seconds, answer = take_turn(llm, verb, steps, prompts)
        print(seconds, *answer, file=answers)


if __name__ == "__main__":
    main(sys.argv[1])
