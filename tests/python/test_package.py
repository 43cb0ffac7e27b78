"""`make test-install` runs these again, against a repaired wheel."""

import importlib.metadata
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import foothill

ROOT = Path(__file__).parents[2]


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_it_is_typed_and_needs_only_numpy_and_ml_dtypes():
    required = [each for each in importlib.metadata.requires("foothill") if ";" not in each]
    assert [re.match(r"\w+", each.replace("-", "_"))[0] for each in required] == [
        "numpy",
        "ml_dtypes",
    ]
    assert (Path(foothill.__file__).parent / "py.typed").exists()
    assert importlib.metadata.version("foothill") == foothill.__version__


def test_the_library_needs_only_the_compiler_s_runtime():
    needed = output_of("readelf", "-d", foothill.get_prefix() / "lib64/libfoothill.so")
    names = set(re.findall(r"Shared library: \[lib([\w+]+)\.so", needed))
    assert "gomp" in names and names <= {"gomp", "stdc++", "gcc_s", "m", "c"}


@pytest.mark.parametrize("order", ["torch, foothill", "foothill, torch"])
def test_there_is_one_thread_pool(order):
    maps = output_of(sys.executable, "-c", f"import {order}; print(open('/proc/self/maps').read())")
    assert len(set(re.findall(r"\S*libgomp\S*", maps))) == 1


def test_a_c_program_builds_against_the_bundled_library(tmp_path):
    prefix, example = (
        shlex.quote(str(each)) for each in (foothill.get_prefix(), ROOT / "examples/pack_int4.c")
    )
    flags = (
        '-I"$ASCEND_HOME_PATH/include" -L"$ASCEND_HOME_PATH/lib64" -lascendcl -lnnopbase -lopapi'
    )
    script = f"source {prefix}/set_env.sh && cc {example} {flags} && ./a.out"
    assert output_of("bash", "-c", script, cwd=tmp_path)


def test_the_vendor_s_library_names_open_and_share_one_state(tmp_path):
    prefix, source = (
        shlex.quote(str(each))
        for each in (foothill.get_prefix(), ROOT / "tests/install/one_state.c")
    )
    script = f"source {prefix}/set_env.sh && cc {source} -ldl && ./a.out && echo shared"
    assert output_of("bash", "-c", script, cwd=tmp_path) == "shared\n"


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_pip_installs_it_in_a_bare_environment(source, tmp_path):
    if source == "git":
        target = f"git+{ROOT.as_uri()}"
    else:
        output_of(sys.executable, "-m", "build", f"--{source}", "--outdir", tmp_path, ROOT)
        (target,) = tmp_path.glob("foothill-*")
    output_of(sys.executable, "-m", "venv", tmp_path / "venv")
    output_of(tmp_path / "venv/bin/pip", "install", target)
    script = "import foothill; print(foothill.pack_int4([1, -2]))"
    assert output_of(tmp_path / "venv/bin/python", "-c", script, cwd=tmp_path) == "[225]\n"
    assert "CPU path" in output_of(tmp_path / "venv/bin/foothill", "info", cwd=tmp_path)
