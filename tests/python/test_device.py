"""The device changes the whole process, so these tests start others."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from foothill.torch_npu._device import build

HERE = Path(__file__).parent


def run(*words, folder=None, **variables):
    paths = os.pathsep.join([str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])])
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": paths} | variables
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


def output_of(*words, **options):
    result = run(*words, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def on_two_ranks(*words, **variables):
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    return output_of(*torchrun, "--nproc-per-node=2", *words, FOOTHILL_DEVICE="npu", **variables)


def test_what_code_for_the_chip_expects(tmp_path):
    shutil.copy(HERE / "chip_suite/on_the_device.py", tmp_path / "test_on_the_device.py")
    shared = (
        "test_attention.py",
        "test_gradients.py",
        "test_latent_attention.py",
        "test_rotary_and_cache.py",
        "test_torch_nz.py",
    )
    for name in "graphs.py", "plans.py", "chip_types.py", "races.py":
        shutil.copy(HERE / "chip_suite" / name, tmp_path / f"test_{name}")
    for name in "conftest.py", *shared:
        shutil.copy(HERE / name, tmp_path)
    words = "-m", "pytest", "-p", "no:cacheprovider", "--foothill=a2", "--foothill-device=npu"
    variables = {"FOOTHILL_DEVICE_COUNT": "2", "FOOTHILL_ROOT": str(HERE.parents[1])}
    variables["FOOTHILL_DEVICE_MEMORY"] = "4GiB"
    assert "skipped" not in output_of(*words, folder=tmp_path, **variables)


def test_collectives():
    assert on_two_ranks(HERE / "chip_suite/on_two_ranks.py").count("agreed") == 2


CUDA_CODE = """
import torch
torch.utils.rename_privateuse1_backend("npu")  # As vllm-ascend's conftest.py does.
import foothill.torch_npu
foothill.torch_npu.install(device="npu")
from torch_npu.contrib import transfer_to_npu
assert torch.cuda.is_available() and torch.cuda.device_count() == 1
torch.cuda.set_device("cuda:0")
x, layer = torch.ones(2, device="cuda"), torch.nn.Linear(2, 2).cuda()
with torch.autocast("cuda"):
    y = layer(x + torch.ones(2).cuda() + torch.ones(2).to(torch.device("cuda")))
store = torch.distributed.HashStore()
torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
torch.distributed.all_reduce(x)
assert torch.compile(lambda x: x + 1, backend="aot_eager")(x).tolist() == [2, 2]
print(y.device, y.dtype, y.is_cuda, torch.distributed.get_backend())
"""


def test_code_for_cuda_is_transferred():
    assert output_of("-c", CUDA_CODE).endswith("npu:0 torch.float16 True hccl\n")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"FOOTHILL_DEVICE": "cpu"}, "FOOTHILL_DEVICE is 'cpu'; it must be 'npu', or be left out"),
        ({"FOOTHILL_DEVICE": "npu", "FOOTHILL_DEVICE_MEMORY": "8"}, "such as 512MiB or 64GiB"),
        ({"FOOTHILL_DEVICE": "npu", "CXX": "no-such-compiler"}, "Install g++ 11 or newer"),
    ],
)
def test_a_bad_set_up_names_the_fix(variables, message, tmp_path):
    result = run("-c", "import torch", XDG_CACHE_HOME=str(tmp_path), **variables)
    assert result.returncode == 1 and message in result.stderr


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b"\0" + b[1:]]
)
def test_a_damaged_cache_is_built_again(damage, tmp_path, monkeypatch):
    good = build.built_library()
    compiler = tmp_path / "compiler"  # It copies, which saves the time of a real one.
    compiler.write_text(f'until [ "$1" = -o ]; do shift; done; head -c -16 "{good}" >"$2"')
    (tmp_path / "foothill").mkdir()
    (tmp_path / "foothill" / good.name).write_bytes(damage(good.read_bytes()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CXX", f"sh {compiler}")
    assert build.built_library().read_bytes() == good.read_bytes()
