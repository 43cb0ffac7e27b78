"""`foothill setup`, on small wheels of our own. tests/server has the real ones."""

import json
import os
import runpy
import subprocess
import sys
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest

import foothill
from tiny_models import assert_one_line

LICENSED = "# Under the terms of CANN Open Software\n# License Agreement Version 2.0\n"


def write_wheel(folder, name, version, files=(), requires=()):
    info = f"{name}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {each}" for each in requires]
    members = dict(files) | {f"{info}/METADATA": "\n".join(lines) + "\n\nAbout it.\n"}
    members[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    with ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in (members | {f"{info}/RECORD": ""}).items():
            wheel.writestr(path, text)


@pytest.fixture
def set_up(tmp_path):
    """Runs it in a new environment, whose only index is a folder."""
    (index := tmp_path / "index").mkdir()
    server = {"vllm/__init__.py": "A = 1\n", "vllm/_C.abi3.so": "GPU code"}
    write_wheel(index, "vllm", "0.23.0", server, ["torch==9.0", "flashinfer-python==1", "needed"])
    plugin = {
        "vllm_ascend/__init__.py": "B = 2\n",
        "vllm_ascend/_build_info.py": "__device_type__ = 'A2'\n",
        "vllm_ascend/licensed.py": LICENSED,
        "vllm_ascend/libvllm_ascend_kernels.so": "chip code",
        "vllm_ascend/_cann_ops_custom/tool.py": "C = 3\n",
    }
    required = ["torch==1.0+cpu", "torch-npu==1", "triton_ascend==3"]
    write_wheel(index, "vllm_ascend", "0.23.0", plugin, required)
    for name, version in ("torch", "1.0"), ("needed", "1"), ("triton", "3.6.0"):
        write_wheel(index, name, version)
    venv.create(tmp_path / "env", with_pip=True)
    variables = os.environ | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index)}
    variables.pop("PYTHONPATH", None)
    # Foothill and NumPy come from this environment, which pip must not see.
    code = "import sys; known = sys.path[:]; sys.path += sys.argv.pop(1).split(':')\n"
    code += "from foothill.cli import main; sys.path[:] = known; sys.exit(main())"

    def run(*words):
        command = [tmp_path / "env/bin/python", "-c", code, ":".join(sys.path), "setup", *words]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    return run


def test_it_installs_only_what_may_be_used_and_can_be_run_again(set_up, tmp_path, monkeypatch):
    first = set_up("vllm-ascend")
    assert first.returncode == 0 and "FOOTHILL_SOC=a2 vllm serve" in first.stdout, first.stderr
    assert first.stderr.startswith(f"Installing into {tmp_path / 'env'}")
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    files = {str(each.relative_to(packages)) for each in packages.glob("vllm*/**/*.*")}
    assert {each for each in files if "dist-info" not in each and "pycache" not in each} == {
        "vllm/__init__.py",
        *(f"vllm_ascend/{name}.py" for name in ("__init__", "_build_info", "vllm_ascend_C")),
    }
    names = {each.name.removesuffix(".dist-info") for each in packages.glob("*.dist-info")}
    assert {"torch-1.0", "needed-1", "triton-3.6.0"} < names
    subprocess.run([tmp_path / "env/bin/pip", "check"], check=True, env={"PATH": os.defpath})

    second = set_up("vllm-ascend", "--soc", "950", "--json")
    assert json.loads(second.stdout)["soc"] == "950" and "has this release" in second.stderr
    monkeypatch.setenv("FOOTHILL_DEVICE", "npu")
    foothill.set_soc("950")
    assert runpy.run_path(packages / "vllm_ascend/_build_info.py")["__device_type__"] == "A5"
    foothill.set_soc("a3")
    with pytest.raises(RuntimeError, match="needs FOOTHILL_DEVICE=npu FOOTHILL_SOC=950"):
        runpy.run_path(packages / "vllm_ascend/_build_info.py")

    missing = set_up("vllm-ascend", "--version", "0.35.0rc1")
    assert missing.returncode == 2 and "0.35.0" in missing.stderr
    assert Path(packages, "vllm/__init__.py").exists()


def test_a_system_python_is_refused(cli, monkeypatch, tmp_path):
    for name in "prefix", "base_prefix":
        monkeypatch.setattr(sys, name, str(tmp_path))
    assert_one_line(cli("setup", "vllm-ascend"), "system Python", "python3 -m venv")
