"""What code for the chip expects of graphs. test_device.py runs it under --foothill."""

import os
import re
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
import torch_npu

import foothill.nn
from emulation import integers, rough
from foothill.torch_npu._device import capture


@contextmanager
def captured(pool=None):
    with torch.npu.graph(graph := torch.npu.NPUGraph(), pool):
        yield graph


@pytest.mark.parametrize("is_checked", [False, True])
def test_a_capture_runs_nothing_and_a_replay_reads_today_s_values(is_checked):
    foothill.set_check(is_checked)
    x, count = rough(5, 64, dtype=torch.bfloat16).npu(), torch.zeros(1).npu()
    weight = torch_npu.npu_format_cast(integers(-9, 9, 64, 32).npu(), 29)
    scale, positions = torch.rand(32).npu(), torch.arange(5).npu()
    table = rough(9, 32, dtype=torch.bfloat16).npu()

    def layer():
        codes, rows = torch_npu.npu_dynamic_quant(torch.cat([x[:2].sin(), x[2:] * 2]))
        y = torch_npu.npu_quant_matmul(
            codes, weight, scale, pertoken_scale=rows, output_dtype=x.dtype
        )
        count.add_(1)
        return *torch_npu.npu_mrope(positions, y, -y, table, 32), y.float().topk(2).indices

    with captured() as graph:
        results = layer()
    assert count.item() == 0
    for seed in 1, 2:
        x.copy_(rough(5, 64, seed=seed)), positions.add_(1), weight.neg_()
        graph.replay()
        assert all(map(torch.equal, results, layer()))
    assert count.item() == 4
    positions.add_(9), graph.reset()
    with pytest.raises(RuntimeError, match="has not been captured"):
        graph.replay()


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: bool(x[0]),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: torch.equal(x, x),
        lambda x: torch.tensor([1, 2], device="npu"),
        lambda x: torch.npu.synchronize(),
        lambda x: torch.npu.current_stream().synchronize(),
    ],
)
def test_waiting_for_the_device_in_a_capture_is_an_error(read):
    x = torch.ones(4).npu()
    with pytest.raises(RuntimeError, match="capture"), captured() as graph:
        assert torch.npu.is_current_stream_capturing()
        read(x)
    assert not torch.npu.is_current_stream_capturing() and x.sum().item() == 4
    with pytest.raises(RuntimeError, match="has not been captured"):
        graph.replay()


def test_a_replay_reports_a_value_that_an_operator_refuses():
    x, weight = torch.ones(4, 32).half().npu(), torch.ones(2, 32, 16).half().npu()
    totals = torch.tensor([1, 4]).npu()
    with captured() as graph:
        (y,) = torch_npu.npu_grouped_matmul(
            [x], [weight], group_list=totals, group_type=0, split_item=2
        )
    totals[1] = 5
    with pytest.raises(RuntimeError, match="groupList"):
        graph.replay()
    totals[1] = 4
    graph.replay()
    assert (y == 32).all()


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: torch.where(x.T > 0, x, 2) + x.half(),
        lambda x: torch.cat([x[:2], x @ x]).softmax(0),
        lambda x: x[x.argsort()[0]].gather(1, x.argsort()),
        lambda x: torch.nn.functional.huber_loss(x, x.T),
        lambda x: torch.nn.functional.batch_norm(x, x[0], x[1].abs()),
    ],
)
def test_torch_s_kernels_give_in_a_replay_what_they_do_at_once(compute):
    x = torch.zeros(5, 5).npu()
    with captured() as graph:
        y = compute(x)
    for seed in 1, 2:
        x.copy_(rough(5, 5, seed=seed)), graph.replay()
        assert torch.equal(y, compute(x))


@pytest.mark.parametrize("use", [torch.sin, torch.clone, torch_npu.npu_swiglu])
def test_a_replay_refuses_memory_that_has_moved(use):
    x = torch.ones(4).npu()
    with captured() as graph:
        use(x)
    x.resize_(1 << 16)
    with pytest.raises(RuntimeError, match="resized after the capture"):
        graph.replay()


def test_pinned_memory_is_read_and_written_by_each_replay():
    given, taken = (torch.zeros(3, pin_memory=True) for _ in range(2))
    with captured() as graph:
        taken.copy_(given.to("npu", non_blocking=True) + 1, non_blocking=True)
    given.fill_(6)
    graph.replay()
    assert taken.tolist() == [7, 7, 7]


def test_a_replay_waits_for_the_update_of_its_lengths():
    q, kv = rough(1, 2, 64, dtype=torch.half).npu(), rough(9, 2, 64, dtype=torch.half, seed=1).npu()
    out = [torch.zeros_like(q), torch.empty(1).npu()]
    event, stream, side = torch.npu.ExternalEvent(), torch.npu.current_stream(), torch.npu.Stream()

    def attend(function, length, **more):
        lengths = {"actual_seq_lengths": [1], "actual_seq_lengths_kv": [length]}
        return function(q, kv, kv, num_heads=2, input_layout="TND", **lengths, **more)

    with captured() as graph:
        event.wait(stream), event.reset(stream)
        torch.npu.graph_task_group_begin(stream)
        attend(torch_npu.npu_fused_infer_attention_score.out, 1, out=out)
        handle = torch.npu.graph_task_group_end(stream)
        doubled = out[0] * 2
    for length in 4, 9:
        before = out[0].cpu()
        graph.replay()
        for too_early in doubled.cpu, torch.npu.synchronize:
            with pytest.raises(RuntimeError, match="waits for an ExternalEvent"):
                too_early()
        with torch.npu.stream(side):
            torch.npu.graph_task_update_begin(side, handle)
            attend(torch_npu.npu_fused_infer_attention_score.out, length, out=out)
            torch.npu.graph_task_update_end(side)
            assert torch.equal(out[0].cpu(), before)
            event.record(side)
        assert torch.equal(
            doubled, 2 * attend(torch_npu.npu_fused_infer_attention_score, length)[0]
        )


def test_intermediates_share_a_pool():
    x, pool = torch.ones(1 << 16).npu(), torch.npu.graph_pool_handle()
    before, graphs = torch.npu.memory_allocated(), []
    for steps in 20, 30, 40:
        with captured(pool) as graph:
            y = x
            for _ in range(steps):
                y = y + 1
        graphs.append((graph, torch_npu._C._weak_ref_tensor(y), steps))
        del y
    assert torch.npu.memory_allocated() - before < 3 * x.nbytes
    for graph, y, steps in graphs:
        graph.replay()
        assert (y == steps + 1).all()
    del graphs, graph, y, pool
    assert torch.npu.memory_allocated() == before


def test_a_quantized_layer_that_has_planned_its_call():
    model, x = torch.nn.Sequential(torch.nn.Linear(64, 48)), rough(3, 64, dtype=torch.half).npu()
    foothill.nn.quantize_(model, "w8a8_dynamic")
    with torch.no_grad():
        expected = model.npu()(x)
        assert torch.equal(model(torch_npu.npu_format_cast(x, 29)), expected)
        given = torch.zeros_like(x)
        with captured() as graph:
            y = model(given)
    given.copy_(x), graph.replay()
    assert torch.equal(y, expected)


def test_each_replay_draws_new_numbers():
    with captured() as graph:
        y = torch.rand(64, device="npu")
    graph.replay()
    first = y.clone()
    graph.replay()
    assert not (y == first).any()


PAGES = sorted((Path(os.environ["FOOTHILL_ROOT"]) / "docs/operators").glob("*.md"))
NOT_CAPTURED = {"npu_format_cast", "npu_convert_weight_to_int4pack", "get_npu_format"}


@pytest.mark.parametrize("page", PAGES, ids=[page.stem for page in PAGES])
def test_the_manual_s_calls_can_be_captured(page, monkeypatch):
    """Each call of an operator is made through a graph, and the examples check its results."""
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))

    def through_a_graph(function):
        def call(*args, **kwargs):
            with torch.device("cpu"), captured() as graph:
                result = function(*args, **kwargs)
            graph.replay()
            return result

        return call

    for name in set(re.findall(r"torch_npu\.(_?npu_\w+)\(", code)) - NOT_CAPTURED:
        monkeypatch.setattr(torch_npu, name, through_a_graph(getattr(torch_npu, name)))
    with torch.device("npu"):
        exec(code, {})


def test_rotary_embedding_and_the_caches_replay_without_python():
    x, places = rough(2, 576).bfloat16().npu(), torch.tensor([1, 2]).npu()
    angles, heads = x[:, None, None, :64], x.view(2, 9, 64)
    caches = [x.new_zeros(1, 16, *shape) for shape in ((9, 64), (9, 64), (1, 64), (1, 512))]
    table, chances = rough(9, 64).bfloat16().npu(), x.new_full((2,), 0.5)

    def step():
        query, key = torch_npu.npu_mrope(places, x, x, table, 64)
        torch_npu._npu_rotary_embedding(places, query, key, 64, table, False)
        torch_npu._npu_reshape_and_cache(key.view_as(heads), heads, *caches[:2], places.int())
        latent = x[:, None, None], x[0, :512], angles, angles, places, *caches[2:]
        torch_npu.npu_kv_rmsnorm_rope_cache(*latent, cache_mode="PA")
        return torch_npu.npu_top_k_top_p(query, chances)

    before = set(capture.python_steps)
    with captured() as graph:
        logits = step()
    assert set(capture.python_steps) <= before
    places.add_(3), x.neg_()
    graph.replay()
    replayed = [each.clone() for each in (logits, *caches)]
    for cache in caches:
        assert cache[0, 4:6].any() and not cache[0, :4].any()
        cache.zero_()
    assert all(map(torch.equal, replayed, (step(), *caches)))
