"""Starts the real server on a model, and judges what it gives by a reference model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch
import transformers

import foothill.nn
from foothill.vllm_ascend import installing

RELEASE = installing.installed_version("vllm-ascend")
LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1", "GLOO_SOCKET_IFNAME": "lo"}
BLOCK = 128
# The first is longer than a block of the cache and than a step of prefill. The last crosses into a
# second block as it is decoded.
LENGTHS = 150, 5, 1, 33, BLOCK - 3
# Random models have logits that spread over several nats, and a wrong context moves them as far.
TYPICAL_NATS, WORST_NATS = 0.1, 0.6


def environment(folder, soc="a2", **more):
    """The plug-in writes logs and settings under the home folder."""
    installing.choose_chip(soc)
    own = {"FOOTHILL_DEVICE": "npu", "FOOTHILL_SOC": soc, "HOME": str(folder)}
    caches = {"XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))}
    # Compiled graphs are cached by the model's folder, which the tests reuse with other options.
    return os.environ | LOOPBACK | caches | own | {"VLLM_DISABLE_COMPILE_CACHE": "1"} | more


def in_a_new_process(job, variables, log):
    command = [sys.executable, Path(__file__).with_name("engine.py"), json.dumps(job)]
    with log.open("w") as file:
        # The plug-in also writes settings under the working folder.
        where = {"cwd": log.parent, "stdout": file, "stderr": file}
        done = subprocess.run(command, env=variables, timeout=1200, **where)
    return done.returncode


def start(
    model,
    folder,
    soc="a2",
    vocabulary=96,
    picture=None,
    lengths=LENGTHS,
    run=in_a_new_process,
    **options,
):
    """Returns the process's result, and what the engine gave if it ran."""
    generator = torch.Generator().manual_seed(0)
    prompts = [torch.randint(3, vocabulary, (n,), generator=generator).tolist() for n in lengths]
    usual = {"max_model_len": 512, "max_num_batched_tokens": 96, "max_num_seqs": 8}
    results = folder / "results.json"
    job = {"model": str(model), "prompts": prompts, "picture": picture, "options": usual | options}
    variables = environment(folder, soc, VLLM_ENABLE_V1_MULTIPROCESSING="0")
    status = run(job | {"results": str(results)}, variables, folder / "engine.log")
    log = (folder / "engine.log").read_text()
    return log, json.loads(results.read_text()) if status == 0 else None


def reference_of(model):
    config = json.loads((model / "config.json").read_text())
    if "quantization_config" in config or (model / "quant_model_description.json").exists():
        return foothill.nn.load(model)
    return transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)


def errors_of(reference, answer):
    """For each step: the worst log-probability's error, and how far its token is from the best."""
    with torch.no_grad():
        logits = reference(torch.tensor([answer["prompt"] + answer["tokens"][:-1]])).logits
    expected = logits[0, len(answer["prompt"]) - 1 :].float().log_softmax(-1)
    errors = [
        max(abs(row[int(token)].item() - value) for token, value in step.items())
        for row, step in zip(expected, answer["logprobs"], strict=True)
    ]
    chosen = expected.gather(1, torch.tensor(answer["tokens"])[:, None])[:, 0]
    return torch.tensor(errors), expected.amax(1) - chosen


def judge(reference, answers, slack=1, is_greedy=True):
    """`slack` is for schemes whose rounding magnifies a last bit's difference."""
    errors, gaps = zip(*(errors_of(reference, each) for each in answers), strict=True)
    print(f"errors: medians {[round(each.median().item(), 3) for each in errors]}", end=" ")
    print(f"worst {torch.cat(errors).max():.3f}, gap {torch.cat(gaps).max():.3f}")
    for each in errors:
        assert each.median() < TYPICAL_NATS * slack and each.max() < WORST_NATS * slack, each
    # Another token is right only in a near tie, which the errors of both can explain.
    assert not is_greedy or (torch.cat(gaps) <= 2 * torch.cat(errors) + 0.05 * slack).all(), gaps


def check(model, folder, slack=1, caches_prefixes=True, reference=None, **options):
    """Chunked prefill, batched decoding, prefix caching and sampling, in one engine."""
    log, results = start(model, folder, **options)
    assert results is not None, log[-12000:]
    assert "may not have run yet" not in log, log[-12000:]
    reference = reference or reference_of(model)
    judge(reference, results["greedy"] + results["again"], slack)
    assert not caches_prefixes or results["again"][0]["cached"] == BLOCK
    first, second = results["sampled"]
    judge(reference, [first], slack, is_greedy=False)
    assert first["tokens"] == second["tokens"] != results["greedy"][1]["tokens"]
    for token, step in zip(first["tokens"], first["logprobs"], strict=True):
        assert step[str(token)] >= sorted(step.values())[-4]
    if options.get("enforce_eager"):
        assert results["replays"] == 0
    elif options.get("tensor_parallel_size", 1) == 1:
        assert results["replays"] > 0
    else:
        assert "Graph capturing finished" in log
    return results
