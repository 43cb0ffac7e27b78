import inspect

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import foothill
from emulation import (
    E2M1,
    assert_near,
    dual_level_values,
    fake_dual_level,
    int4_values,
    integers,
    mx_values,
    nibbles,
    rough,
    scales,
    spread,
)
from foothill import FoothillError, torch_npu

sizes = st.integers(1, 40)
halves = st.sampled_from([torch.float16, torch.bfloat16])


def assert_rounds(codes, exact):
    assert (codes.double() - exact.clamp(-128, 127)).abs().max() <= 0.502


def test_the_vendor_s_constants_and_defaults():
    names = (
        "int4 hifloat8 float8_e5m2 float8_e4m3fn float8_e8m0fnu float4_e2m1fn_x2 float4_e1m2fn_x2"
    )
    numbers = [getattr(torch_npu, name) for name in names.split()]
    assert numbers == [285, 290, 291, 292, 293, 296, 297]
    assert {type(number) for number in numbers} == {int}
    parameters = inspect.signature(torch_npu.npu_dequant_swiglu_quant).parameters.values()
    defaults = [each.default for each in parameters if each.kind == each.KEYWORD_ONLY]
    assert defaults == [*[None] * 6, False, 0, None, None, None, 0, 7.0, 1.702, 1.0]


@given(rows=sizes, h=sizes, mode=st.integers(0, 2), left=st.booleans(), dynamic=st.booleans())
def test_swiglu_quant(rows, h, mode, left, dynamic):
    x, counts = (
        integers(-90000, 90000, rows, 2 * h, dtype=torch.int32),
        [rows // 3, 0, rows - rows // 3],
    )
    weight_scale, row_scale, quant_scale = (
        scales(3, 2 * h),
        scales(rows, 1, seed=1),
        9 * scales(3, h, seed=2),
    )
    y, scale = torch_npu.npu_dequant_swiglu_quant(
        x,
        weight_scale=weight_scale,
        activation_scale=row_scale,
        quant_scale=quant_scale,
        group_index=torch.tensor(counts),
        activate_left=left,
        quant_mode=int(dynamic),
        swiglu_mode=mode,
        clamp_limit=3.0,
        glu_alpha=1.3,
        glu_bias=0.5,
    )
    group = torch.arange(3).repeat_interleave(torch.tensor(counts))
    values = x.double() * weight_scale[group] * row_scale
    a, b = (
        (values[:, ::2], values[:, 1::2])
        if mode == 1
        else values.chunk(2, -1)[:: 1 if left else -1]
    )
    v = a * a.sigmoid() * b
    if mode != 0:
        v = a.clamp(max=3) * (1.3 * a.clamp(max=3)).sigmoid() * (b.clamp(-3, 3) + 0.5)
    assert (y.dtype, scale.shape) == (torch.int8, (rows,))
    if dynamic:
        v = v * quant_scale[group]
        assert_near(scale, v.abs().amax(-1) / 127, 1e-4)
        assert_rounds(y, v / scale[:, None])
    else:
        assert_rounds(y, v / quant_scale[group])


@pytest.mark.parametrize(
    ("dst_type", "round_mode", "dtype", "width"),
    [
        (1, None, torch.int8, 8),
        (torch.float8_e5m2, 0, torch.float8_e5m2, 8),
        (24, 0, torch.float8_e4m3fn, 8),
        (torch_npu.float8_e4m3fn, 0, torch.float8_e4m3fn, 8),
        (torch_npu.hifloat8, 1, torch.uint8, 8),
        (torch_npu.float4_e2m1fn_x2, 2, torch.uint8, 4),
        (torch_npu.float4_e1m2fn_x2, 4, torch.uint8, 4),
    ],
)
def test_swiglu_quant_result_types(dst_type, round_mode, dtype, width):
    x = rough(2, 3, 16, dtype=torch.float16)
    y, scale = torch_npu.npu_dequant_swiglu_quant(
        x, quant_mode=1, dst_type=dst_type, round_mode=round_mode
    )
    assert (y.dtype, y.shape, scale.shape) == (dtype, (2, 3, width), (2, 3))


@pytest.mark.parametrize(
    ("round_mode", "expected"),
    [
        (0, [2, -2, 1, -1, 1.5, -1.5]),
        (1, [3, -3, 1, -1, 1.5, -1.5]),
        (2, [2, -3, 1, -1.5, 1, -1.5]),
        (3, [3, -2, 1.5, -1, 1.5, -1]),
        (4, [2, -2, 1, -1, 1, -1]),
    ],
    ids=["rint", "round", "floor", "ceil", "trunc"],
)
def test_swiglu_quant_round_modes(round_mode, expected):
    # The swish of 64 is 64 in float32, so the quotients are these values.
    values = torch.tensor([[2.5, -2.5, 1.125, -1.125, 1.375, -1.375]])
    y, _ = torch_npu.npu_dequant_swiglu_quant(
        torch.cat([values, torch.full_like(values, 64)], 1).half(),
        quant_scale=torch.tensor([64.0]),
        dst_type=torch_npu.float4_e2m1fn_x2,
        round_mode=round_mode,
    )
    assert E2M1[nibbles(y)].tolist() == [expected]


@pytest.mark.parametrize("dim", [-1, 0])
def test_swiglu(dim):
    x = rough(6, 10, dtype=torch.bfloat16).requires_grad_()
    a, b = x.detach().double().chunk(2, dim)
    y = torch_npu.npu_swiglu(x, dim=dim)
    assert_near(y.detach(), a * a.sigmoid() * b)
    y.sum().backward()
    assert_near(x.grad.chunk(2, dim)[1], a * a.sigmoid())


def test_dynamic_quant():
    x, smooth = rough(2, 5, 24, dtype=torch.bfloat16), rough(24, dtype=torch.bfloat16, seed=1)
    v = x.double() * smooth
    y, scale = torch_npu.npu_dynamic_quant(x, smooth_scales=smooth)
    assert_near(scale, v.abs().amax(-1) / 127)
    assert_rounds(y, v / scale[..., None])
    words, scale = torch_npu.npu_dynamic_quant(x, dst_type=torch.quint4x2)
    assert (words.dtype, words.shape) == (torch.int32, (2, 5, 3))
    assert_rounds(int4_values(words), x.double() / scale[..., None])
    y, scale, offset = torch_npu.npu_dynamic_quant_asymmetric(x)
    assert_near(scale, (x.double().amax(-1) - x.double().amin(-1)) / 255)
    assert_rounds(y, x.double() / scale[..., None] + offset[..., None])


@given(m=sizes, n=sizes, pairs=st.integers(1, 600), dtype=halves)
def test_dual_level(m, n, pairs, dtype):
    x, w, bias = (
        rough(m, 2 * pairs, dtype=dtype),
        rough(n, 2 * pairs, dtype=dtype, seed=1),
        rough(n),
    )
    smooth = (1 + 50 * scales(2 * pairs)).to(dtype)
    q, l0, l1 = torch_npu.npu_dynamic_dual_level_mx_quant(x, smooth_scale=smooth)
    assert (q.dtype, l0.dtype, l1.dtype) == (torch.uint8, torch.float32, torch.uint8)
    assert torch.equal(dual_level_values(q, l0, l1), fake_dual_level(x * smooth))
    codes, w0, w1 = torch_npu.npu_dynamic_dual_level_mx_quant(w)
    codes = torch_npu.npu_format_cast(codes.view(torch.int8), 29, customize_dtype=torch.int8)
    y = torch_npu.npu_dual_level_quant_matmul(
        q, codes, l0, w0.T.contiguous(), l1, w1, bias=bias, output_dtype=dtype
    )
    assert y.dtype == dtype
    assert_near(y, fake_dual_level(x * smooth) @ fake_dual_level(w).T + bias)


@given(
    m=sizes,
    words=st.integers(1, 12),
    groups=st.integers(2, 5),
    tiled=st.booleans(),
    transposed=st.booleans(),
    soc=st.sampled_from([None, "950"]),
)
def test_int4_matmul(m, words, groups, tiled, transposed, soc):
    foothill.set_soc(soc)
    n, k = 8 * words, 32 * groups
    x, w = rough(m, k, dtype=torch.bfloat16), integers(-8, 7, k, n, dtype=torch.int32)
    scale, offset = scales(groups, n, dtype=x.dtype), rough(groups, n, dtype=x.dtype)
    stored = w.T.contiguous() if transposed else w
    packed = torch_npu.npu_convert_weight_to_int4pack(
        torch_npu.npu_format_cast(stored, 29 if tiled else 2)
    )
    assert torch.equal(int4_values(packed), stored)
    assert torch_npu.get_npu_format(packed) == (29 if tiled else 2)
    y = torch_npu.npu_weight_quant_batchmatmul(
        x, packed.T if transposed else packed, scale, offset, antiquant_group_size=32
    )
    assert_near(y, x.double() @ ((w + spread(offset.T, 32, k).T) * spread(scale.T, 32, k).T))


def test_fp4_and_hifloat8_weights():
    x, codes = rough(3, 64, dtype=torch.float16), integers(0, 15, 64, 48).long()
    exponents = integers(120, 128, 2, 48, dtype=torch.uint8)
    exact = x.double() @ (E2M1[codes] * spread(2.0 ** (exponents.T - 127.0), 32, 64).T)
    floats = torch_npu.npu_format_cast(E2M1[codes].float(), 29, torch.bfloat16)
    pairs = torch_npu.npu_dtype_cast(floats, torch_npu.float4_e2m1fn_x2)
    assert torch.equal(nibbles(pairs), codes)
    tiled = torch_npu.npu_format_cast(pairs, 29, torch.float8_e4m3fn, input_dtype=296)
    assert torch_npu.get_npu_format(tiled) == torch_npu.Format.FRACTAL_NZ_C0_16
    for weight, dtype in [
        (torch_npu.npu_convert_weight_to_int4pack(floats), None),
        (pairs, 296),
        (tiled, 296),
        (pairs.view(torch.float4_e2m1fn_x2), None),
    ]:
        y = torch_npu.npu_weight_quant_batchmatmul(
            x, weight, exponents, antiquant_group_size=32, weight_dtype=dtype
        )
        assert_near(y, exact)
    hifloat8 = torch_npu.npu_dtype_cast(floats, torch_npu.hifloat8)
    assert torch.equal(
        torch_npu.npu_dtype_cast(hifloat8, torch.float32, torch_npu.hifloat8), floats
    )
    y = torch_npu.npu_weight_quant_batchmatmul(x, hifloat8, x[0, :1], weight_dtype=290)
    assert_near(y, x.double() @ floats.double() * x[0, 0])


def test_int8_results_take_a_float_scale_and_its_offset_once():
    x, w = integers(-9, 9, 4, 40), integers(-9, 9, 40, 6, seed=1)
    scale, offset = torch.full((6,), 2.0**-3), torch.arange(6.0)
    exact = x.double() @ w.double() / 8 + offset
    words = torch_npu.npu_trans_quant_param(scale, offset)
    assert_rounds(torch_npu.npu_quant_matmul(x, w, scale, offset=offset), exact)
    assert_rounds(torch_npu.npu_quant_matmul(x, w, words), exact)
    one = torch.ones(1).half()
    assert_rounds(
        torch_npu.npu_weight_quant_batchmatmul(x.half(), w, one, None, scale, offset), exact
    )
    assert (
        torch_npu.npu_trans_quant_param(torch.ones(1), -torch.ones(2)).tolist()
        == [0x7FE03F800000] * 2
    )


@given(m=sizes, n=sizes, k=sizes, tiled=st.booleans(), transposed=st.booleans(), dtype=halves)
def test_int8_matmul(m, n, k, tiled, transposed, dtype):
    x, w = integers(-128, 127, 2, m, k), integers(-128, 127, k, n, seed=1)
    weight = torch_npu.npu_format_cast(w.T.contiguous() if transposed else w, 29 if tiled else 2)
    weight = weight.T if transposed else weight
    scale, row_scale, bias = scales(n), scales(m, seed=1), rough(n)
    sums = torch_npu.npu_quant_matmul(x, weight, scale, output_dtype=torch.int32)
    assert torch.equal(sums, x.int() @ w.int())
    y = torch_npu.npu_quant_matmul(
        x, weight, scale, pertoken_scale=row_scale, bias=bias, output_dtype=dtype
    )
    assert_near(y, sums.double() * scale * row_scale[:, None] + bias)


@pytest.mark.parametrize("fp4", [True, False])
def test_mx_matmul(fp4):
    options = {} if fp4 else {"dst_type": torch.float8_e4m3fn}
    x, x_scale = torch_npu.npu_dynamic_mx_quant(rough(5, 96, dtype=torch.bfloat16), **options)
    w, w_scale = torch_npu.npu_dynamic_mx_quant(
        rough(22, 96, dtype=torch.bfloat16, seed=1), **options
    )
    assert (w_scale.dtype, w_scale.shape) == (torch.uint8, (22, 2, 2))
    y = torch_npu.npu_quant_matmul(
        x,
        w.T,
        w_scale.transpose(0, 1),
        pertoken_scale=x_scale,
        output_dtype=torch.bfloat16,
        x1_dtype=296 if fp4 else None,
        x2_dtype=296 if fp4 else None,
        scale_dtype=293,
        pertoken_scale_dtype=293,
        group_sizes=[1, 1, 32],
    )
    left, right = (E2M1[nibbles(codes)] if fp4 else codes for codes in (x, w))
    assert_near(y, mx_values(left, x_scale) @ mx_values(right, w_scale).T)


@pytest.mark.parametrize("checked", [False, True])
def test_views_of_an_input_give_the_same_result(checked):
    foothill.set_check(checked)
    x = rough(7, 66, dtype=torch.bfloat16)
    views = (
        x.T.contiguous().T,
        x.repeat_interleave(2, -1)[:, ::2],
        torch.cat([x, x])[7:],
        torch.nn.Parameter(x),
    )
    for operator in (
        torch_npu.npu_dynamic_quant,
        torch_npu.npu_dynamic_mx_quant,
        torch_npu.npu_dynamic_dual_level_mx_quant,
    ):
        for view in views:
            assert all(map(torch.equal, operator(view), operator(x)))
    pairs = torch_npu.npu_dynamic_mx_quant(x)[0]
    values = torch_npu.npu_dtype_cast(pairs.T.contiguous().T, torch.float64, 296)
    assert torch.equal(values, E2M1[nibbles(pairs)])


def test_empty_inputs():
    y, scale = torch_npu.npu_dequant_swiglu_quant(torch.zeros(0, 8).half(), quant_mode=1)
    assert (y.shape, scale.shape) == ((0, 4), (0,))
    y = torch_npu.npu_quant_matmul(y, integers(0, 1, 4, 3), scales(3), output_dtype=torch.bfloat16)
    assert y.shape == (0, 3)
    assert torch_npu.npu_dtype_cast(y, torch.int8).shape == (0, 3)


X = rough(4, 64, dtype=torch.float16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: torch_npu.npu_dynamic_quant(X.float()), "x has dtype FLOAT"),
        (lambda: torch_npu.npu_dynamic_quant(X[0, 0]), "rank"),
        (lambda: torch_npu.npu_dynamic_quant(X.to("meta").float()), "x has dtype FLOAT"),
        (lambda: torch_npu.npu_dynamic_quant(X, smooth_scales=X[0].to("meta")), "is on meta"),
        (lambda: torch_npu.npu_dynamic_quant(X.to(torch.float8_e5m2fnuz)), "no operator takes"),
        (lambda: torch_npu.npu_dynamic_quant(X, dst_type=999), "dst_type is 999"),
        (lambda: torch_npu.npu_dynamic_quant(X, quant_mode="pertensor"), "Foothill lacks"),
        (lambda: torch_npu.npu_dequant_swiglu_quant(X, quant_mode=2), "quant_mode is 2"),
        (lambda: torch_npu.npu_dequant_swiglu_quant(X, clamp_limit=0.0), "clamp_limit is 0"),
        (lambda: torch_npu.npu_dynamic_mx_quant(X, axis=2), "axis is 2"),
        (lambda: torch_npu.npu_dynamic_mx_quant(X, block_size=0), "blockSize is 0"),
        (lambda: torch_npu.npu_swiglu(X[:, :3]), "even size"),
        (lambda: torch_npu.npu_format_cast(X, 5), "acl_format is 5"),
        (lambda: torch_npu.npu_convert_weight_to_int4pack(X.int()[:, :12]), "multiple of 8"),
        (
            lambda: torch_npu.npu_quant_matmul(
                X.char(), X.char().T, X[0, :4], output_dtype=torch.bfloat16
            ),
            "x2Scale has dtype FLOAT16",
        ),
        (lambda: torch_npu.npu_dual_level_quant_matmul(*[X] * 6), "npu_format_cast"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(FoothillError, match=message) as caught:
        call()
    assert caught.value.status == (561003 if "not implemented" in str(caught.value) else 161002)


def test_chip_profiles_apply():
    x, w = rough(2, 512, dtype=torch.float16), integers(-8, 7, 512, 64, dtype=torch.int32)
    foothill.set_soc("a2")
    packed = torch_npu.npu_convert_weight_to_int4pack(torch_npu.npu_format_cast(w, 29))
    ones = torch.ones(4, 64).half()
    assert_near(
        torch_npu.npu_weight_quant_batchmatmul(x, packed, ones, antiquant_group_size=128),
        x.double() @ w.double(),
    )
    with pytest.raises(RuntimeError, match=r"is 256; on A2 .* 64 or 128"):
        torch_npu.npu_weight_quant_batchmatmul(x, packed, ones[:2], antiquant_group_size=256)


def test_a_missing_operator_says_so():
    assert not hasattr(torch_npu, "npu_no_such")
    with pytest.raises(NotImplementedError, match=r"does not implement torch_npu\.npu_no_such"):
        torch_npu.npu_no_such(X, X[0])


def test_calls_use_torch_s_thread_count_unless_told_otherwise():
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        torch_npu.npu_dynamic_quant(X)
        assert foothill.get_num_threads() == 3
        foothill.set_num_threads(1)
        torch_npu.npu_dynamic_quant(X)
        assert foothill.get_num_threads() == 1
    finally:
        torch.set_num_threads(before)


def test_arguments_of_the_wrong_python_type_are_named():
    with pytest.raises(RuntimeError, match="smooth_scales"):
        torch_npu.npu_dynamic_quant(X, smooth_scales=1.0)
    with pytest.raises(RuntimeError, match="input"):
        torch_npu.npu_dynamic_quant(X.numpy())
    with pytest.raises(RuntimeError, match="block_size"):
        torch_npu.npu_dynamic_mx_quant(X, block_size="32")
