"""Checked mode reports a missing wait between torch's streams, and nothing where there is one."""

import random
import threading
import warnings

import pytest
import torch
import torch_npu

import foothill

npu = torch.npu
EARLY = "may not have run yet"


@pytest.fixture(autouse=True)
def checked():
    foothill.set_check(True)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", f".*{EARLY}")
        yield
    npu.synchronize()


def ready(*values):
    return torch.tensor(values, dtype=torch.float16).npu()


def norm(x):
    return torch_npu.npu_rms_norm(x, torch.ones_like(x))[0]


WORK = {
    "add": lambda x: x + 1,
    "norm": norm,
    "clone": torch.clone,
    "in place": lambda x: x.mul_(2),
    "zero": torch.Tensor.zero_,
    "out": lambda x: torch.neg(x, out=x.new_empty(0)),
    "list": lambda x: torch.cat([x, x]),
    "linear": lambda x: torch.nn.functional.linear(x[None], x.new_ones(2, len(x)))[0],
}


@pytest.mark.parametrize("second", [*WORK.values(), torch.Tensor.cpu, lambda x: x[0].item()])
@pytest.mark.parametrize("first", WORK.values(), ids=WORK)
def test_a_result_needs_a_wait_on_another_stream(first, second):
    x, side = ready(1, 2), npu.Stream()
    with npu.stream(side):
        y = first(x)
    with pytest.raises(RuntimeError, match=f"on stream {side.stream_id}, which {EARLY}.*wait_str"):
        second(y)
    npu.current_stream().wait_stream(side)
    second(y)


def test_the_message_names_both_calls_and_nothing_is_written():
    x, target = ready(1, 2), ready(5, 5)
    with npu.stream(npu.Stream()):
        y = norm(x)
    with pytest.raises(RuntimeError, match=r"aten::add_: other holds the result of .*npu_rms_norm"):
        target.add_(y)
    assert target.tolist() == [5, 5]


def through_a_third(side):
    third = npu.Stream()
    third.wait_stream(side)
    npu.current_stream().wait_stream(third)


def by_an_external_event(side):
    event = npu.ExternalEvent()
    event.record(side)
    event.wait()


def by_reading_there(side):
    with npu.stream(side):
        torch.ones(1, device="npu").item()


@pytest.mark.parametrize(
    "wait",
    [
        lambda side: side.synchronize(),
        lambda side: side.query(),
        lambda side: npu.synchronize(),
        lambda side: npu.empty_cache(),
        lambda side: side.record_event().synchronize(),
        lambda side: side.record_event().query(),
        lambda side: side.record_event().wait(),
        lambda side: foothill.set_check(False),
        through_a_third,
        by_an_external_event,
        by_reading_there,
    ],
)
def test_each_way_to_wait(wait):
    x, side = ready(1, 2), npu.Stream()
    with npu.stream(side):
        y = x * 2
    wait(side)
    assert (y + 1).tolist() == [3, 5]


def test_an_event_covers_only_the_work_before_it():
    x, side = ready(1, 2), npu.Stream()
    with npu.stream(side):
        before, event, after = x + 1, side.record_event(), x + 2
    event.wait()
    assert before.tolist() == [2, 3]
    with pytest.raises(RuntimeError, match=EARLY):
        after.tolist()


def test_views_and_other_elements_are_no_race():
    x = torch.zeros(4, 2).npu()
    with npu.stream(npu.Stream()):
        x[:, 0].fill_(1)
    assert x.t().unsqueeze(0).shape == torch.empty_like(x).t()[None].shape
    assert (x[:, 1] + 2).tolist() == [2] * 4
    with pytest.raises(RuntimeError, match=EARLY):
        x[3].sum()


def test_freed_memory_starts_afresh():
    x, side = ready(1, 2), npu.Stream()
    for _ in range(50):
        with npu.stream(side):
            torch.neg(x)
        assert torch.empty_like(x).fill_(3).tolist() == [3, 3]


def test_random_programs_agree_with_the_graph_of_their_waits():
    """The reference keeps, for each stream, the set of all the writes that come before it."""
    for seed in range(40):
        choose = random.Random(seed).choice
        streams = [npu.default_stream(), npu.Stream(), npu.Stream()]
        tensors = [ready(0) for _ in range(3)]
        seen, writer = [set() for _ in streams], [None] * 3
        for step in range(30):
            own, other, source, target = (choose(range(3)) for _ in range(4))
            action = choose(["add", "add", "wait", "wait", "synchronize"])
            if action == "wait":
                streams[own].wait_stream(streams[other])
                seen[own] |= seen[other]
            elif action == "synchronize":
                streams[own].synchronize()
                seen = [each | seen[own] for each in seen]
            elif {writer[source], writer[target]} - {None} <= seen[own]:
                with npu.stream(streams[own]):
                    tensors[target].add_(tensors[source])
                writer[target] = step
                seen[own].add(step)
            else:
                with npu.stream(streams[own]), pytest.raises(RuntimeError, match=EARLY):
                    tensors[target].add_(tensors[source])


def test_backward_follows_the_streams_of_forward():
    x, side = torch.ones(4).npu().requires_grad_(), npu.Stream()
    with npu.stream(side):
        y = x * 3
    npu.current_stream().wait_stream(side)
    (y * y).sum().backward()
    assert x.grad.tolist() == [18] * 4


def test_a_replay_is_on_its_callers_stream():
    x, graph, side = ready(1, 2), npu.NPUGraph(), npu.Stream()
    with npu.graph(graph, stream=npu.Stream()):
        y = norm(x * 2) * 0 + x
    with npu.stream(side):
        graph.replay()
    with pytest.raises(RuntimeError, match=EARLY):
        y.tolist()
    with npu.stream(side):
        assert y.tolist() == [1, 2]
        x.fill_(4)
    with pytest.raises(RuntimeError, match="aten::mul: self holds self of aten::fill_"):
        graph.replay()


def test_a_replay_waits_for_its_external_event():
    x, graph, side, event = ready(1, 2), npu.NPUGraph(), npu.Stream(), npu.ExternalEvent()
    with npu.graph(graph):
        event.wait()
        y = x * 2
    graph.replay()
    with npu.stream(side):
        x.fill_(4)
        event.record(side)
    assert y.tolist() == [8, 8]


def download(x):
    return torch.zeros(len(x), dtype=x.dtype).pin_memory().copy_(x, non_blocking=True)


@pytest.mark.parametrize("start", [download, lambda x: x.to("cpu", non_blocking=True)])
@pytest.mark.parametrize(
    "read",
    [torch.Tensor.tolist, lambda h: h[1].item(), lambda h: h + 1, torch.clone, torch.Tensor.float],
)
def test_a_download_that_is_read_early(start, read):
    host = start(torch.tensor([7, 8]).npu())
    with pytest.warns(UserWarning, match=rf"copy of .* \[2\] to the host on stream 0 {EARLY}"):
        assert 8 not in torch.as_tensor(read(host)).flatten()
    npu.current_stream().synchronize()
    assert host.tolist() == [7, 8]


def test_a_view_of_a_download_is_filled_at_the_wait():
    buffer = torch.zeros(4).pin_memory()
    buffer[:2].copy_(torch.ones(2).npu(), non_blocking=True)
    array, event = buffer.numpy(), npu.current_stream().record_event()
    assert buffer.is_pinned() and buffer[2:].tolist() == [0, 0] and str(array[0]) == "nan"
    waiting = threading.Thread(target=event.synchronize)
    waiting.start()
    waiting.join()
    assert array.tolist() == buffer.tolist() == [1, 1, 0, 0]


def test_a_download_can_go_back_up_its_own_stream():
    host, target = download(ready(1, 2)), ready(0, 0)
    again = download(ready(3, 4))
    with npu.stream(npu.Stream()), pytest.raises(RuntimeError, match="in use by the non-blocking"):
        target.copy_(again, non_blocking=True)
    host.copy_(target.copy_(again, non_blocking=True) * 2, non_blocking=True)
    assert target.tolist() == [3, 4] and host.tolist() == [6, 8]


@pytest.mark.parametrize("rewrite", [lambda h: h.fill_(9), lambda h: h.numpy().put(2, 9)])
@pytest.mark.parametrize("wait", [lambda x: npu.synchronize(), torch.Tensor.cpu])
def test_a_pinned_buffer_that_is_rewritten_early(rewrite, wait):
    pinned, target = torch.ones(3).pin_memory(), torch.zeros(3).npu()
    target.copy_(pinned, non_blocking=True)
    rewrite(pinned)
    target.copy_(pinned, non_blocking=True)
    with pytest.warns(UserWarning, match=r"rewritten while .* Float \[3\] to the device"):
        wait(target)


def test_uploads_that_are_no_race():
    pinned, pageable, target = torch.ones(4).pin_memory(), torch.ones(2), torch.zeros(2).npu()
    target.copy_(pinned[:2].clone().pin_memory(), non_blocking=True)
    pinned.fill_(2)
    target.copy_(pageable, non_blocking=True)
    pageable.fill_(3)
    target.copy_(pinned[:2], non_blocking=True)
    pinned[2:].fill_(4)
    npu.current_stream().record_event().synchronize()
    pinned.fill_(5)
    assert target.tolist() == [2, 2]


def test_nothing_is_reported_outside_checked_mode():
    foothill.set_check(False)
    with npu.stream(npu.Stream()):
        y = ready(1, 2) * 2
    assert download(y).tolist() == [2, 4]
