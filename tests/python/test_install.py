"""install() changes the whole process, so it is only ever called in another one."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from foothill import torch_npu

CHIP_SUITE = Path(__file__).parent / "chip_suite/written_for_the_chip.py"


def run_pytest(folder, *words):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_suite_for_the_chip_runs_as_it_is(tmp_path):
    (tmp_path / "test_chip.py").write_text(CHIP_SUITE.read_text())
    (tmp_path / "test_imports.py").write_text(CHIP_SUITE.with_stem("what_code_imports").read_text())
    result = run_pytest(tmp_path, "--foothill=a2")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "with the rules of Ascend910B1" in result.stdout and "15 passed" in result.stdout


def test_the_bare_option_leaves_the_next_word_alone(tmp_path):
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/conftest.py").write_text("import torch_npu")
    (tmp_path / "suite/test_a.py").write_text("def test_a(): pass")
    (tmp_path / "test_b.py").write_text("def test_b(): assert False")
    result = run_pytest(tmp_path, "--foothill", "suite")
    assert result.returncode == 0 and "rules of any chip" in result.stdout, result.stderr


def test_nothing_happens_unless_asked(tmp_path):
    (tmp_path / "test_a.py").write_text(
        "import shutil, sys\n"
        "def test_a(): assert 'foothill' not in sys.modules and not shutil.which('npu-smi')"
    )
    assert "1 passed" in run_pytest(tmp_path).stdout
    assert "torch_npu" not in sys.modules and not hasattr(torch, "npu")
    assert not hasattr(torch.Tensor, "npu") and not hasattr(torch.ops.npu, "npu_swiglu")


def test_another_torch_npu_is_never_hidden(tmp_path, monkeypatch):
    with (
        mock.patch.dict(sys.modules, torch_npu=mock.MagicMock()),
        pytest.raises(RuntimeError, match="Remove it if it is a mock"),
    ):
        torch_npu.install()
    (tmp_path / "torch_npu.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RuntimeError, match=r"torch_npu\.py\), and Foothill will not hide it"):
        torch_npu.install()
    assert "torch_npu" not in sys.modules
