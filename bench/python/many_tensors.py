"""`quantize` and `check` on synthetic mixtures of up to 90,000 tensors. Both must be linear."""

import sys
import tempfile
from pathlib import Path

from foothill.checkpoint import Checkpoint
from synthetic import cost_of, write_mixture

EXPERTS, DEPTHS = 256, (10, 39)
# Over the smaller model's time for each tensor.
MOST_GROWTH = 1.5
MOST_BYTES_FOR_EACH_TENSOR = 3000


def main() -> int:
    rates, verdicts = [], []
    with tempfile.TemporaryDirectory() as name:
        tiny = write_mixture(Path(name, "tiny"), 1, 64, 64, 2)
        for layers in DEPTHS:
            model = write_mixture(Path(name, str(layers)), layers, 128, 128, EXPERTS)
            writing = cost_of(
                ["quantize", "{}", "{}.out", "--force", "--scheme", "w8a8_dynamic"], model, tiny
            )
            checking = cost_of(
                ["check", "{}.out", "--soc", "a2", "--server", "vllm-ascend"], model, tiny
            )
            count = len(Checkpoint(f"{model}.out").entries)
            print(
                f"{count} tensors, {writing.report['bytes'] / 1e6:.0f} "
                f"MB: check {checking.seconds:.1f} s; "
                f"quantize {writing.seconds:.1f} s and {writing.peak / 1e6:.0f} MB",
                flush=True,
            )
            rates.append(checking.seconds / count)
            verdicts.append(writing.peak < MOST_BYTES_FOR_EACH_TENSOR * count)
    return 0 if all(verdicts) and rates[1] < MOST_GROWTH * rates[0] else 1


if __name__ == "__main__":
    sys.exit(main())
