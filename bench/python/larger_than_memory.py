"""Calibrates and scores synthetic models under a cap on the heap of a quarter of their size."""

import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

from synthetic import cost_of, write_mixture

TOKENS, WIDTH = 2048, 512
# Layers, their inner size and their experts.
MODELS = {"dense": (144, 1024, 0), "mixture": (6, 512, 80)}


def main() -> int:
    verdicts = []
    with tempfile.TemporaryDirectory() as name:
        folder, text = Path(name), Path(name, "text")
        text.write_text(topics["types"])
        command = ["eval", "{}", "--text", text, "--max-tokens", 512, "--scheme", "w4a16"]
        command += ["--calibration", text, "--calibration-tokens", TOKENS]
        for kind, (layers, inner, experts) in MODELS.items():
            tiny = write_mixture(folder / f"tiny {kind}", 1, 64, 64, min(experts, 2))
            model = write_mixture(folder / kind, layers, WIDTH, inner, experts)
            size = sum(path.stat().st_size for path in model.glob("*.safetensors"))
            cost = cost_of(command, model, tiny, size // 4)
            print(
                f"{kind}: {size / 1e6:.0f} MB under a cap of {size / 4e6:.0f} MB; "
                f"peak {cost.peak / 1e6:.0f} MB; {cost.seconds:.0f} s",
                flush=True,
            )
            verdicts.append(cost.peak < size // 4 and "speeds are left out" in str(cost.report))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
