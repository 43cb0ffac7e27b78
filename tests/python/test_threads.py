"""Threads and forks neither crash nor hang, and checked mode's books stay small."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import foothill
from emulation import integers
from foothill import torch_npu

LIBRARY = foothill.get_prefix() / "lib64/libfoothill.so"


def python(script, *arguments, **options):
    command = [sys.executable, "-c", f"if True:{script}", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stderr
    return result


def product(x, weight):
    return torch_npu.npu_quant_matmul(x, weight, torch.ones(1), output_dtype=torch.int32)


def test_threads_share_a_changed_weight():
    x, weight = integers(-9, 9, 2, 64), torch_npu.npu_format_cast(integers(-9, 9, 64, 64), 29)
    expected = x.int() @ weight.neg_().int()
    with ThreadPoolExecutor(4) as pool:
        assert all(map(expected.equal, pool.map(product, [x] * 4, [weight] * 4)))


def test_a_write_that_torch_does_not_see_is_used():
    x, weight = integers(-9, 9, 2, 64), torch_npu.npu_format_cast(integers(-9, 9, 64, 64), 29)
    alias = np.from_dlpack(weight)
    before = product(x, weight)
    np.negative(alias, out=alias)
    assert torch.equal(product(x, weight), -before)


def test_a_fork_while_another_thread_is_in_a_call():
    script = """
        import os, signal, threading, time, torch, foothill.nn
        from foothill import torch_npu
        torch.set_num_threads(1)
        layer = foothill.nn.quantize_(torch.nn.Sequential(torch.nn.Linear(1024, 1024)), "w4a16")
        weight = torch_npu.npu_format_cast(torch.ones(1024, 1024, dtype=torch.int8), 29)
        x, statuses = torch.randn(16, 1024), []
        def multiply():
            return torch_npu.npu_quant_matmul(x.char(), weight, torch.ones(1))
        for check, work in (False, lambda: layer(x)), (True, multiply):
            foothill.set_check(check)
            expected, done = work(), threading.Event()
            def serve():
                while not done.is_set():
                    work()
            (server := threading.Thread(target=serve)).start()
            for _ in range(6):
                time.sleep(0.01)
                if (child := os.fork()) == 0:
                    signal.alarm(20)
                    os._exit(0 if torch.equal(work(), expected) else 1)
                statuses.append(os.waitpid(child, 0)[1])
            done.set()
            server.join()
        print(set(statuses))
    """
    assert python(script).stdout == "{0}\n"


def test_a_forked_child_and_its_parent_keep_their_threads():
    script = """
        import os, signal, foothill, numpy
        def count_threads_of_a_call():
            assert (foothill.cast(numpy.ones((1024, 4096), "float32"), "float16") == 1).all()
            return len(os.listdir("/proc/self/task"))
        foothill.set_num_threads(3)
        count_threads_of_a_call()
        for generation in range(2):
            signal.alarm(60)
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
                break
        print(count_threads_of_a_call() >= 3, flush=True)
    """
    assert python(script).stdout == "True\n" * 3


@pytest.mark.parametrize("parent_has_pool", [True, False])
def test_a_child_that_loads_the_library_after_the_fork(parent_has_pool):
    script = """
        import ctypes, os, signal, sys
        def load_pool():
            return ctypes.CDLL("libgomp.so.1")
        if sys.argv[1] == "True":
            body = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p)
            load_pool().GOMP_parallel(body, None, 2, 0)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            load_pool()
            import foothill, numpy
            foothill.set_num_threads(2)
            before = len(os.listdir("/proc/self/task"))
            assert (foothill.cast(numpy.ones((1024, 4096), "float32"), "float16") == 1).all()
            print(len(os.listdir("/proc/self/task")) > before)
        else:
            sys.exit(os.waitpid(child, 0)[1] != 0)
    """
    assert python(script, parent_has_pool).stdout == f"{not parent_has_pool}\n"


def test_checked_mode_under_a_cap_on_time():
    """It takes about a second. Books that each call reads whole would take many minutes."""
    script = """
        import resource, sys
        from ctypes import CDLL, byref, c_size_t, c_void_p
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        acl, memory, stream, event = CDLL(sys.argv[1]), c_void_p(), c_void_p(), c_void_p()
        def fill(index, stream):
            place = c_void_p(memory.value + index)
            assert acl.aclrtMemsetAsync(place, c_size_t(1), 0, c_size_t(1), stream) == 0
        assert acl.foothillSetCheck(1) == acl.aclrtSetDevice(0) == 0
        assert acl.aclrtMalloc(byref(memory), c_size_t(1 << 20), 0) == 0
        assert acl.aclrtCreateEvent(byref(event)) == 0
        for index in range(1, 200_000):
            fill(index, None)
        for _ in range(50_000):
            assert acl.aclrtCreateStream(byref(stream)) == 0
            fill(0, stream)
            assert acl.aclrtRecordEvent(event, stream) == acl.aclrtStreamWaitEvent(None, event) == 0
            assert acl.aclrtRecordEvent(event, None) == acl.aclrtDestroyStream(stream) == 0
        print(acl.aclrtMemset(c_void_p(memory.value + 777), c_size_t(1), 0, c_size_t(1)) != 0)
    """
    assert python(script, LIBRARY).stdout == "True\n"
