import ml_dtypes
import numpy as np
import pytest

from foothill import FoothillError, compare, encode, pack_int4


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_counts_steps_between_floats(dtype):
    a = np.random.default_rng(0).normal(size=(5, 7)).astype(dtype)
    b = a.copy()
    bits = b.view(f"u{b.itemsize}")
    bits[1, 2] += 1
    bits[3, 4] -= 3
    a[0, 0], b[0, 0] = 0.0, -0.0
    a[0, 1] = b[0, 1] = np.nan
    a[2, 2] = ml_dtypes.finfo(dtype).smallest_subnormal
    b[2, 2] = -a[2, 2]
    result = compare(a, b)
    assert (result.size, result.differing, result.max_steps) == (35, 3, 3)
    assert result.indices.tolist() == [[3, 4], [2, 2], [1, 2]]
    assert result.histogram == {1: 1, 2: 1, 3: 1}
    assert not result and compare(a, a)
    assert str(result).startswith("3 of 35 elements differ: 1 by 1 step, 1 by 2 steps")
    assert "within [1:4, 2:5]" in str(result)


def test_hifloat8_steps_follow_values_and_not_codes():
    a, b = encode([0.9375, 15, 2, 1], "hifloat8"), encode([1, 16, np.nan, 1], "hifloat8")
    result = compare(a, b, "hifloat8")
    assert result.steps.tolist() == [np.inf, 1, 1]
    assert "2.0 and nan, a NaN" in str(result)


def test_packed_values_are_located_one_by_one():
    a = np.array([[7, -8, 0, 1, 2, 3, 4, 5]])
    b = np.array([[7, 7, 0, 1, 2, 3, 4, 4]])
    result = compare(pack_int4(a), pack_int4(b).view(np.int32), "int4")
    assert (result.indices.tolist(), result.steps.tolist()) == ([[0, 1], [0, 7]], [15, 1])
    assert compare(encode(a, "int4"), encode(b, "int4"), "int4", packed=False).size == 8


def test_raw_dumps_and_extreme_integers():
    a = np.array([1.0, 2.0], ml_dtypes.bfloat16)
    assert compare(a, a.view(np.uint16) + np.uint16([0, 2]), "bfloat16").histogram == {2: 1}
    assert compare(np.int8([-128]), np.int8([127])).max_steps == 255
    assert compare(np.int64([2**62]), np.int64([2**62 + 1])).max_steps == 1
    assert compare(np.float32(1), np.float32(1)).equal
    assert compare(np.zeros((0, 3)), np.zeros((0, 3))).size == 0


def test_refuses_arrays_that_do_not_match():
    with pytest.raises(FoothillError, match=r"a has shape \(2,\) and b \(3,\)"):
        compare(np.zeros(2), np.zeros(3))
    with pytest.raises(FoothillError, match="a has dtype float64 and b float32"):
        compare(np.zeros(2), np.zeros(2, np.float32))
