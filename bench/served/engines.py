"""Engines that stay resident, each in a process of its own, and take turns.

An engine says "ready", and then answers each line of its input with one line:

    prefill|decode STEPS COUNT LENGTH TOKEN...  ->  SECONDS TOKEN...

It continues COUNT prompts of LENGTH tokens greedily for STEPS steps. The answer has the seconds for
each token, of the prompt or of the steps after the first, and what it added to the last prompt.
vLLM also answers `memory` with its resident bytes, less those of its cache.
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import foothill

Prompts = list[list[int]]

PEERS = {"llama.cpp": "serve_llama", "ik_llama.cpp": "serve_ik_llama"}
# Time for the last engine's threads to stop spinning.
PAUSE_SECONDS = 0.05
VLLM_VARIABLES = {
    "FOOTHILL_DEVICE": "npu",
    "FOOTHILL_SOC": "a2",
    "FOOTHILL_DEVICE_MEMORY": "6GiB",  # Several engines share the host.
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_DISABLE_COMPILE_CACHE": "1",  # It would not notice a change to Foothill.
}


class Engine:
    def __init__(self, command: Sequence[object], variables: dict[str, str], log: Path) -> None:
        self._log = log
        with log.open("w") as file:
            self._process = subprocess.Popen(
                list(map(str, command)),
                env=os.environ | variables,
                cwd=log.parent,
                text=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
            )

    def wait_until_ready(self) -> None:
        while self._read() != ["ready"]:  # ik_llama.cpp prints as it loads.
            pass

    def ask(self, *words: object) -> list[str]:
        time.sleep(PAUSE_SECONDS)
        print(*words, file=self._process.stdin, flush=True)
        return self._read()

    def take_turn(self, verb: str, steps: int, prompts: Prompts) -> tuple[float, list[int]]:
        tokens = (token for prompt in prompts for token in prompt)
        seconds, *answer = self.ask(verb, steps, len(prompts), len(prompts[0]), *tokens)
        return float(seconds), list(map(int, answer))

    def close(self) -> None:
        if self._process.returncode is None:
            self._process.communicate()

    def _read(self) -> list[str]:
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"an engine has ended; its log is {self._log}")
        return str(line).split()


def start_vllm(model: Path, logs: Path) -> Engine:
    here = Path(__file__).resolve().parent
    # The plug-in writes logs and settings under the home folder.
    cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    folders = {"HOME": str(logs), "XDG_CACHE_HOME": cache}
    command = sys.executable, here / "vllm_engine.py", model
    return Engine(command, VLLM_VARIABLES | folders, logs / f"vllm-{model.parent.name}.log")


def start_peer(program: Path, model: Path, sequences: int, length: int, logs: Path) -> Engine:
    command = program, model, foothill.get_num_threads(), sequences, length
    huge_pages = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    return Engine(command, huge_pages, logs / f"{program.name}.log")
