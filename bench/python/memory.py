"""Peak memory of `foothill quantize` on a synthetic checkpoint, by default ten times SmolLM2-135M.

Fails if, above the interpreter's own, it exceeds four of the largest tensor and a little more.
"""

import argparse
import json
import multiprocessing
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np

from foothill.checkpoint import Checkpoint
from foothill.checkpoint.output.writer import ShardWriter, name_shards
from foothill.cli import main as foothill
from foothill.schemes import written_schemes

SCHEMES = [name for name, each in written_schemes().items() if not each.needs_calibration]
TEMPORARIES = 8_000_000
WIDTH, INNER, KEYS = 576, 1536, 192
LAYER = {
    "input_layernorm": (WIDTH,),
    "post_attention_layernorm": (WIDTH,),
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (KEYS, WIDTH),
    "self_attn.v_proj": (KEYS, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "mlp.down_proj": (WIDTH, INNER),
}


def write_source(folder: Path, layers: int, vocabulary: int) -> None:
    shapes = {"model.embed_tokens": (vocabulary, WIDTH), "model.norm": (WIDTH,)}
    for layer in range(layers):
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in LAYER.items()}
    folder.mkdir()
    random = np.random.default_rng(0)
    with ShardWriter(folder, "draft", 500_000_000, {}) as file:
        for name, shape in shapes.items():
            values = random.random(shape, np.float32) - 0.5
            file.add(f"{name}.weight", values.astype(ml_dtypes.bfloat16))
        file.flush()
    name_shards(file.shards, "model")
    config = {
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": layers,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_of(folder: Path, scheme: str, shard_size: str) -> int:
    options = ["--scheme", scheme, "--shard-size", shard_size, "--force"]
    # The interpreter's own memory is what it holds once a model of one layer has loaded the code.
    if foothill(["quantize", str(folder / "tiny"), str(folder / "out"), *options]) != 0:
        raise RuntimeError("quantize failed")
    own = resident_bytes("VmRSS")
    if foothill(["quantize", str(folder / "large"), str(folder / "out"), *options]) != 0:
        raise RuntimeError("quantize failed")
    return resident_bytes("VmHWM") - own


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=372)
    parser.add_argument("--vocabulary", type=int, default=49152)
    parser.add_argument("--shard-size", default="200MB")
    parser.add_argument("--scheme", nargs="+", choices=SCHEMES, default=SCHEMES)
    arguments = parser.parse_args()
    within = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_source(folder / "tiny", 1, 16)
        write_source(folder / "large", arguments.layers, arguments.vocabulary)
        largest = max(entry.nbytes for entry in Checkpoint(folder / "large").entries.values())
        for scheme in arguments.scheme:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                peak = fresh.submit(peak_of, folder, scheme, arguments.shard_size).result()
            bound = 4 * largest + TEMPORARIES
            print(f"{scheme}: peak {peak / 1e6:.0f} MB; the bound is {bound / 1e6:.0f} MB")
            within.append(peak < bound)
    return 0 if all(within) else 1


if __name__ == "__main__":
    sys.exit(main())
