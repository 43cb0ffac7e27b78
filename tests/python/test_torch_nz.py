import copy
import io

import pytest
import torch

import foothill
from emulation import integers
from foothill import torch_npu
from foothill.torch_npu import Format, get_npu_format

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
        y = torch_npu.npu_quant_matmul(x, weight, torch.ones(1), output_dtype=torch.int32)
        assert torch.equal(y, x.int() @ weight.int())
        return capfd.readouterr().err

    return run


def through_data(tensor):
    parameter = torch.nn.Parameter(torch.zeros(1, dtype=tensor.dtype), requires_grad=False)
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
    multiply(weight)
    log = multiply(weight)
    assert f"x2=INT8{list(weight.shape)} NZ" in log and "FormatCast" not in log


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.add_(1),
        lambda w: w.data.copy_(W.flip(0)),
        lambda w: w[3:9].T.zero_(),
        lambda w: w.index_put_((torch.tensor([1, 5]),), W[:2]),
        lambda w: torch.neg(W, out=w),
    ],
)
def test_a_write_reaches_the_tiles(write, mode, multiply):
    with mode():
        weight = through_data(tiled())
        untouched = copy.deepcopy(weight)
        assert "FormatCast" not in multiply(weight)
        write(weight)
        assert not torch.equal(weight, W)
        assert "FormatCast" in multiply(weight)
        assert "FormatCast" not in multiply(weight)
        multiply(untouched)
        assert torch.equal(untouched, W)


def test_writes_from_outside_torch_reach_the_tiles(multiply):
    weight = tiled()
    array = weight.numpy()
    for value in (1, 2):
        array[0] = value
        assert " NZ" in multiply(weight)
    multiply(tiled().share_memory_())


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
