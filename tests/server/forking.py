"""Starts each engine as a fork of one process that has made the imports, which take most time."""

import contextlib
import ctypes
import functools
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import engine

_IMPORTED = """vllm.entrypoints.llm vllm.v1.engine.core vllm.v1.executor.multiproc_executor
    vllm_ascend.ops vllm_ascend.worker.worker""".split()  # noqa: SIM905
_M_PERTURB = -6
_parents = {}


def run(job, variables, log, is_brief=False):
    """For `served.start`. The imports fix the chip, so each has its own parent."""
    soc = variables["FOOTHILL_SOC"]
    if soc not in _parents or _parents[soc].poll() is not None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        _parents[soc] = subprocess.Popen(
            [sys.executable, __file__], env=variables, cwd=log.parent, **pipes
        )
    print(json.dumps([job, variables["HOME"], str(log), is_brief]), file=_parents[soc].stdin)
    _parents[soc].stdin.flush()
    return int(_parents[soc].stdout.readline())


briefly = functools.partial(run, is_brief=True)
"""Only greedy answers to two prompts, and in calls.pt each layer's first input and output."""


def _serve(job, home, log, is_brief):
    os.setpgrp()
    signal.alarm(600)
    os.environ["HOME"] = home
    os.chdir(home)
    with open(log, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    (_answer_briefly if is_brief else engine.main)(job)


def _answer_briefly(job):
    import torch
    from vllm import LLM

    # A parameter that the loader leaves unset must not be zero by luck.
    ctypes.CDLL(None).mallopt(_M_PERTURB, 0xBF)
    server, calls = LLM(job["model"], **job["options"], kv_cache_memory_bytes=2**23), {}

    def watch(model):
        for name, module in model.named_modules():
            if name.endswith(("_proj", "mlp")):
                module.register_forward_pre_hook(functools.partial(keep, name))
                module.register_forward_hook(functools.partial(keep, name))

    def keep(name, module, inputs, output=None):
        tensors = inputs if output is None else output
        if len(calls.setdefault(name, [])) < 2:
            first = tensors[0] if isinstance(tensors, tuple) else tensors
            calls[name].append(first.cpu().flatten(0, -2))

    if job["options"]["tensor_parallel_size"] == 1:
        server.apply_model(watch)
    prompts = [{"prompt_token_ids": each} for each in job["prompts"][1::2]]
    engine.NEW_TOKENS = 4
    results = engine.answers(server, prompts, temperature=0)
    Path(job["results"]).write_text(json.dumps(results))
    torch.save(calls, "calls.pt")


def _main():
    statuses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    importlib.import_module("vllm.plugins").load_general_plugins()
    for name in _IMPORTED:
        importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            try:
                _serve(*json.loads(line))
            except BaseException:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
            sys.stdout.flush()
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)  # Its other ranks.
        print(status, file=statuses, flush=True)


if __name__ == "__main__":
    _main()
