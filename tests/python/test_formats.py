import en_dtypes
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import foothill
from foothill import FoothillError

OUTSIDE = [
    ("float8_e4m3fn", ml_dtypes.float8_e4m3fn),
    ("float8_e5m2", ml_dtypes.float8_e5m2),
    ("float4_e2m1fn", ml_dtypes.float4_e2m1fn),
    ("float4_e2m1fn", en_dtypes.float4_e2m1),
    ("float4_e1m2fn", en_dtypes.float4_e1m2),
    ("hifloat8", en_dtypes.hifloat8),
    ("float8_e8m0fnu", en_dtypes.float8_e8m0),
]
EVERY_FORMAT = dict([*OUTSIDE, ("int4", ml_dtypes.int4), ("int8", np.int8)])
MODES = ["rint", "round", "floor", "ceil", "trunc"]


def all_codes(format):
    return np.arange(16 if format.startswith(("float4", "int4")) else 256, dtype=np.uint8)


def grid_of(format):
    values = all_codes(format).view(EVERY_FORMAT[format]).astype(np.float32)
    return np.unique(values[np.isfinite(values)]).astype(np.float64)


def boundaries(format, dtype):
    grid = grid_of(format)
    points = np.concatenate([grid, (grid[1:] + grid[:-1]) / 2]).astype(dtype)
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


@pytest.mark.parametrize("format", EVERY_FORMAT)
def test_every_code_decodes_as_outside(format):
    codes = all_codes(format)
    typed = codes.view(EVERY_FORMAT[format])
    np.testing.assert_array_equal(foothill.decode(codes, format), typed.astype(np.float32))
    np.testing.assert_array_equal(foothill.decode(typed, typed.dtype), typed.astype(np.float32))


@pytest.mark.parametrize(("format", "outside"), OUTSIDE)
@given(drawn=arrays.arrays(np.float32, 50, elements=st.floats(width=32, allow_nan=False)))
def test_default_encoding_is_the_outside_cast(format, outside, drawn):
    beyond = np.float32([464, 465, 61439, 61440, 40959, 40960, np.inf])
    x = np.concatenate([boundaries(format, np.float32), drawn, beyond, -beyond])
    if format == "float8_e8m0fnu":
        # Below 2^-127 en_dtypes gives NaN, and ml_dtypes the smallest value, as we do.
        tiny = (x > 0) & (x < 2.0**-127)
        assert not foothill.encode(x[tiny], format).any()
        x = x[~tiny]
    with np.errstate(all="ignore"):
        expected = x.astype(outside)
    codes = foothill.encode(x, format)
    numbers = ~np.isnan(expected.astype(np.float32))
    np.testing.assert_array_equal(codes[numbers], expected.view(np.uint8)[numbers])
    assert np.isnan(foothill.decode(codes[~numbers], format)).all()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("format", EVERY_FORMAT)
def test_each_mode_at_every_boundary(format, mode):
    grid, x = grid_of(format), boundaries(format, np.float64)
    codes = foothill.encode(x, format, mode, saturate=True)
    for value, code, result in zip(x, codes, foothill.decode(codes, format), strict=True):
        clipped = np.clip(value, grid[0], grid[-1])
        low, high = grid[grid <= clipped].max(), grid[grid >= clipped].min()
        inward, outward = sorted([low, high], key=abs)
        if mode in ("floor", "ceil", "trunc"):
            assert result == {"floor": low, "ceil": high, "trunc": inward}[mode], value
        elif clipped != (low + high) / 2 or low == high:
            assert result == (low if clipped < (low + high) / 2 else high), value
        elif mode == "round":
            assert result == outward, value
        else:
            assert result in (low, high) and code % 2 == 0, value


def test_overflow_follows_the_direction_of_rounding():
    def through(x, mode, **options):
        return foothill.decode(foothill.encode(x, "float8_e5m2", mode, **options), "float8_e5m2")

    x = [1e6, -1e6, np.inf]
    assert through(x, "floor").tolist() == [57344, -np.inf, np.inf]
    assert through(x, "ceil").tolist() == [np.inf, -57344, np.inf]
    assert through(x, "rint", saturate=True).tolist() == [57344, -57344, 57344]


def test_nan_has_each_format_s_code():
    codes = {format: int(foothill.encode(np.nan, format)) for format in EVERY_FORMAT}
    named = {"float8_e4m3fn": 0x7F, "float8_e5m2": 0x7E, "hifloat8": 0x80, "float8_e8m0fnu": 0xFF}
    assert codes == dict.fromkeys(EVERY_FORMAT, 0) | named


@given(st.data())
def test_int4_packs_low_nibble_first(data):
    shape = (
        *data.draw(arrays.array_shapes(min_dims=0, min_side=0)),
        2 * data.draw(st.integers(0, 40)),
    )
    dtype = data.draw(st.sampled_from(["i1", "i4", "i8", ">i2", "f4"]))
    values = data.draw(arrays.arrays(np.int8, shape, elements=st.integers(-8, 7)))
    packed = foothill.pack_int4(values.astype(dtype))
    raw = values.view(np.uint8)
    np.testing.assert_array_equal(packed, raw[..., ::2] & 15 | raw[..., 1::2] << 4, strict=True)
    np.testing.assert_array_equal(foothill.unpack_int4(packed), values, strict=True)


@pytest.mark.parametrize("format", ["float4_e2m1fn", "float4_e1m2fn"])
def test_fp4_packs_every_pair(format):
    pairs = np.arange(256, dtype=np.uint8).reshape(8, 32)
    typed = np.stack([pairs & 15, pairs >> 4], -1).reshape(8, 64).view(EVERY_FORMAT[format])
    np.testing.assert_array_equal(foothill.pack_fp4(typed, format), pairs)
    np.testing.assert_array_equal(foothill.unpack_fp4(pairs, format), typed.astype(np.float32))


@given(
    shape=arrays.array_shapes(min_dims=2, max_dims=3, max_side=40),
    dtype=st.sampled_from([np.int8, np.float16, ml_dtypes.bfloat16, np.float32, np.uint16]),
    width=st.sampled_from([None, 8, 16]),
)
def test_nz_follows_the_index_formula(shape, dtype, width):
    a = np.random.default_rng(0).integers(1, 100, shape).astype(dtype)
    nz = foothill.to_nz(a, width)
    width = width or 32 // a.itemsize
    *batch, rows, columns = shape
    padded_rows = -(-rows // 16) * 16
    r, c = np.indices((rows, columns))
    expected = np.zeros((*batch, -(-columns // width) * width * padded_rows), dtype)
    expected[..., (c // width * padded_rows + r) * width + c % width] = a
    np.testing.assert_array_equal(nz.tiles.reshape(expected.shape), expected, strict=True)
    np.testing.assert_array_equal(foothill.from_nz(nz.tiles, shape), a, strict=True)
    np.testing.assert_array_equal(np.asarray(nz.T), a.swapaxes(-1, -2), strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: foothill.encode([1], "fp5"), "format is 'fp5'; it must be one of .*hifloat8"),
        (lambda: foothill.encode([1], "float16"), "valueType is 1; it must be 29"),
        (lambda: foothill.encode([1], "int4", "up"), '"up"; it must be "rint"'),
        (lambda: foothill.encode([1j], "int4"), "x has dtype complex128"),
        (lambda: foothill.decode([16], "int4"), "must be 0 to 15"),
        (lambda: foothill.decode([0.5], "hifloat8"), "must hold integers"),
        (lambda: foothill.pack_int4([[1, 2], [3, 8]]), r"values\[1, 1\] is 8; .* -8 to 7"),
        (lambda: foothill.pack_int4([1, 257]), "is 257"),
        (lambda: foothill.pack_int4([1, 2, 3]), "share a byte"),
        (lambda: foothill.pack_fp4([1.0, 5.0]), "is 5.0; it must be a value of float4_e2m1fn"),
        (lambda: foothill.unpack_int4(np.zeros(2)), "has dtype float64"),
        (lambda: foothill.to_nz(np.zeros(4, np.int8)), "rank"),
        (lambda: foothill.to_nz(np.zeros((4, 4), np.int8), 5), "5 wide"),
        (lambda: foothill.from_nz(np.zeros((1, 1, 16, 32), np.int8)), "shape is None"),
        (lambda: foothill.from_nz(np.zeros((1, 1, 16, 32), np.int8), (17, 4)), r"needs \(1, 2, 16"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(FoothillError, match=message):
        call()
