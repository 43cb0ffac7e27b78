"""docs/extending.md is true: each thing has one home, and its examples work."""

import ast
import json
import pickle
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import foothill
from emulation import error_of
from foothill.nn import load, quantize_
from foothill.schemes import SCHEMES
from tiny_models import TEXT, float_model, logits_of

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "tests/extending"
PACKAGE = Path(foothill.__file__).parent


def test_a_scheme_is_one_file_and_one_row(llama, tmp_path, cli, monkeypatch):
    scheme, out = runpy.run_path(EXAMPLES / "w8a16.py")["FORMS"][0], tmp_path / "out"
    with pytest.raises(ValueError, match="must be one of"):
        quantize_(float_model(llama), scheme.name)
    monkeypatch.setitem(SCHEMES, scheme.name, scheme)

    assert cli("quantize", llama, out, "--scheme", scheme.name)[0] == 0
    assert json.loads(cli("inspect", out, "--json")[1])["schemes"][scheme.name]["tensors"] == 28
    assert cli("check", out, "--soc", "a2", "--tp", 2)[0] == 0
    assert "3 ranks cannot share" in cli("check", out, "--soc", "a2", "--tp", 3)[1]
    model = load(out)
    assert torch.equal(logits_of(model), logits_of(quantize_(float_model(llama), scheme.name)))
    assert 0 < error_of(logits_of(model), logits_of(float_model(llama))) < 0.03
    assert torch.equal(logits_of(pickle.loads(pickle.dumps(model))), logits_of(model))
    (tmp_path / "text").write_text(TEXT)
    assert scheme.name in cli("eval", out, "--text", tmp_path / "text", "--max-tokens", 20)[1]

    monkeypatch.delitem(SCHEMES, scheme.name)
    assert "no server loads linear layers in W8A16_EXAMPLE" in cli("check", out, "--soc", "a2")[1]


def test_only_the_schemes_name_a_scheme():
    stems = "|".join({name.partition("_")[0] for name in SCHEMES})
    naming = [
        str(path.relative_to(PACKAGE))
        for path in PACKAGE.rglob("*.py")
        if re.search(stems, path.read_text().replace("W8A8FeedForward", ""), re.IGNORECASE)
    ]
    assert naming and [name for name in naming if not name.startswith("schemes/")] == []


def test_each_folder_of_nn_imports_only_those_before_it():
    order = ["layers", "models", "evaluate", "calibrate", "quantize"]
    for place, folder in enumerate(order, 1):
        text = "".join(path.read_text() for path in (PACKAGE / "nn" / folder).glob("*.py"))
        imported = set(re.findall(r"from foothill\.nn\.(\w+)", text))
        assert imported and imported <= set(order[:place]), folder


def private_names_of_torch(path):
    of_classes = {*dir(torch.Tensor), *dir(torch.nn.Module()), *dir(torch.UntypedStorage)}
    tree = ast.parse(path.read_text())
    own_functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    for node in set(ast.walk(tree)).difference(own_functions):
        if isinstance(node, ast.Attribute | ast.ImportFrom | ast.Import):
            yield from re.findall(
                r"\btorch(?:\.\w+)*(?:\.| import .*\b)_[a-zA-Z]\w*", ast.unparse(node)
            )
        name = node.attr if isinstance(node, ast.Attribute) else getattr(node, "name", None)
        if name in of_classes and re.match("_[a-z]", name):
            yield name


def test_one_file_has_torch_s_private_names():
    found = {path.name: set(private_names_of_torch(path)) for path in PACKAGE.rglob("*.py")}
    assert {"torch._C", "_forward_hooks", "_apply"} <= found.pop("_compat.py")
    assert {name: names for name, names in found.items() if names} == {}


@pytest.mark.slow
def test_an_operator_is_eight_files(tmp_path):
    """Each is added to the end of the file of its name, in a copy of the project."""
    tree, example = tmp_path / "tree", EXAMPLES / "operator"
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns("build", "dist", ".*"))
    files = [path for path in example.rglob("*") if path.is_file()]
    assert len(files) == 8
    for path in files:
        with (tree / path.relative_to(example)).open("a") as file:
            file.write(path.read_text())

    def run(command):
        result = subprocess.run(["bash", "-ec", command], cwd=tree, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    run("make support-matrix && cmake --build build/release --target foothill_tests")
    assert "### aclnnScaleAndSum" in (tree / "docs/chips.md").read_text()
    assert "ScaleAndSum." in run(
        "build/release/tests/foothill_tests --gtest_filter='Chips.*:Scale*'"
    )
    python = f"PYTHONPATH={tmp_path}/site {sys.executable}"
    options = f"--no-deps --no-build-isolation --target {tmp_path}/site"
    run(f"CMAKE_ARGS=-DFOOTHILL_TIERS=portable {python} -m pip install {options} .")
    tests = "tests/python/test_torch_compile.py -k 'sample or scale_and_sum'"
    assert "npu_scale_and_sum" in run(f"FOOTHILL_CHECK=1 {python} -m pytest -v {tests}")
