"""What code for the chip expects of a device. test_device.py runs it under --foothill."""

import copy
import ctypes
import io
import os
import pickle
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch_npu
from torch.utils.checkpoint import checkpoint
from torch_npu import get_npu_format, npu_format_cast

import foothill
from emulation import integers, rough

NPU = torch.device("npu:0")
MIXED = "Expected all tensors to be on the same device"


def test_transfers_copy():
    host = torch.arange(4.0)
    for moved in host.npu(), host.to("npu"), host.to(0), torch.tensor([0.0, 1, 2, 3], device=0):
        assert moved.device == NPU and moved.is_npu and moved.npu() is moved
        back = moved.cpu()
        moved.add_(1)
        assert back.tolist() == host.tolist() == [0, 1, 2, 3] and not back.is_npu
    assert repr(moved) == "tensor([1., 2., 3., 4.], device='npu:0')"
    assert moved.to("npu:1").device == torch.device("npu:1")
    assert torch.tensor([1j]).npu().conj().cpu().item() == -1j


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + x.cpu(), MIXED),
        (lambda x: x.cpu() @ x, MIXED),
        (lambda x: torch.cat([x, x.cpu()]), MIXED),
        (lambda x: x + x.to("npu:1"), "npu:0 and npu:1"),
        (lambda x: torch.tensor(1.0).add_(x.sum()), MIXED),
        (lambda x: x.cpu()[x[0].long()], MIXED),
        (lambda x: torch.nn.Linear(2, 2)(x), MIXED),
        (lambda x: torch.nn.Embedding(2, 2).npu()(x.long().cpu()), MIXED),
        (lambda x: x.numpy(), r"Use Tensor.cpu\(\)"),
        (lambda x: x.to("npu:2"), "FOOTHILL_DEVICE_COUNT"),
        (lambda x: torch.npu.set_device(2), "invalid device ordinal"),
        (lambda x: x.normal_(generator=torch.Generator()), "Expected a 'npu' device type"),
        (lambda x: torch.randn(2, generator=torch.Generator("npu")), "Expected a 'cpu' device"),
        (
            lambda x: torch_npu.npu_dynamic_quant(x.half().cpu()),
            "input is on cpu; it must be on npu",
        ),
        (lambda x: torch.ops.npu.npu_rms_norm(x, x[0].cpu()), "gamma is on cpu"),
        (lambda x: torch_npu.npu_swiglu(x.cpu().requires_grad_()), "self is on cpu"),
        (lambda x: npu_format_cast(x.cpu(), 2), "self is on cpu"),
        (lambda x: torch_npu.npu_rotary_mul(*[x.cpu()[None]] * 3), "self is on cpu"),
        (lambda x: x.to_sparse(), "only dense tensors"),
        (lambda x: x.new_empty(2**60), "NPU out of memory"),
        (lambda x: x.pin_memory(), "only dense CPU tensors"),
        (lambda x: torch.npu.NPUPluggableAllocator("a.so"), "sleep mode needs, is not implemented"),
        (lambda x: torch_npu.install(device="cpu"), "it must be 'npu'"),
    ],
)
def test_mistakes_show(mistake, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        mistake(torch.ones(2, 2, device="npu"))


def test_what_torch_lets_stay_on_the_host():
    x = torch.arange(20, 24).npu()
    assert ((x & 15) * torch.tensor(2))[torch.tensor([1, 3])].tolist() == [10, 14]
    x[torch.tensor([True, False, False, True])] = 0
    x[1:3] = torch.tensor([7, 8])
    assert x.tolist() == [0, 7, 8, 0]


def test_results_may_grow_and_overlap_is_seen():
    x = torch.arange(6.0).npu()
    out = torch.empty(0, device="npu")
    alias = out.view(-1)
    assert torch.add(x, x, out=out) is out and out.tolist() == [0, 2, 4, 6, 8, 10]
    assert alias.untyped_storage().nbytes() == 24
    assert out.resize_(1000)[:3].tolist() == [0, 2, 4] and out.set_().device == NPU
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])
    storage = torch.UntypedStorage(8, device="npu").fill_(3)
    assert storage.resize_(16).cpu().tolist()[:8] == [3] * 8


def test_nz_stays_with_the_device_s_storage():
    weight = npu_format_cast(integers(-9, 9, 64, 32).npu(), 29)
    assert get_npu_format(weight.npu()) == 29
    assert get_npu_format(weight.cpu()) == get_npu_format(weight.cpu().npu()) == 2


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32])
def test_a_raw_pointer_sees_the_chip_s_bytes(dtype):
    plain = integers(-99, 99, 3, 21, 70).to(dtype)
    before = torch.npu.memory_allocated()
    weight = npu_format_cast(plain.npu(), 29)
    width = 32 if dtype == torch.int8 else 16
    padded = torch.nn.functional.pad(plain, (0, -70 % width, 0, 11))
    tiles = padded.view(3, 32, -1, width).transpose(1, 2).contiguous()
    assert torch.npu.memory_allocated() - before == tiles.nbytes
    assert ctypes.string_at(weight.data_ptr(), tiles.nbytes) == tiles.numpy().tobytes()
    ctypes.memset(weight.data_ptr() + width * dtype.itemsize, 0, width * dtype.itemsize)
    plain[0, 1, :width] = 0
    assert torch.equal(weight.cpu(), plain)


def mixed_products(dtype):
    a, b, c = (rough(*shape).to(dtype) for shape in ((3, 8), (8, 5), (5,)))
    stack = rough(2, 8, 5).requires_grad_()
    return [
        (torch.mm, a, b.float()),
        (torch.mm, a.float(), b),
        (torch.mm, a, b.to(torch.half if dtype == torch.bfloat16 else torch.bfloat16)),
        (torch.matmul, a, stack),
        (torch.matmul, a[0], b.float()),
        (torch.matmul, a.float(), b[:, 0]),
        (torch.bmm, a[None], b.float()[None]),
        (torch.addmm, c, a.float(), b),
        (torch.baddbmm, c.float(), a[None], b[None]),
        (torch.nn.functional.linear, a.float()[None], b.T),
    ]


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_products_of_mixed_floats_have_the_first_argument_s_type(dtype):
    for function, *operands in mixed_products(dtype):
        expected = function(*(each.double() for each in operands)).to(operands[0].dtype)
        torch.testing.assert_close(function(*(each.npu() for each in operands)).cpu(), expected)
    a, b = rough(3, 8).npu().requires_grad_(), rough(8, 5, dtype=dtype).npu().requires_grad_()
    (a @ b).sum().backward()
    torch.testing.assert_close(a.grad, b.float().sum(1).expand(3, 8))
    torch.testing.assert_close(b.grad, a.sum(0)[:, None].expand(8, 5).to(dtype))
    out = torch.empty(0, device="npu")
    assert torch.equal(torch.mm(a.detach(), b.detach(), out=out), a @ b) and out.shape == (3, 5)
    with pytest.raises(RuntimeError, match="dtype"):
        a.cpu().double().npu() @ b


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_products_with_out_dtype(dtype):
    a, b, c = (rough(*shape, dtype=dtype) for shape in ((2, 3, 8), (2, 8, 5), (2, 3, 5)))
    for function, *operands in (
        (torch.mm, a[0], b[0]),
        (torch.bmm, a, b),
        (torch.addmm, c[0], a[0], b[0]),
        (torch.baddbmm, c.float(), a, b),
    ):
        result = function(*(each.npu() for each in operands), out_dtype=torch.float32)
        expected = function(*(each.double() for each in operands)).float()
        torch.testing.assert_close(result.cpu(), expected)
    with pytest.raises(RuntimeError, match="out_dtype is Int"):
        torch.bmm(a.npu(), b.npu(), out_dtype=torch.int32)


def test_other_types_that_only_a_chip_takes():
    for dtype in torch.int32, torch.int64:
        ids = integers(0, 7, 300, dtype=dtype)
        counts = torch.histc(ids.npu(), 8, 0, 7)
        assert counts.dtype == dtype and counts.tolist() == ids.bincount().tolist()
    for dtype in torch.half, torch.bfloat16:
        x = rough(4, 6, dtype=dtype)
        expected = (x.double()[:, None] - x.double()).abs().sum(-1).to(dtype)
        torch.testing.assert_close(torch.cdist(x.npu(), x.npu(), 1).cpu(), expected)
    matrix = torch.tensor([[2, 1], [0, 4]]).half().npu()
    assert matrix.inverse().tolist() == [[0.5, -0.125], [0, 0.25]]
    torch.testing.assert_close(torch.mm(*torch.linalg.qr(matrix.T)), matrix.T, atol=0.01, rtol=0)
    with pytest.raises(RuntimeError, match="Half"):
        torch.linalg.cholesky(matrix)


def test_the_accelerator_and_its_streams():
    assert torch.accelerator.current_accelerator().type == "npu"
    assert torch.accelerator.device_count() == torch.npu.device_count() == 2
    with torch.npu.device(1):
        assert torch.ones(1).npu().device.index == torch.accelerator.current_device_index() == 1
    side, start, end = torch.npu.Stream(), torch.npu.Event(True), torch.npu.Event(True)
    with torch.npu.stream(side):
        assert torch.npu.current_stream() == torch.accelerator.current_stream() == side
        start.record()
        torch.ones(100, device="npu").record_stream(side)
        end.record(side)
    assert torch.npu.current_stream() == torch.npu.default_stream() != side
    torch.npu.current_stream().wait_stream(side)
    side.wait_event(torch.npu.current_stream().record_event())
    end.synchronize(), side.synchronize(), torch.accelerator.synchronize()
    assert start.elapsed_time(end) > 0 and end.query() and side.query()
    assert isinstance(torch.npu.current_stream(), torch.npu.Stream)
    assert isinstance(side.record_event(start), torch.npu.Event)


def test_pinned_memory():
    pinned = torch.zeros(8, pin_memory=True), torch.ones(8).pin_memory()
    assert all(each.is_cpu and each.is_pinned() and each[3:].is_pinned() for each in pinned)
    assert not torch.ones(8).is_pinned()
    (batch,) = torch.utils.data.DataLoader(torch.ones(2, 3), 2, num_workers=1, pin_memory=True)
    assert batch.is_pinned() and batch.to("npu", non_blocking=True).sum() == 6


def test_the_device_has_its_own_random_numbers():
    def draw():
        x = torch.rand(64, device="npu")
        return torch.nn.functional.dropout(x + torch.randperm(64, device="npu")).cpu()

    torch.manual_seed(3)
    host_state, state, first = torch.get_rng_state(), torch.npu.get_rng_state(), draw()
    assert torch.equal(torch.get_rng_state(), host_state) and torch.npu.initial_seed() == 3
    assert not torch.equal(draw(), first) and 10 < first.count_nonzero() < 54
    torch.npu.random.set_rng_state(state)
    with torch.random.fork_rng([0], device_type="npu"):
        assert torch.equal(draw(), first)
    assert torch.equal(draw(), first)
    own = [torch.Generator(name).manual_seed(3) for name in ("npu", "npu", "cpu")]
    a, b, c = (torch.rand(4, generator=each, device=each.device).tolist() for each in own)
    assert a == b != c


def test_a_generator_s_offset_takes_back_a_draw():
    generator = torch.Generator("npu").manual_seed(5)

    def draw():
        return torch.empty(999, device="npu").exponential_(generator=generator)

    assert generator.get_offset() == 0
    first, second = draw(), draw()
    generator.set_offset(generator.get_offset() - 4)
    assert torch.equal(draw(), second) and not (first == second).any()
    assert (
        abs(first.mean() - 1) < 0.15 and abs(torch.stack([first, second]).corrcoef()[0, 1]) < 0.15
    )
    generator.manual_seed(5 + 2**32)
    assert generator.get_offset() == 0 and not torch.equal(draw(), first)


def test_every_query_gives_the_one_capacity():
    free, total = torch.npu.mem_get_info()
    assert total == 4 << 30 == torch.npu.get_device_properties(0).total_memory
    most = torch.empty(free - 100, dtype=torch.uint8, device="npu")
    assert torch.npu.mem_get_info() == (100, total) == (total - torch.npu.memory_allocated(), total)
    if hasattr(torch.accelerator, "get_memory_info"):
        assert torch.accelerator.get_memory_info() == (100, total)
    for allocate in lambda: most[:101] + 1, lambda: most.new_empty(101):
        with pytest.raises(torch.OutOfMemoryError, match=r"NPU 0; 4\.00 GiB total capacity"):
            allocate()


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@pytest.mark.parametrize(
    "release",
    [
        lambda: torch.npu.empty_cache(),
        lambda: torch.empty(33 << 20, dtype=torch.int8, device="npu"),
        lambda: [torch.empty(1, device="npu") for _ in range(70)],
    ],
)
def test_a_large_freed_block_is_kept_only_for_a_while(release):
    torch.npu.empty_cache()
    before, used = resident(), torch.npu.memory_allocated()
    address = torch.ones(100 << 20, dtype=torch.int8, device="npu").data_ptr()
    assert resident() - before > 80e6 and torch.npu.memory_allocated() == used
    zeros = torch.zeros(100 << 20, dtype=torch.int8, device="npu")
    assert zeros.data_ptr() == address and not zeros.any()
    zeros.fill_(1)
    del zeros
    release()
    assert resident() - before < 30e6


@pytest.mark.parametrize("module", ["npu", "accelerator"])
def test_emptying_the_cache_returns_freed_memory(module):
    blocks = [torch.ones(1 << 16, dtype=torch.int8, device="npu") for _ in range(1000)]
    kept, before = blocks[49::50], resident()  # These stop the heap from shrinking by itself.
    del blocks
    getattr(torch, module).empty_cache()
    assert before - resident() > 40e6 and all(each.all() for each in kept)


def test_zeroed_memory_is_not_touched():
    before = resident()
    cache = torch.zeros(2 << 30, dtype=torch.int8, device="npu")
    assert resident() - before < 50e6
    used = cache[: 9 << 20].fill_(7)
    used[1001:-1003].zero_()
    assert used.count_nonzero() == 2004 and used[1000] == used[-1003] == 7


def test_torch_s_own_event_may_be_replaced_and_its_host_cache_emptied(monkeypatch):
    monkeypatch.setattr(torch, "Event", torch.npu.Event)  # As vllm-ascend does.
    assert isinstance(torch.Event(), torch.npu.Event)
    getattr(torch.accelerator, "empty_host_cache", lambda: None)()


def test_memory_statistics_count_real_bytes():
    torch.npu.reset_peak_memory_stats(1)
    before = torch.npu.memory_allocated(1)
    x = torch.ones(800, 64, dtype=torch.int8, device="npu:1")
    y, view = npu_format_cast(x + x, 29), x[5:]
    assert torch.npu.memory_allocated("npu:1") - before == 2 * 51200
    del x, y
    assert torch.npu.memory_allocated(view.device) - before == 51200
    assert torch.npu.max_memory_allocated(1) - before == 4 * 51200
    assert torch.accelerator.memory_allocated(1) == torch.npu.memory_allocated(1)


def test_autocast():
    x = torch.ones(2, 2, device="npu")
    with torch.autocast("npu", torch.bfloat16):
        low = x @ x
        assert (low.dtype, low.softmax(0).dtype) == (torch.bfloat16, torch.float32)
        assert torch.dot(low[0], x[0]).dtype == (x.cpu() @ x.cpu()).dtype == torch.float32
    with torch.autocast("cpu"):
        assert (x @ x).dtype == torch.float32
    with torch.npu.amp.autocast():
        assert (x @ x).dtype == torch.float16


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.front = torch.nn.Sequential(torch.nn.Conv1d(4, 4, 3), torch.nn.BatchNorm1d(4))
        self.lstm, self.gru = torch.nn.LSTM(8, 8), torch.nn.GRU(8, 8)
        self.attention = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0)

    def forward(self, x):
        x = self.gru(self.lstm(self.front(x))[0])[0]
        return checkpoint(self.attention, x, use_reentrant=False)[..., 0].square().mean()


def test_training_agrees_with_the_cpu():
    torch.manual_seed(0)
    host, x = Everything(), torch.randn(3, 4, 10)
    device, seen = copy.deepcopy(host).npu(), []
    device.gru.weight_hh_l0.register_hook(lambda _: seen.append(torch.ones(1, device="npu")))
    for model, batch in (host, x), (device, x.npu()):
        optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.npu.amp.GradScaler()
        if model is host:
            model(batch).backward(), optimizer.step()
        else:
            scaler.scale(model(batch)).backward(), scaler.step(optimizer), scaler.update()
    torch.testing.assert_close(device.cpu().state_dict(), host.state_dict())
    assert seen[0].is_npu


def test_backward_passes_through_an_nz_tensor():
    x = torch.ones(2, 8, device="npu", requires_grad=True)
    torch_npu.npu_swiglu(npu_format_cast(x, 29)).sum().backward()
    assert x.grad.is_npu and x.grad.count_nonzero() == 16


def test_copies_and_files(tmp_path):
    x, file = rough(3, 5, dtype=torch.bfloat16).npu(), io.BytesIO()
    torch.save({"x": x, "view": x[1]}, file)
    safetensors.torch.save_file({"x": x}, tmp_path / "x")
    loaded = torch.load(io.BytesIO(file.getvalue()))
    for other in (
        copy.deepcopy(x),
        pickle.loads(pickle.dumps(x)),
        loaded["x"],
        safetensors.torch.load_file(tmp_path / "x", device="npu:0")["x"],
    ):
        assert other.device == NPU and torch.equal(other, x) and other.data_ptr() != x.data_ptr()
    assert loaded["x"].zero_() is not None and not loaded["view"].any()
    assert torch.load(io.BytesIO(file.getvalue()), map_location="cpu")["x"].is_cpu


THEIRS = torch.library.Library("theirs", "DEF")


def test_operators_that_others_register():
    THEIRS.define("doubled(Tensor x) -> Tensor")
    THEIRS.impl("doubled", lambda x: x * 2, "PrivateUse1")

    @torch.library.custom_op("theirs::tripled", mutates_args=(), device_types="npu")
    def tripled(x: torch.Tensor) -> torch.Tensor:
        return x * 3

    assert tripled(torch.ops.theirs.doubled(torch.ones(1).npu())).item() == 6
    with pytest.raises(NotImplementedError, match="'CPU' backend"):
        torch.ops.theirs.doubled(torch.ones(1))


def test_compiled_graphs_name_the_vendor_s_operators():
    def layer(x):
        return torch_npu.npu_dynamic_quant(torch_npu.npu_rms_norm(x.sin(), x[0])[0])

    graphs, x = [], rough(4, 64, dtype=torch.half).npu()
    torch.compile(layer, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)(x)
    assert torch_npu.npu_rms_norm.default in [node.target for node in graphs[0].graph.nodes]
    assert "torch.ops.npu.npu_dynamic_quant" in graphs[0].code
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    assert all(map(torch.equal, compiled(x), layer(x)))
    with pytest.raises(RuntimeError, match="aot_eager"):
        torch.compile(lambda x: x.sin() + 1)(x)


PAGES = sorted((Path(os.environ["FOOTHILL_ROOT"]) / "docs/operators").glob("*.md"))


@pytest.mark.parametrize("page", PAGES, ids=[page.stem for page in PAGES])
def test_the_manual_s_examples(page):
    with NPU:
        exec("\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)), {})


def test_data_may_be_assigned_across_the_host_and_the_device():
    weight = torch.nn.Parameter(torch.ones(1, device="npu"))
    weight.data = torch.arange(3.0)
    assert weight.is_cpu and weight.tolist() == [0, 1, 2]
    weight.data = weight.data.npu()
    (weight * weight).sum().backward()
    assert weight.grad.device.type == "npu" and weight.grad.tolist() == [0, 2, 4]
    with pytest.raises(RuntimeError, match="incompatible tensor type"):
        weight.data = torch.ones(1, device="meta")


def test_threads_share_the_device():
    totals = []

    def work():
        totals.append(sum((torch.ones(9, device="npu") + i).sum().item() for i in range(500)))

    threads = [threading.Thread(target=work) for _ in range(4)]
    [each.start() for each in threads], [each.join() for each in threads]
    assert totals == [9 * 500 * 501 / 2] * 4


def test_a_child_inherits_the_device_and_the_chip():
    code = "import torch_npu, torch; print(torch.ones(1).npu().device, torch.npu.get_soc_version())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "npu:0 220\n"


def test_transformers_and_accelerate(llama, tmp_path):
    import transformers

    from tiny_models import TOKENS

    load = transformers.AutoModelForCausalLM.from_pretrained
    options = {"max_new_tokens": 5, "do_sample": False}
    expected = load(llama, dtype=torch.float32).generate(TOKENS, **options)
    offloading = {"model.embed_tokens": 0, "model.layers.0": "cpu", "model.layers.1": 1}
    offloading |= {"model.norm": 0, "model.rotary_emb": 0, "lm_head": 0}
    for device_map in "auto", {"": 0}, "npu", offloading:
        model = load(llama, dtype=torch.float32, device_map=device_map)
        assert model.device.type == "npu"
        assert torch.equal(model.generate(TOKENS.to(model.device), **options).cpu(), expected)

    settings = transformers.TrainingArguments(
        tmp_path, max_steps=4, save_steps=4, logging_steps=1, learning_rate=3e-3, bf16=True
    )
    data = [{"input_ids": TOKENS[0], "labels": TOKENS[0]}] * 8
    trainer = transformers.Trainer(load(llama, dtype=torch.float32), settings, train_dataset=data)
    trainer.train()
    losses = [each["loss"] for each in trainer.state.log_history[:4]]
    assert trainer.model.device == NPU and losses[3] < losses[0]
    assert "npu" in torch.load(tmp_path / "checkpoint-4/rng_state.pth", weights_only=False)


@pytest.mark.parametrize("kind", ["qwen3_moe", "mixtral", "deepseek_v3", "gpt_oss"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_mixtures_of_transformers(kind, dtype):
    import transformers

    from tiny_models import TOKENS

    sizes = {"hidden_size": 32, "intermediate_size": 32, "moe_intermediate_size": 32}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 1}
    sizes |= {"num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2}
    if kind == "deepseek_v3":
        sizes |= {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 0}
    foothill.set_isa("portable")  # On which the device's linear rounds as the host's does.
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=96, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    with torch.no_grad():
        expected = model(TOKENS).logits
        torch.testing.assert_close(model.npu()(TOKENS.npu()).logits.cpu(), expected)


def test_flash_attention_of_transformers(llama):
    import transformers

    from tiny_models import TOKENS

    tokens, mask = TOKENS.repeat(2, 1).npu(), torch.ones(2, 24, dtype=torch.long).npu()
    mask[1, :5] = 0
    load = transformers.AutoModelForCausalLM.from_pretrained
    flash, eager = (
        load(llama, attn_implementation=kind, device_map="npu")(tokens, mask).logits[:, 5:]
        for kind in ("flash_attention_2", "eager")
    )
    torch.testing.assert_close(flash, eager, atol=0.06, rtol=0.03)


def test_a_quantized_model_moves(llama):
    import foothill.nn
    from tiny_models import TOKENS, logits_of

    model = foothill.nn.quantize_(foothill.nn.load(llama), "w8a8_dynamic")
    expected = logits_of(model)
    with torch.no_grad():
        assert torch.equal(model.npu()(TOKENS.npu()).logits.cpu(), expected)
    block, x = model.model.layers[0].mlp, torch.ones(1, 128)
    block.load_state_dict(block.state_dict())
    for layer in block, block.up_proj:
        assert layer(x.npu()).device.type == "npu"
        with pytest.raises(RuntimeError, match="it must be on cpu"):
            layer(x)
    with pytest.raises(RuntimeError, match="it must be on npu"):
        block.cpu()(x.npu())


def test_a_model_is_quantized_where_it_is(mixture, calibration):
    import foothill.nn
    from tiny_models import TOKENS, float_model, logits_of

    foothill.set_isa("portable")  # On which the device's linear rounds as the host's does.
    for options in {}, {"calibration": calibration[1]}:
        on_host, model = (
            foothill.nn.quantize_(float_model(mixture).to(device), "w8a8_dynamic", **options)
            for device in ("cpu", "npu")
        )
        with torch.no_grad():
            assert torch.equal(model(TOKENS.npu()).logits.cpu(), logits_of(on_host))


@foothill.settings._chip_rules(False)
def test_a_sample_of_torch_s_operators_agrees_with_the_cpu():
    import random

    from torch.testing._internal.common_methods_invocations import op_db
    from torch.utils._pytree import tree_map_only

    unfit = re.compile("empty|sparse|resize|rand|as_strided|jiterator|^tensor_split|^to$")
    fit = [op for op in op_db if not unfit.search(f"{op.name} {op.variant_test_name}".strip())]
    fit = [op for op in fit if not is_seeded(op)]
    count, compared = int(os.environ.get("FOOTHILL_OPINFO_COUNT", "150")), 0
    for op in random.Random(0).sample(fit, min(count, len(fit))):
        for dtype in {torch.float32, torch.int32} & set(op.supported_dtypes("cpu")):
            for sample in list(op.sample_inputs("cpu", dtype))[:3]:
                given = sample.input, sample.args, sample.kwargs
                moved = tree_map_only(torch.Tensor, torch.Tensor.npu, given)
                moved[2].update({"device": "npu"} if "device" in moved[2] else {})
                result = op(moved[0], *moved[1], **moved[2])
                expected = op(given[0], *given[1], **given[2])
                torch.testing.assert_close(
                    result, expected, equal_nan=True, check_device=False, msg=op.name
                )
                compared += 1
    assert compared > 2 * min(count, len(fit))


def is_seeded(op):
    """The device has random numbers of its own."""
    return "wrapper_set_seed" in getattr(getattr(op.op, "__code__", None), "co_names", ())


def test_a_cache_in_nz_tiles_is_changed_in_place():
    rows = torch.arange(64.0).view(1, 2, 32).half().npu()
    keys, values = (npu_format_cast(rows.new_zeros(1, 4, 2, 32), 29) for _ in range(2))
    torch_npu._npu_reshape_and_cache(rows, -rows, keys, values, torch.tensor([3]).int().npu())
    assert torch.equal(keys[:, 3], rows) and torch.equal(values[:, 3], -rows)
