"""A repeated call is made from its plan, and nothing else shows it. test_device.py runs this."""

import itertools
import os
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch_npu
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import foothill
from emulation import integers, rough
from foothill.torch_npu import _tiles, ops
from foothill.torch_npu._backends import backend_for
from foothill.torch_npu._device import plans
from foothill.torch_npu._dispatch.registry import known_as, operator
from foothill.torch_npu._dispatch.signature import InPlace

NUMBERS = itertools.count()


@pytest.fixture(autouse=True)
def settled():
    """The first call takes torch's number of threads, which is a change of the settings."""
    halved(torch.ones(1).npu())


def counted(function):
    """As an operator, with a list that grows whenever its Python runs."""
    runs = []

    def counting(*args, **kwargs):
        runs.append(None)
        return function(*args, **kwargs)

    counting.__wrapped__ = function
    return operator(known_as(f"npu::planned_{next(NUMBERS)}")(counting)), runs


def cast_into(source, target):
    backend = backend_for(source)
    out = backend.view("target", target)
    backend.call("aclnnCast", backend.view("source", source), out.type, out)
    return target


def halved(x: Tensor) -> Tensor:
    return cast_into(x, x.new_empty(x.shape, dtype=torch.half))


def test_python_runs_once_for_each_kind_of_call():
    call, runs = counted(halved)
    for seed in range(3):
        x = rough(6, 6, seed=seed).npu()
        kinds = x, x.T, x[:2], x.bfloat16(), x.to("npu:1"), x[:0]
        results = [call(each) for each in kinds]
        for result, each in zip(results, kinds, strict=True):
            assert result.device == each.device and torch.equal(result, each.half())
        assert len(runs) == len(kinds)
    assert torch.equal(call(x[2:4]), x[2:4].half()) and len(runs) == len(kinds)


def test_arguments_that_share_memory_in_only_some_calls():
    def both(first: Tensor, second: Tensor) -> list[Tensor]:
        return [halved(first), halved(second)]

    call, runs = counted(both)
    x = rough(40).npu()
    for first, second in [(0, 0), (0, 2), (0, 20), (2, 0), (0, 4), (20, 0)] * 2:
        pair = x[first : first + 8], x[second : second + 8]
        assert all(map(torch.equal, call(*pair), (each.half() for each in pair)))
    assert len(runs) == 5


def test_a_host_tensor_s_values_are_part_of_the_key():
    def head(x: Tensor, length: Tensor) -> Tensor:
        return halved(x[: length.item()])

    call, runs = counted(head)
    x, length = rough(9).npu(), torch.zeros(1, dtype=torch.int32)
    for value in 3, 5, 3, 5:
        assert torch.equal(call(x, length.fill_(value)), x[:value].half())
    assert len(runs) == 2


def test_zeros_copies_and_views_are_planned():
    def several(x: Tensor, out: InPlace) -> tuple[Tensor, Tensor]:
        out.copy_(halved(x.clone()))
        return halved(x).view(torch.uint8)[2:], x.new_zeros(5)

    call, runs = counted(several)
    for seed in range(3):
        x, out = rough(8, seed=seed).npu(), torch.ones(8).half().npu()
        saved = (torch.ones(8, device="npu", requires_grad=True) * out).sum()
        torch.full((5,), 7.0, device="npu")  # Leaves junk behind.
        codes, zeros = call(x, out)
        assert torch.equal(out, x.half()) and torch.equal(codes, out.view(torch.uint8)[2:])
        assert zeros.tolist() == [0] * 5
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            saved.backward()
    assert len(runs) == 1


TABLE = rough(8).npu()
UNPLANNED = {
    "a kernel": lambda x: halved(x * 2),
    "a value": lambda x: halved(x[: int(x[0] > 0) + 1]),
    "other memory": lambda x: halved(TABLE),
    "another result": lambda x: TABLE,
    "a resize": lambda x: halved(x).resize_(2),
    "tiles": lambda x: _tiles.make_nz(halved(x.view(2, 4)), 16, 29),
    "a format's tag": lambda x: halved(x[: int(torch_npu.get_npu_format(x))]),
    "a warning": lambda x: (plans.warn("every time"), halved(x))[1],
}


@pytest.mark.filterwarnings("ignore:every time")
@pytest.mark.parametrize("name", UNPLANNED)
def test_a_function_that_does_more_runs_every_time(name):
    def function(x: Tensor) -> Tensor:
        return UNPLANNED[name](x)

    call, runs = counted(function)
    for seed in range(3):
        x = rough(8, seed=seed).npu()
        assert torch.equal(call(x), function(x))
    assert len(runs) == 3


def test_no_operator_warns_behind_the_back_of_its_plan():
    for path in Path(ops.__file__).parent.rglob("*.py"):
        assert not re.search(r"^\s*(import|from) warnings", path.read_text(), re.M), path


def test_the_layout_of_a_weight_is_part_of_the_key():
    x, scale = integers(-9, 9, 2, 64).npu(), torch.ones(40).bfloat16().npu()
    stack = integers(-9, 9, 3, 64, 40, seed=1).npu()
    tiled = torch_npu.npu_format_cast(stack, 29)
    for weights, place in list(itertools.product((stack, tiled), range(3))) * 2:
        y = torch_npu.npu_quant_matmul(x, weights[place], scale, output_dtype=torch.bfloat16)
        assert torch.equal(y, (x.float() @ stack[place].float()).bfloat16())


def test_a_planned_call_refuses_values_as_the_first_would(capfd):
    x, weight = torch.ones(4, 32).half().npu(), torch.ones(2, 32, 24).half().npu()
    errors = []
    for last in 5, 4, 5, 4:
        options = {"group_list": torch.tensor([1, last]).npu(), "group_type": 0, "split_item": 2}
        try:
            assert (torch_npu.npu_grouped_matmul([x], [weight], **options)[0] == 32).all()
        except foothill.FoothillError as error:
            errors.append((error.status, str(error)))
    assert len(errors) == 2 and errors[0] == errors[1] and "groupList" in errors[0][1]


def test_plans_follow_the_settings(capfd):
    call, runs = counted(halved)
    x = rough(8).npu()
    call(x), call(x), foothill.set_log(True), foothill.set_isa("portable")
    runs.clear(), call(x), call(x)
    assert capfd.readouterr().err.count("kernel=portable/") == 2 and len(runs) == 1
    foothill.set_check(True)
    call(x), call(x)
    assert len(runs) == 3


def test_plans_follow_torch_s_threads():
    x, threads = rough(8).npu(), torch.get_num_threads()
    try:
        for count in 1, 2, 1, 2:
            torch.set_num_threads(count)
            torch_npu.npu_swiglu(x), torch_npu.npu_swiglu(x)
            assert foothill.get_num_threads() == count
    finally:
        torch.set_num_threads(threads)


def test_plans_follow_autocast():
    def squared(x: Tensor) -> Tensor:
        return x @ x.T

    call, x = counted(squared)[0], rough(4, 8, dtype=torch.bfloat16).npu()
    for is_enabled in False, True, False:
        with torch.autocast("npu", torch.half, enabled=is_enabled):
            assert call(x).dtype == (torch.half if is_enabled else x.dtype)


def test_a_planned_call_is_still_differentiated_and_seen():
    x, gamma, seen = rough(2, 8).npu(), torch.ones(8).npu(), []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    expected, _ = (torch_npu.npu_rms_norm(x, gamma)[0] for _ in range(2))
    with Watching():
        assert expected.grad_fn is None and torch_npu.npu_rms_norm(x, gamma)
    assert seen == [torch.ops.npu.npu_rms_norm.default]
    torch_npu.npu_rms_norm(x, gamma.requires_grad_())[0].sum().backward()
    torch.testing.assert_close(gamma.grad, expected.sum(0))


def test_plans_hold_no_tensor_and_are_dropped():
    def numbered(x: Tensor, number: int) -> Tensor:
        return x.new_empty(0)

    call, runs = counted(numbered)
    before, x = torch.npu.memory_allocated(), rough(64).npu()
    for number in range(2200):
        call(x, number), call(x, -1)
    assert len(runs) == 2201 and call(x, 0) is not None and len(runs) == 2202
    torch_npu.npu_swiglu(x), torch_npu.npu_swiglu(x)
    alive = weakref.ref(x)
    del x
    assert alive() is None and torch.npu.memory_allocated() == before


def test_a_graph_and_threads_share_a_plan():
    call, runs = counted(halved)
    inputs = [rough(4096, seed=seed).npu() for seed in range(8)]
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        results = [call(each) for each in inputs]
    assert len(runs) == 1
    with ThreadPoolExecutor(3) as pool:
        replays = [pool.submit(graph.replay) for _ in range(20)]
        eager = list(pool.map(call, inputs * 10))
    assert all(each.result() is None for each in replays)
    assert all(map(torch.equal, results + eager, [each.half() for each in inputs] * 11))


PAGES = sorted((Path(os.environ["FOOTHILL_ROOT"]) / "docs/operators").glob("*.md"))


@pytest.mark.parametrize("page", PAGES, ids=[page.stem for page in PAGES])
def test_the_manual_s_calls_give_the_same_from_a_plan(page, monkeypatch):
    """Each is first made on copies, so the examples check the results of the second call."""
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))

    def copied(tensor):
        return tensor if _tiles.find(tensor) else tensor.clone()

    def twice(function):
        def call(*args, **kwargs):
            copies, options = tree_map_only(Tensor, copied, (args, kwargs))
            first, second = function(*copies, **options), function(*args, **kwargs)
            for one, other in zip(tree_leaves(first), tree_leaves(second), strict=True):
                if isinstance(one, Tensor):
                    assert (one.dtype, one.shape) == (other.dtype, other.shape)
            return second

        return call

    for name in set(re.findall(r"torch_npu\.(_?npu_\w+)\(", code)):
        monkeypatch.setattr(torch_npu, name, twice(getattr(torch_npu, name)))
    with torch.device("npu"):
        exec(code, {})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half])
def test_a_linear_of_few_rows_uses_the_library(dtype, capfd):
    layer = torch.nn.Linear(200, 75).to(dtype).npu()
    weight, bias = layer.weight.detach(), layer.bias.detach()
    x = rough(2, 3, 200, dtype=dtype).npu()
    exact = x.double() @ weight.double().T
    foothill.set_log(True)

    def routed(call, expected):
        capfd.readouterr()
        result = call()
        count = capfd.readouterr().err.count("foothillLinear")
        torch.testing.assert_close(result.double(), expected, rtol=0.02, atol=0.05)
        return count == 1

    if foothill.get_isa() != "portable":
        for _ in range(2):
            assert routed(lambda: layer(x), exact + bias)
            assert routed(lambda: x @ weight.T, exact)
            assert routed(lambda: x[0, :1] @ weight.T, exact[0, :1])
        with torch.npu.graph(graph := torch.npu.NPUGraph()):
            y = layer(x)
        x.neg_()
        assert routed(lambda: (graph.replay(), y)[1], bias - exact)
        x.neg_()
    assert not routed(lambda: layer(x.repeat(20, 1, 1)), (exact + bias).repeat(20, 1, 1))
    assert not routed(lambda: x @ weight.T.contiguous(), exact)
    assert not routed(lambda: torch.addmm(bias, x[0], weight.T, beta=2), exact[0] + 2 * bias)
    assert not routed(lambda: torch.addmm(bias[:1], x[0], weight.T), exact[0] + bias[0])
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        layer(x[..., 1:])
    with pytest.raises(RuntimeError, match="same device"):
        x @ weight.cpu().T
    layer(x).sum().backward()
    torch.testing.assert_close(layer.weight.grad, x.sum((0, 1)).expand(75, -1))
