"""The names beside the operators. test_install.py runs it under --foothill."""

import json
import subprocess
import unittest

import numpy as np
import pytest
import torch
import torch_npu
from torch_npu.testing.common_distributed import skipIfUnsupportMultiNPU
from torch_npu.testing.common_utils import (
    SkipIfNotGteCANNVersion,
    SupportedDevices,
    create_common_tensor,
    get_npu_device,
)
from torch_npu.testing.testcase import TestCase

import foothill


class TestTheTestCase(TestCase):
    def test_it_seeds(self):
        first = torch.rand(3), np.random.rand(3)
        self.setUp()
        self.assertEqual(first, (torch.rand(3), np.random.rand(3)))

    def test_tolerances(self):
        x = torch.linspace(1, 100, 20000)
        one_off, three_off = x.clone(), x.clone()
        one_off[0], three_off[:3] = 5, 5
        for close in x * 1.00005, one_off, x.numpy():
            self.assertRtolEqual([x.npu()], [close])
        self.assertRtolEqual(x.half(), x.half() + 0.0005)
        for far in x * 1.0002, three_off, x.double(), x[None], x * torch.nan:
            self.assertRaises(AssertionError, self.assertRtolEqual, x.npu(), far)
        self.assertEqual(x.npu(), x + 0.01, prec=0.02)
        self.assertRaises(AssertionError, self.assertEqual, x.npu(), x + 0.01)

    def test_common_tensors(self):
        for format, found in (-1, 2), (3, 3), (29, 29):
            host, copy = create_common_tensor([np.float16, format, (4, 32)], 2, 3)
            assert torch.equal(copy.cpu(), host) and 2 <= host.min() < host.max() <= 3
            assert torch_npu.get_npu_format(copy) == found and get_npu_device() == "npu:0"


def test_skipping_follows_the_chip_and_the_devices():
    foothill.set_soc("a2")
    assert SupportedDevices(["Ascend910B"])(lambda: 1)() == 1
    assert skipIfUnsupportMultiNPU(1)(lambda: 1)() == 1
    assert SkipIfNotGteCANNVersion("9.0.0")(lambda: 1)() == 1
    for guard in SupportedDevices(["Ascend950"]), skipIfUnsupportMultiNPU(8):
        with pytest.raises(unittest.SkipTest):
            guard(lambda: 1)()


def test_versions_and_constants():
    assert torch.__version__.startswith(torch_npu.__version__)
    for soc, version in ("Ascend910B1", 220), ("Ascend910_9391", 250), ("950", 260):
        foothill.set_soc(soc)
        assert torch.npu.get_soc_version() == version
    x = torch.tensor([[1.0, -2]]).half().npu()
    for name in "float32", "bfloat16", "int8", "float8_e4m3fn":
        assert torch_npu.npu_dtype_cast(x, getattr(torch_npu, name)).dtype == getattr(torch, name)


def test_the_option_for_internal_formats_is_the_config_s():
    for value, allowed in ("disable", False), ("enable", True):
        torch_npu._C._npu_setOption({"ALLOW_INTERNAL_FORMAT": value})
        assert torch_npu._C._npu_getOption("ALLOW_INTERNAL_FORMAT") == value.encode()
        assert torch.npu.config.allow_internal_format is allowed
    with pytest.raises(NotImplementedError, match="NO_SUCH"):
        torch_npu._C._npu_setOption({"NO_SUCH": "1"})


def test_format_casts_and_defaults():
    foothill.set_soc(None)
    ops, x = torch.ops.npu, torch.randn(16, 64).half().npu()
    tiled = ops._npu_format_cast(x, 29)
    assert ops.get_npu_format(ops.npu_format_cast(x, tiled)) == 29 != ops.get_npu_format(x)
    blank = torch_npu.empty_with_format([16, 64], dtype=torch.half, acl_format=29)
    assert ops.npu_format_cast_(blank, x) is blank and ops.get_npu_format(blank) == 29
    assert ops.get_npu_format(ops.npu_format_cast_(blank, 2)) == 2 and torch.equal(blank, x)
    given = torch_npu.npu_dynamic_mx_quant.default(x, round_mode="rint", scale_alg=None)
    assert all(map(torch.equal, given, torch_npu.npu_dynamic_mx_quant(x)))


def test_the_profiler_sees_the_operators(tmp_path):
    profiler = torch_npu.profiler
    with profiler.profile(
        activities=[profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.NPU],
        on_trace_ready=profiler.tensorboard_trace_handler(str(tmp_path)),
        experimental_config=profiler._ExperimentalConfig(),
    ):
        torch_npu.npu_dynamic_quant(torch.ones(2, 8).half().npu())
    (trace,) = tmp_path.iterdir()
    names = [each.get("name", "") for each in json.loads(trace.read_text())["traceEvents"]]
    assert any(name.endswith("::npu_dynamic_quant") for name in names)


def test_npu_smi_says_only_that_there_is_a_device():
    assert subprocess.run(["npu-smi", "info"]).returncode == 0
    assert subprocess.run(["npu-smi", "info", "-m"]).returncode != 0
