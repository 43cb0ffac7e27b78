"""test_device.py runs these again on the npu device."""

import copy
import io

import pytest
import torch

import emulation
import foothill
from foothill import torch_npu
from foothill.torch_npu import Format, get_npu_format
from plain_attention import DEVICE

ON_HOST = torch.device(DEVICE).type == "cpu"


def integers(*args, **kwargs):
    return emulation.integers(*args, **kwargs).to(DEVICE)


W = integers(-128, 127, 40, 70)


def tiled():
    return torch_npu.npu_format_cast(W, Format.FRACTAL_NZ)


@pytest.fixture
def multiply(capfd):
    """Checks a product against the weight's plain values, and returns the library's log."""

    def run(weight):
        x = integers(-128, 127, 3, weight.shape[0], seed=1)
        capfd.readouterr()
        foothill.set_log(True)
        y = torch_npu.npu_quant_matmul(
            x, weight, torch.ones(1).to(DEVICE), output_dtype=torch.int32
        )
        assert torch.equal(y, x.int() @ weight.int())
        return capfd.readouterr().err

    return run


def through_data(tensor):
    parameter = torch.nn.Parameter(tensor.new_zeros(1), requires_grad=False)
    parameter.data = tensor
    return parameter


def in_a_copied_module(tensor):
    module = torch.nn.Module()
    module.weight = through_data(tensor)
    return copy.deepcopy(module).weight


@pytest.mark.parametrize(
    "keep",
    [
        through_data,
        lambda w: torch.nn.Parameter(w, requires_grad=False),
        lambda w: w.t(),
        lambda w: w.view(torch.uint8).detach().view(torch.int8),
        copy.deepcopy,
        lambda w: copy.deepcopy(w.transpose(0, 1)),
        in_a_copied_module,
        lambda w: in_a_copied_module(w.T),
    ],
)
def test_the_format_is_kept_and_not_converted_again(keep, multiply):
    weight = keep(tiled())
    assert get_npu_format(weight) == Format.FRACTAL_NZ == 29
    assert torch.equal(weight, W if weight.shape == W.shape else W.T)
    log = multiply(weight)
    assert f"x2=INT8{list(weight.shape)} NZ" in log and ("FormatCast" in log) == ON_HOST


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.add_(1),
        lambda w: w.data.copy_(W.flip(0)),
        lambda w: w[3:9].T.zero_(),
        lambda w: w.index_put_((torch.tensor([1, 5]),), W[:2]),
        lambda w: torch.neg(W, out=w),
        lambda w: w[:, 31:34].add_(w[:, 60:63]),
        lambda w: w.view(-1)[65:2000:7].fill_(3),
        lambda w: w.untyped_storage().copy_(W.flip(1).untyped_storage()),
    ],
)
def test_a_write_reaches_the_tiles(write, mode, multiply):
    with mode():
        weight = through_data(tiled())
        untouched = copy.deepcopy(weight)
        multiply(weight)
        write(weight), write(expected := W.clone())
        assert torch.equal(weight, expected) and not torch.equal(weight, W)
        assert " NZ" in multiply(weight)
        multiply(untouched)
        assert torch.equal(untouched, W)


def test_writes_from_outside_torch_reach_the_tiles(multiply):
    weight, expected = tiled(), W.clone()
    multiply(weight)
    for place in (slice(None), (slice(5, 9), slice(30, 40))):
        alias = torch.from_dlpack(torch.to_dlpack(weight[place]))
        assert torch.equal(alias, expected[place])
        alias[1].neg_(), expected[place][1].neg_()
        assert " NZ" in multiply(weight) and torch.equal(weight, expected)
    multiply(torch.from_dlpack(torch.to_dlpack(weight)))
    if ON_HOST:
        weight.numpy()[0] = 1
        assert " NZ" in multiply(weight) and " NZ" in multiply(tiled().share_memory_())


def test_a_resize_keeps_the_values(multiply):
    grown, by_storage, emptied = tiled(), tiled(), tiled()
    grown.resize_(9, 40, 70)[1:] = W.flip(0)
    by_storage.untyped_storage().resize_(9000)
    assert torch.equal(grown[0], W) and torch.equal(by_storage, W)
    emptied.untyped_storage().resize_(0), emptied.untyped_storage().resize_(W.nbytes)
    for weight in grown[0], grown[8], by_storage, emptied.copy_(W):
        multiply(weight)
    assert torch.equal(tiled().resize_(70, 40), W.view(70, 40))


def test_each_matrix_of_a_padded_stack(multiply):
    plain = integers(-128, 127, 2, 3, 21, 37)
    stack = torch_npu.npu_format_cast(plain, 29)
    stack[1, 0].add_(1), plain[1, 0].add_(1)
    assert torch.equal(stack, plain)
    for weight in stack[0, 1], stack[1, 0], stack[1, 2].T, in_a_copied_module(stack[1])[2]:
        assert " NZ" in multiply(weight)


def test_a_view_in_the_shape_of_the_tiles_is_nz():
    stack = torch_npu.npu_format_cast(integers(-9, 9, 2, 64, 128), 29)
    for view in stack.view(2, 4, 4, 16, 32), stack[1].view(4, 4, 16, 32):
        assert get_npu_format(view) == get_npu_format(view.view(torch.int32)) == 29


def test_an_operator_that_wants_plain_values_gets_them():
    x = emulation.rough(21, 80, dtype=torch.half).to(DEVICE)
    results = (torch_npu.npu_dynamic_quant(each) for each in (x, torch_npu.npu_format_cast(x, 29)))
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("soc", [None, "a2"])
def test_packed_words_can_be_cast(soc):
    foothill.set_soc(soc)
    x, values = emulation.rough(3, 128, dtype=torch.half).to(DEVICE), integers(-8, 7, 128, 512)
    words = torch_npu.npu_convert_weight_to_int4pack(values.int())
    first, second = (
        torch_npu.npu_weight_quant_batchmatmul(x, each, x.new_ones(2, 512), antiquant_group_size=64)
        for each in (torch_npu.npu_format_cast(words, 29), words)
    )
    for y in first, second:
        torch.testing.assert_close(y, (x.double() @ values.double()).half(), atol=0.01, rtol=0.002)


def test_other_views_and_copies_are_plain(multiply):
    weight, file = tiled(), io.BytesIO()
    torch.save(weight, file)
    file.seek(0)
    plain = torch_npu.npu_format_cast(weight, 2)
    for other in (
        weight[:20],
        weight[1:],
        weight.view(70, 40),
        weight + 0,
        torch.load(file),
        plain,
        W,
    ):
        assert get_npu_format(other) == Format.ND
        assert " NZ" not in multiply(other)
    assert torch.equal(plain, W)
    assert torch_npu.npu_format_cast(weight, 29) is weight
    assert get_npu_format(torch_npu.npu_format_cast(W[0], 29)) == Format.ND


@pytest.mark.parametrize(
    ("soc", "partner", "before", "after"),
    [("a2", None, 29, 29), ("950", None, 29, 29), ("950", torch.int8, 51, 53)],
)
def test_packing_keeps_nz(soc, partner, before, after):
    foothill.set_soc(soc)
    weight = torch_npu.npu_format_cast(integers(-8, 7, 40, 72, dtype=torch.int32), 29, partner)
    packed = torch_npu.npu_convert_weight_to_int4pack(weight, inner_k_tiles=1)
    assert (get_npu_format(weight), get_npu_format(packed), packed.shape) == (
        before,
        after,
        (40, 9),
    )
