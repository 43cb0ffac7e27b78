"""Every Python block in the manual runs; those of a page share one process.

test_torch_compile.py runs those of the operators' pages.
"""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import AutoTokenizer

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if BLOCK.search(page.read_text())
]


def test_the_pages_were_found():
    assert {"python.md", "torch-npu.md", "models.md"} <= {page.name for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])
def test_examples(page, llama, quantized, tmp_path):
    """A block that starts with a file's name is that file of a pytest suite."""
    (tmp_path / "smol-w8a8").symlink_to(quantized["w8a8_dynamic"])
    tokenizer = AutoTokenizer.from_pretrained(model := shutil.copytree(llama, tmp_path / "smol"))
    tokenizer.eos_token = "~"  # lm-evaluation-harness needs one.
    tokenizer.save_pretrained(model)
    script = []
    for block in BLOCK.findall(page.read_text()):
        if named := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / named[1]).write_text(block)
        else:
            script.append(block.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(model)))
    commands = [["-c", "\n".join(script)]] if script else []
    if list(tmp_path.glob("test_*.py")):
        commands.append(["-m", "pytest", "-q"])
    for command in commands:
        result = subprocess.run(
            [sys.executable, *command], cwd=tmp_path, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr


def test_the_list_of_what_is_offered_is_current():
    page = runpy.run_path(ROOT / "scripts/offered.py")["page"]()
    assert page == (ROOT / "docs/offered.md").read_text(), "run `make docs`"


def test_the_support_matrix_has_the_rules_that_python_enforces():
    section = runpy.run_path(ROOT / "scripts/python_rules.py")["section"]()
    assert (ROOT / "docs/chips.md").read_text().endswith(section), "run `make docs`"
