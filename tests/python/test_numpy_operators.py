import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import emulation
import foothill
from foothill import FoothillError

sizes = st.integers(1, 40)


def rough(*shape, dtype=bfloat16, seed=0):
    return emulation.rough(*shape, seed=seed).numpy().astype(dtype)


def wide(a):
    return a.astype(np.float64)


def assert_near(actual, exact):
    relative = float(ml_dtypes.finfo(actual.dtype).eps)
    np.testing.assert_allclose(wide(actual), exact, rtol=relative, atol=1e-5 * np.abs(exact).max())


def awkward_copies(a):
    frozen = a.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape)
    return (
        frozen,
        unaligned,
        np.asfortranarray(a),
        a.repeat(3, -1)[..., ::3],
        a[::-1, ::-1].copy()[::-1, ::-1],
    )


@given(m=sizes, n=sizes, pairs=st.integers(1, 600), tiled=st.booleans())
def test_dual_level(m, n, pairs, tiled):
    x, w, bias = rough(m, 2 * pairs), rough(n, 2 * pairs, seed=1), rough(n, dtype=np.float32)
    left, right = (
        emulation.fake_dual_level(torch.from_numpy(wide(a)).bfloat16()).numpy() for a in (x, w)
    )
    weight = foothill.dual_level_quantize(w)
    if tiled:
        weight = weight._replace(codes=foothill.to_nz(weight.codes))
    np.testing.assert_allclose(foothill.dual_level_dequantize(*weight), right, rtol=1e-6)
    y = foothill.dual_level_matmul(foothill.dual_level_quantize(x), weight, bias)
    assert_near(y, left @ right.T + bias)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("format", [ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn])
def test_mx_round_trip(format, axis):
    x = rough(70, 3, 98)
    moved = np.moveaxis(wide(x), axis, -1)
    largest = float(ml_dtypes.finfo(format).max)
    peaks = emulation.peaks(torch.from_numpy(moved), 32).numpy()
    scale = 2 ** (np.floor(np.log2(peaks)) - np.floor(np.log2(largest)))
    expected = wide(np.clip(moved / scale, -largest, largest).astype(format)) * scale
    codes, scales = foothill.mx_quantize(x, format, axis=axis)
    assert scales.dtype == ml_dtypes.float8_e8m0fnu
    back = foothill.mx_dequantize(codes, scales, axis=axis)
    np.testing.assert_array_equal(back, np.moveaxis(expected, -1, axis))


@pytest.mark.parametrize("format", ["float4_e2m1fn", "float8_e4m3fn"])
def test_mx_matmul(format):
    x, w = (
        foothill.mx_quantize(rough(5, 96), format),
        foothill.mx_quantize(rough(22, 96, seed=1), format),
    )
    exact = wide(foothill.mx_dequantize(*x)) @ wide(foothill.mx_dequantize(*w)).T
    for codes in (w[0].T, foothill.to_nz(w[0]).T):
        assert_near(foothill.quant_matmul(x[0], codes, x[1], w[1].swapaxes(0, 1)), exact)
    with foothill.without_chip_rules():
        assert_near(foothill.quant_matmul(x[0], w[0].T.copy(), x[1], w[1].swapaxes(0, 1)), exact)


def test_a_call_that_no_chip_takes_gets_each_chips_reason():
    x, x_scale = foothill.mx_quantize(rough(8, 96), "float8_e4m3fn")
    with pytest.raises(FoothillError, match=r"on 950 it must be transposed.*on A2, A3 it.*no chip"):
        foothill.quant_matmul(x, x.T.copy(), x_scale, x_scale.swapaxes(0, 1))
    assert foothill.quant_matmul(x, x.T.copy(), x_scale, x_scale.swapaxes(0, 1).copy()).any()


@given(m=sizes, words=st.integers(1, 12), groups=st.integers(2, 5), form=st.integers(0, 5))
def test_int4_matmul_in_each_form(m, words, groups, form):
    n, k, rng = 8 * words, 32 * groups, np.random.default_rng(0)
    x, w = rough(m, k), rng.integers(-8, 8, (k, n), np.int32)
    scale, offset = rough(groups, n, seed=1), rough(groups, n, seed=2)
    weight, format = [
        (foothill.pack_int4(w), "int4"),
        (foothill.pack_int4(w.T).T, "int4"),
        (foothill.to_nz(foothill.pack_int4(w)), "int4"),
        (foothill.to_nz(foothill.pack_int4(w.T)).T, "int4"),
        (foothill.convert_weight_to_int4pack(w), None),
        (foothill.convert_weight_to_int4pack(w, 16), None),
    ][form]
    y = foothill.weight_quant_matmul(x, weight, scale, offset, format=format, group_size=32)
    assert_near(y, wide(x) @ ((w + wide(offset).repeat(32, 0)) * wide(scale).repeat(32, 0)))


def test_int8_chain():
    x, w = rough(7, 50), np.random.default_rng(0).integers(-128, 128, (50, 36), np.int8)
    column_scale = emulation.scales(36).numpy()
    codes, row_scale = foothill.dynamic_quantize(x)
    assert np.abs(codes - wide(x) / row_scale[:, None]).max() <= 0.501
    sums = foothill.quant_matmul(codes, foothill.to_nz(w))
    np.testing.assert_array_equal(sums, codes.astype(np.int32) @ w, strict=True)
    values = wide(sums) * column_scale * row_scale[:, None]
    assert_near(foothill.quant_matmul(codes, w, row_scale, column_scale), values)

    words = foothill.quant_param(np.float32([2**-9]), np.float32([3]))
    narrow = foothill.quant_matmul(codes, w, None, words, dtype=np.int8)
    np.testing.assert_array_equal(narrow, np.rint(sums / 512 + 3).clip(-128, 127))

    gate, linear = np.split(values, 2, -1)
    hidden = gate / (1 + np.exp(-gate)) * linear
    y, scale = foothill.dequant_swiglu_quant(sums, column_scale, row_scale, group_sizes=[5])
    np.testing.assert_allclose(scale[:5], np.abs(hidden[:5]).max(-1) / 127, rtol=1e-5)
    assert np.abs(y[:5] - hidden[:5] / scale[:5, None]).max() <= 0.501
    assert not y[5:].any()


def test_asymmetric_rows_in_groups():
    x, smooth = rough(6, 40), rough(2, 40, seed=1)
    codes, scale, offset = foothill.dynamic_quantize_asymmetric(
        x, smooth_scale=smooth, group_ends=[2, 6]
    )
    exact = wide(x) * wide(smooth).repeat([2, 4], 0)
    assert np.abs(codes - offset[:, None] - exact / scale[:, None]).max() <= 0.501


@pytest.mark.parametrize("checked", [False, True])
def test_layout_of_an_input_does_not_matter(checked):
    foothill.set_check(checked)
    x = rough(9, 130, dtype=np.float16)
    for operator in (
        foothill.dual_level_quantize,
        foothill.dynamic_quantize,
        foothill.dequant_swiglu_quant,
    ):
        for copy in (*awkward_copies(x), x.astype(">f2")):
            for actual, expected in zip(operator(copy), operator(x), strict=True):
                assert actual.tobytes() == expected.tobytes()


def test_empty_inputs():
    codes, scale = foothill.dynamic_quantize(np.zeros((0, 8), bfloat16))
    assert (codes.shape, scale.shape) == ((0, 8), (0,))
    assert foothill.quant_matmul(codes, np.ones((8, 3), np.int8)).shape == (0, 3)
    assert foothill.encode([], "hifloat8").shape == (0,)
    with pytest.raises(FoothillError, match="x is empty"):
        foothill.dual_level_quantize(np.zeros((0, 8), bfloat16))


def test_a_refusal_carries_its_status():
    with pytest.raises(FoothillError, match=r"x has dtype FLOAT; .*FLOAT16 or BFLOAT16") as caught:
        foothill.dynamic_quantize(np.zeros((2, 8), np.float32))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.status, error.message) == (161002, str(caught.value))
    for wrong in (np.array([["a"]]), np.float16(1), np.zeros((2, 2), ml_dtypes.int4), object()):
        with pytest.raises(FoothillError):
            foothill.dynamic_quantize(wrong)
    with pytest.raises(TypeError, match=r"1\.5 is not an integer"):
        foothill.mx_quantize(rough(2, 8), scale_algorithm=1.5)
    with pytest.raises(FoothillError, match="need a clamped variant"):
        foothill.dequant_swiglu_quant(rough(2, 8), limit=3)


def test_a_contiguous_input_is_not_copied():
    x = np.ones((1024, 1024), np.float32)
    tracemalloc.start()
    foothill.convert_weight_to_int4pack(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.nbytes // 8 <= peak < x.nbytes // 4


def test_python_runs_during_a_call():
    """Only a thread that runs in the middle of the call can see half of its result."""
    from foothill import _core
    from foothill.arrays._backend import view_of

    foothill.set_num_threads(1)
    x, out = np.broadcast_to(np.float32(1), 1 << 24), np.zeros(1 << 24, np.uint8)
    arguments = view_of("x", x), 2, None, False, view_of("out", out)
    seen = set()
    for _ in range(20):
        out[:] = 0
        thread = threading.Thread(target=_core.run, args=("foothillEncode", arguments))
        thread.start()
        while thread.is_alive():
            seen.add(tuple(out[:: len(out) - 1]))
        if (1, 0) in seen:
            break
    assert (1, 0) in seen


@pytest.mark.parametrize("checked", [False, True])
def test_threads_share_an_input(checked):
    foothill.set_check(checked)
    x = foothill.dual_level_quantize(rough(40, 640))
    expected = foothill.dual_level_matmul(x, x).tobytes()
    with ThreadPoolExecutor(8) as pool:
        results = set(pool.map(lambda _: foothill.dual_level_matmul(x, x).tobytes(), range(64)))
    assert results == {expected}


def test_settings(capfd):
    foothill.set_soc("a2")
    assert foothill.get_soc() == "Ascend910B1"
    with pytest.raises(FoothillError, match=r"A2 .* does not have this operator"):
        foothill.dual_level_quantize(rough(2, 64))
    with pytest.raises(FoothillError, match="it must be a2, a3, 950"):
        foothill.set_soc("a7")
    foothill.set_isa("portable")
    foothill.set_num_threads(3)
    foothill.set_log(True)
    foothill.set_check(True)
    assert (foothill.get_isa(), foothill.get_num_threads()) == ("portable", 3)
    assert foothill.get_log() and foothill.get_check()
    foothill.convert_weight_to_int4pack(np.full((2, 8), 9, np.int32))
    log = capfd.readouterr().err
    assert "kernel=portable/pack" in log and "warning" in log
