"""Random mixtures of any size, written a tensor at a time; and a command's time and memory."""

import contextlib
import io
import json
import multiprocessing
import re
import resource
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import transformers

from foothill.checkpoint.output.writer import ShardWriter, name_shards
from foothill.cli import main as foothill

VOCABULARY, HEAD = 128, 64


def write_mixture(folder: Path, layers: int, width: int, inner: int, experts: int) -> Path:
    """A Qwen3-MoE, or without experts a Qwen3. Its tokens are letters."""
    layer: dict[str, tuple[int, ...]] = {
        f"self_attn.{each}_proj": (width, width) for each in "qkvo"
    }
    layer |= {f"self_attn.{each}_norm": (HEAD,) for each in "qk"}
    layer |= {f"{each}_layernorm": (width,) for each in ("input", "post_attention")}
    layer |= {"mlp.gate": (experts, width)} if experts else {}
    for owner in [f"mlp.experts.{number}" for number in range(experts)] or ["mlp"]:
        layer |= {f"{owner}.{each}_proj": (inner, width) for each in ("gate", "up")}
        layer[f"{owner}.down_proj"] = width, inner
    shapes = {"model.embed_tokens": (VOCABULARY, width), "model.norm": (width,)}
    shapes |= {f"model.layers.{n}.{name}": layer[name] for n in range(layers) for name in layer}

    folder.mkdir()
    random = np.random.default_rng(0)
    with ShardWriter(folder, "draft", 10**9, {}) as file:
        for name, shape in shapes.items():
            values = (random.random(shape, np.float32) - 0.5) / width**0.5 + (len(shape) == 1)
            file.add(f"{name}.weight", values.astype(ml_dtypes.bfloat16))
        file.flush()
    name_shards(file.shards, "model")

    config: dict[str, Any] = {"model_type": "qwen3", "intermediate_size": inner, "head_dim": HEAD}
    config |= {"vocab_size": VOCABULARY, "hidden_size": width, "num_hidden_layers": layers}
    config |= dict.fromkeys(("num_attention_heads", "num_key_value_heads"), width // HEAD)
    if experts:
        config |= {"model_type": "qwen3_moe", "moe_intermediate_size": inner}
        config |= {"num_experts": experts, "num_experts_per_tok": 2}
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": True}))
    letters = [*map(chr, range(33, 127)), "Ġ", "Ċ"]
    tokenizer: Any = transformers.Qwen2Tokenizer
    tokenizer(vocab={each: n for n, each in enumerate(letters)}, merges=[]).save_pretrained(folder)
    return folder


class Cost(NamedTuple):
    seconds: float
    peak: int
    """Resident bytes, above those of an interpreter that has loaded the same code."""
    report: Any


def cost_of(command: Sequence[object], model: Path, tiny: Path, cap: int | None = None) -> Cost:
    """In a new process, whose heap may grow by `cap` bytes. `{}` stands for the model."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_measure, command, model, tiny, cap).result()


def _measure(command: Sequence[object], model: Path, tiny: Path, cap: int | None) -> Cost:
    def run(folder: Path) -> Any:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            if foothill([*(str(word).format(folder) for word in command), "--json"]) != 0:
                raise RuntimeError(f"foothill {command[0]} failed: {output.getvalue()}")
        return json.loads(output.getvalue())

    run(tiny)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    own, start = _bytes_of("VmRSS"), time.perf_counter()
    if cap is not None:
        resource.setrlimit(resource.RLIMIT_DATA, (_bytes_of("VmData") + cap,) * 2)
    report = run(model)
    return Cost(time.perf_counter() - start, _bytes_of("VmHWM") - own, report)


def _bytes_of(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
