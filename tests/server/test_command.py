"""The README's command, with a real model and no other option."""

import json
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import torch
import transformers

import served

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def ask(port, path, body=None):
    data = body and json.dumps(body | {"model": MODEL}).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=120) as response:
        return json.loads(response.read() or "null")


def wait_until_ready(server, port, log):
    for _ in range(1500):
        assert server.poll() is None, log.read_text()[-12000:]
        with suppress(OSError):
            return ask(port, "/health")
        time.sleep(1)
    raise AssertionError("the server did not start")


def test_vllm_serve(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    reference = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    prompt = tokenizer("The capital of France is Paris, and the capital of Italy is").input_ids
    port, log = free_port(), tmp_path / "engine.log"
    command = [Path(sys.executable).with_name("vllm"), "serve", MODEL, "--host", "127.0.0.1"]
    with log.open("w") as file:
        options = {"env": served.environment(tmp_path), "stdout": file, "stderr": file}
        server = psutil.Popen([*command, "--port", str(port)], cwd=tmp_path, **options)
    try:
        wait_until_ready(server, port, log)
        question = [{"role": "user", "content": "What is the capital of France?"}]
        chat = ask(port, "/v1/chat/completions", {"messages": question, "temperature": 0})
        options = {"max_tokens": 24, "logprobs": 5, "return_tokens_as_token_ids": True}
        text = ask(port, "/v1/completions", {"prompt": prompt, "temperature": 0} | options)
        resident = sum(each.memory_info().rss for each in (server, *server.children(True)))
    finally:
        family = [server, *server.children(True)] if server.poll() is None else []
        server.terminate()
        with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
            server.wait(60)
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.kill()

    def number(token):
        return int(token.removeprefix("token_id:"))

    given = text["choices"][0]["logprobs"]
    steps = [{number(token): p for token, p in step.items()} for step in given["top_logprobs"]]
    answer = {"prompt": prompt, "tokens": list(map(number, given["tokens"])), "logprobs": steps}
    served.judge(reference, [answer], slack=2)  # 30 layers in BFLOAT16.
    assert "Paris" in chat["choices"][0]["message"]["content"]
    print(f"resident: {resident / 1e9:.2f} GB")
    assert "Graph capturing finished" in log.read_text() and resident < 4e9
