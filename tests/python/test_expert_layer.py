"""A whole expert layer in the order of vllm-ascend's calls, against float64."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch._subclasses import FakeTensorMode

import emulation
import foothill
from emulation import error_of, integers, rough
from foothill import FoothillError, torch_npu
from foothill.torch_npu import Format, get_npu_format

TOKENS, EXPERTS, CHOSEN, HIDDEN, INSIDE = 9, 8, 3, 128, 64
FP4, FP8, E8M0 = torch_npu.float4_e2m1fn_x2, torch.float8_e4m3fn, torch_npu.float8_e8m0fnu
GROUPS = {"split_item": 2, "group_type": 0, "group_list_type": 1}
BF16 = torch.bfloat16


def gaussian(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class W8A8:
    quant_mode, tolerance = 1, 0.03

    def __init__(self, weight):
        """`weight` is [E, N, K], and `exact` what the codes mean."""
        self.scale = (weight.abs().amax(2) / 127).bfloat16()
        codes = (weight / self.scale[..., None]).round().clamp(-127, 127)
        self.exact = codes.double() * self.scale[..., None]
        self.codes = torch_npu.npu_format_cast(codes.char().mT.contiguous(), 29)

    def multiply(self, own, x, x_scale, counts):
        tables = {"scale": [self.scale[own]], "per_token_scale": [x_scale], "output_dtype": BF16}
        return torch_npu.npu_grouped_matmul(
            [x], [self.codes[own]], group_list=counts, **tables, **GROUPS
        )[0]

    def unfused(self, own, x, x_scale, counts):
        return torch_npu.npu_dynamic_quant(
            torch_npu.npu_swiglu(self.multiply(own, x, x_scale, counts))
        )

    def fused(self, own, x, x_scale, counts):
        operands = x, self.codes[own], counts.cumsum(0), self.scale[own].float(), x_scale
        return torch_npu.npu_grouped_matmul_swiglu_quant(*operands)[:2]

    def raw(self, own, x, x_scale, counts):
        (sums,) = torch_npu.npu_grouped_matmul(
            [x], [self.codes[own]], group_list=counts, output_dtype=torch.int32, **GROUPS
        )
        tables = {"weight_scale": self.scale[own].float(), "activation_scale": x_scale}
        return torch_npu.npu_dequant_swiglu_quant(
            sums, group_index=counts, activate_left=True, quant_mode=1, **tables
        )


class W4A8(W8A8):
    def __init__(self, weight):
        scale = (weight.abs().amax(2) / 7).bfloat16().float()
        codes = (weight / scale[..., None]).round()
        self.exact = codes.double() * scale[..., None]
        pairs = torch_npu.npu_convert_weight_to_int4pack(codes.int().mT.contiguous()).view(
            torch.int8
        )
        self.codes = torch_npu.npu_format_cast(pairs, 29).view(torch.int32)
        self.scale, self.bias = scale.view(torch.int32).long(), 8 * self.exact.sum(2).float()

    def multiply(self, own, x, x_scale, counts):
        tables = {
            "scale": [self.scale[own, None]],
            "bias": [self.bias[own]],
            "per_token_scale": [x_scale],
        }
        return torch_npu.npu_grouped_matmul(
            [x], [self.codes[own]], group_list=counts, output_dtype=BF16, **tables, **GROUPS
        )[0]

    def fused(self, own, x, x_scale, counts):
        operands = x, [self.codes[own]], [self.scale[own]], x_scale, counts
        return torch_npu.npu_grouped_matmul_swiglu_quant_v2(
            *operands, weight_assist_matrix=[self.bias[own]], group_list_type=1
        )


class W4A16:
    quant_mode, tolerance = -1, 0.01

    def __init__(self, weight):
        groups = weight.unflatten(2, (-1, 32))
        scale = (groups.abs().amax(3) / 7).bfloat16()
        codes = (groups / scale[..., None]).round()
        self.exact, self.scale = (
            (codes.double() * scale[..., None]).flatten(2),
            scale.mT.contiguous(),
        )
        words = torch_npu.npu_convert_weight_to_int4pack(codes.flatten(2).int().mT.flatten(0, 1))
        self.codes = words.unflatten(0, (EXPERTS, -1))

    def multiply(self, own, x, x_scale, counts):
        tables = {"antiquant_scale": [self.scale[own]], "antiquant_offset": [0 * self.scale[own]]}
        return torch_npu.npu_grouped_matmul(
            [x], [self.codes[own]], group_list=counts, **tables, **GROUPS
        )[0]

    def unfused(self, own, x, x_scale, counts):
        return torch_npu.npu_swiglu(self.multiply(own, x, x_scale, counts)), None


class MxFp8:
    quant_mode, tolerance, type, carried = 3, 0.08, FP8, {}

    def __init__(self, weight):
        codes, scale = torch_npu.npu_dynamic_mx_quant(weight.bfloat16(), dst_type=self.type)
        values = emulation.E2M1[emulation.nibbles(codes)] if self.carried else codes
        self.exact = values.double() * (2.0 ** (scale.flatten(2).double() - 127)).repeat_interleave(
            32, 2
        )
        self.codes, self.scale = codes.mT, scale.transpose(1, 2)

    def multiply(self, own, x, x_scale, counts):
        tables = {
            "scale": [self.scale[own]],
            "per_token_scale": [x_scale.unflatten(1, (-1, 2)) if x_scale.dim() == 2 else x_scale],
        }
        types = {"scale_dtype": E8M0, "per_token_scale_dtype": E8M0, "output_dtype": BF16}
        return torch_npu.npu_grouped_matmul(
            [x], [self.codes[own]], group_list=counts, **tables, **types, **self.carried, **GROUPS
        )[0]

    def unfused(self, own, x, x_scale, counts):
        return torch_npu.npu_dynamic_mx_quant(
            torch_npu.npu_swiglu(self.multiply(own, x, x_scale, counts)), dst_type=self.type
        )

    def fused(self, own, x, x_scale, counts):
        operands = x, [self.codes[own]], [self.scale[own]], x_scale.view(len(x), -1, 2), counts
        modes = {"dequant_mode": 2, "quant_mode": 2, "quant_dtype": self.type, "group_list_type": 1}
        types = {"weight_scale_dtype": E8M0, "x_scale_dtype": E8M0}
        return torch_npu.npu_grouped_matmul_swiglu_quant_v2(
            *operands, **modes, **types, **self.carried
        )


class MxFp4(MxFp8):
    quant_mode, tolerance, type = 9, 0.3, FP4
    carried = {"x_dtype": FP4, "weight_dtype": FP4}  # noqa: RUF012


ATLAS, EVERY = ["a2", "a3"], [None, "a2", "a3", "950"]
PATHS = [
    *((W8A8, path, soc) for path in ("fused", "unfused") for soc in EVERY),
    *((W8A8, "raw", soc) for soc in ATLAS),
    *((W4A8, "fused", soc) for soc in ATLAS),
    *((W4A8, "unfused", soc) for soc in EVERY),
    *((W4A16, "unfused", soc) for soc in EVERY),
    *((scheme, path, "950") for scheme in (MxFp8, MxFp4) for path in ("fused", "unfused")),
]


@pytest.mark.parametrize("ranks", [1, 4])
@pytest.mark.parametrize(("scheme", "path", "soc"), PATHS)
def test_a_layer_agrees_with_float64(scheme, path, soc, ranks):
    foothill.set_soc(soc)
    foothill.set_check(ranks > 1)
    gate_up = scheme(gaussian(EXPERTS, 2 * INSIDE, HIDDEN, seed=1) / 10)
    down = scheme(gaussian(EXPERTS, HIDDEN, INSIDE, seed=2) / 10)
    x, logits = gaussian(TOKENS, HIDDEN, seed=3).bfloat16(), gaussian(TOKENS, EXPERTS, seed=4)
    logits[:, [2, 3, 6]] -= 20  # So one rank of four has no token at all.

    chances, chosen = logits.double().softmax(1).topk(CHOSEN)
    gate, up = (gate_up.exact[chosen] @ x.double()[:, None, :, None]).chunk(2, 2)
    results = down.exact[chosen] @ (gate * gate.sigmoid() * up)
    exact = (results[..., 0] * chances[..., None]).sum(1)

    weights, experts, _ = torch_npu.npu_moe_gating_top_k(logits, CHOSEN, group_select_mode=1)
    total = 0
    for first in range(0, EXPERTS, EXPERTS // ranks):
        own = slice(first, first + EXPERTS // ranks)
        rows, index, counts, scales = torch_npu.npu_moe_init_routing_v2(
            x,
            experts,
            active_num=TOKENS * CHOSEN,
            expert_num=EXPERTS,
            expert_tokens_num_type=1,
            expert_tokens_num_flag=True,
            active_expert_range=[own.start, own.stop],
            quant_mode=scheme.quant_mode,
        )
        rows = down.multiply(own, *getattr(gate_up, path)(own, rows, scales, counts), counts)
        # abs() below makes the absent slots read row 1, which may be undefined.
        rows[counts.sum() :] = 0
        local = (weights * ((experts >= own.start) & (experts < own.stop))).bfloat16()
        total += torch_npu.npu_moe_token_unpermute(
            rows, index.abs() if soc in ATLAS else index, local
        ).double()
    assert error_of(total, exact) < scheme.tolerance


STACK = integers(-128, 127, 3, 40, 72)


@pytest.mark.parametrize(
    "part", [lambda w: w[1], lambda w: w[1:], lambda w: w[2].T, lambda w: w.view(torch.int32)[1]]
)
def test_whole_matrices_of_a_stack_stay_nz(part, capfd):
    stack = torch_npu.npu_format_cast(STACK, 29)
    assert get_npu_format(part(stack)) == Format.FRACTAL_NZ
    assert get_npu_format(stack[1, 1:]) == get_npu_format(stack[..., 8:]) == Format.ND

    def product(weight):
        if weight.dtype == torch.int32:
            return torch_npu.npu_weight_quant_batchmatmul(
                rough(2, 40).half(), weight, torch.ones(1).half()
            )
        x = integers(-9, 9, 2, weight.shape[-2])
        return torch_npu.npu_quant_matmul(x, weight, torch.ones(1), output_dtype=torch.int32)

    for _ in range(2):
        expected = product(part(stack).clone())
        foothill.set_log(True)
        assert torch.equal(product(part(stack)), expected)
        assert " NZ" in capfd.readouterr().err.splitlines()[-1]
        stack[1:].neg_()


def test_a_stack_in_its_tiles_shape():
    weight, x = integers(-9, 9, 2, 32, 64), integers(-9, 9, 3, 32)
    tables = torch.tensor([1, 3]), rough(2, 64).abs(), torch.ones(3)
    tiled = torch_npu.npu_format_cast(weight, 29)
    expected = torch_npu.npu_grouped_matmul_swiglu_quant(x, tiled, *tables)[0]
    by_hand = weight.view(2, 2, 16, 2, 32).permute(0, 3, 1, 2, 4).contiguous()
    for form in by_hand, tiled.view(2, 2, 2, 16, 32):
        assert torch.equal(torch_npu.npu_grouped_matmul_swiglu_quant(x, form, *tables)[0], expected)
    with pytest.raises(FoothillError, match="npu_format_cast"):
        torch_npu.npu_grouped_matmul_swiglu_quant(x, weight, *tables)


def test_an_output_for_each_group():
    x, weights = rough(5, 6), [rough(6, 4, seed=seed) for seed in range(3)]
    expected = [rows @ weight for rows, weight in zip(x.split([3, 0, 2]), weights, strict=True)]
    for results in (
        torch_npu.npu_grouped_matmul([x], weights, group_list=[3, 3, 5]),
        torch_npu.npu_grouped_matmul(list(x.split([3, 0, 2])), weights, group_type=-1),
    ):
        torch.testing.assert_close(results, expected)


@pytest.mark.parametrize(
    "call", [torch_npu.npu_grouped_matmul, torch.ops.foothill.npu_grouped_matmul]
)
def test_groups_in_a_list_may_have_weights_of_different_widths(call):
    x, weights = integers(-9, 9, 7, 16), [integers(-9, 9, 16, n) for n in (8, 32)]
    options = {"scale": [torch.ones(8), torch.ones(32)], "per_token_scale": [torch.arange(7.0)]}
    options |= {"group_list": [2, 4], "group_list_type": 1, "output_dtype": torch.float16}
    rows = (x * torch.arange(7.0)[:, None]).split([2, 4, 1])
    expected = [(part @ weight.float()).half() for part, weight in zip(rows, weights, strict=False)]
    torch.testing.assert_close(call([x], weights, **options), expected)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        results = call([mode.from_tensor(x)], weights, **options)
    assert [each.shape for each in results] == [(2, 8), (4, 32)]
    with pytest.raises(FoothillError, match="groupListOptional"):
        call([x], weights, **options | {"group_list": [2, 6]})


@pytest.mark.parametrize("soc", ["a2", "950"])
def test_what_only_foothill_lacks_is_not_called_invalid(soc):
    foothill.set_soc(soc)
    x, groups = rough(4, 32).half(), torch.tensor([4])
    with pytest.raises(NotImplementedError, match="quant_mode is 13"):
        experts = torch.zeros(4, 1, dtype=torch.int32)
        torch_npu.npu_moe_init_routing_v2(x, experts, quant_mode=13, x_dtype=torch_npu.int4)
    for context in nullcontext(), FakeTensorMode(allow_non_fake_inputs=True):
        with context, pytest.raises(NotImplementedError, match="group_type is 2"):
            torch_npu.npu_grouped_matmul([x.T], [x], group_list=groups, group_type=2, split_item=2)
    weights, scales = [integers(-9, 9, 32, 64)] * 2, [torch.ones(64)] * 2
    with pytest.raises(FoothillError, match="not implemented" if soc == "950" else "must have one"):
        torch_npu.npu_grouped_matmul_swiglu_quant_v2(
            x.char(), weights, scales, torch.ones(4), groups
        )


def test_a_fused_fp4_result_has_torch_s_own_dtype():
    x, scale = torch_npu.npu_dynamic_mx_quant(rough(2, HIDDEN, dtype=BF16))
    layer = MxFp4(gaussian(1, 2 * INSIDE, HIDDEN, seed=1))
    assert layer.fused(slice(1), x, scale, torch.tensor([2]))[0].dtype == torch.float4_e2m1fn_x2


def test_none_is_the_default_of_the_fused_sum_s_options():
    given = integers(-9, 9, 3, 32), integers(-9, 9, 2, 32, 16), torch.tensor([1, 2])
    options = {"scale": torch.ones(2, 16), "pertoken_scale": torch.ones(3), "logit": torch.ones(3)}
    options |= {"row_index": torch.tensor([2, 0, 0]), "shared_input": rough(2, 16, dtype=BF16)}
    names = "shared_input_weight", "shared_input_offset", "output_bs", "group_list_type"
    call = torch_npu.npu_grouped_matmul_finalize_routing
    assert torch.equal(call(*given, **options, **dict.fromkeys(names)), call(*given, **options))


@pytest.mark.parametrize("is_checked", [False, True])
def test_rows_past_the_groups_are_zeros_or_poison(is_checked):
    foothill.set_check(is_checked)
    x, weight = torch.ones(3, 32).half(), torch.ones(1, 32, 16).half()
    (y,) = torch_npu.npu_grouped_matmul(
        [x], [weight], group_list=torch.tensor([2]), group_type=0, split_item=2
    )
    assert (y[:2] == 32).all() and (y[2].isnan() if is_checked else y[2] == 0).all()


def test_an_argument_that_would_be_ignored_is_refused():
    rows, index = torch.ones(4, 8), torch.arange(4, dtype=torch.int32)
    with pytest.raises(FoothillError, match=r"k is 4; it must agree with scales.*\[2, 2\]"):
        torch_npu.npu_moe_finalize_routing(
            rows, None, None, None, torch.ones(2, 2), index, None, k=4
        )
    with pytest.raises(FoothillError, match=r"gamma has dtype torch\.int64"):
        torch_npu.npu_gemma_rms_norm(rows, torch.ones(8, dtype=torch.int64))


def test_routing_at_its_edges():
    foothill.set_soc("a2")
    x, experts = rough(2, 8).half(), torch.tensor([[3, 0], [2, 1]], dtype=torch.int32)
    route = partial(torch_npu.npu_moe_init_routing_v2, expert_num=4)
    assert route(x, experts, active_expert_range=[0, 2], row_idx_type=1)[1].tolist() == [1, 3, 2, 0]
    assert route(x[:0], experts[:0], quant_mode=1, scale=torch.ones(0))[0].shape == (0, 8)


@pytest.mark.parametrize("groups", [None, torch.tensor([4])])
def test_a2_takes_the_swiglu_that_torch_npu_s_manual_describes(groups):
    x, smoothing = rough(4, 8192).half(), rough(1, 4096, dtype=BF16)
    options = {"quant_scale": smoothing, "group_index": groups, "quant_mode": 1}
    foothill.set_soc("a2")
    codes, scale = torch_npu.npu_dequant_swiglu_quant(x, **options)
    linear, gate = x.double().chunk(2, 1)
    exact = gate * gate.sigmoid() * linear * smoothing
    assert (codes - exact / scale[:, None]).abs().max() < 0.501


def test_fp8_times_fp4_in_float32_words():
    x, x_scale = torch_npu.npu_dynamic_mx_quant(rough(1, 64, dtype=BF16), dst_type=FP8)
    values = emulation.E2M1[integers(0, 15, 64, 128).long()].float()
    words, scale = (
        torch_npu.npu_convert_weight_to_int4pack(values),
        torch.full((1, 128, 2), 127).byte(),
    )
    options = {"scale_dtype": E8M0, "pertoken_scale_dtype": E8M0, "output_dtype": BF16}
    y = torch_npu.npu_quant_matmul(x, words, scale, pertoken_scale=x_scale, **options)
    exact = x.double() * (2.0 ** (x_scale.flatten(1).double() - 127)).repeat_interleave(32, 1)
    assert error_of(y, exact @ values.double()) < 0.004
    with FakeTensorMode() as mode:
        fakes = map(mode.from_tensor, (x, words, scale))
        assert torch_npu.npu_quant_matmul(*fakes, output_dtype=BF16).shape == (1, 128)


def test_static_w8a8_behind_a_norm():
    x, gamma = rough(4, 64, dtype=BF16), rough(64, dtype=BF16, seed=1)
    scale, offset = torch.full((64,), 0.125, dtype=BF16), torch.full((64,), 3, dtype=BF16)
    foothill.set_soc("a2")
    normalized, _, total = torch_npu.npu_add_rms_norm(x, x, gamma)
    apart = torch_npu.npu_quantize(normalized, 1 / scale, offset, torch.qint8, -1, False)
    fused, second, _ = torch_npu.npu_add_rms_norm_quant(x, x, gamma, scale, offset)
    exact = torch.nn.functional.rms_norm(total.double(), [64], gamma.double(), 1e-6) * 8 + 3
    assert (fused - exact.clamp(-128, 127)).abs().max() < 0.501 and not second.any()
    assert (apart.int() - fused).abs().max() <= 1

    options = {"smooth_scale2": gamma, "output_mask": [False, True], "y_dtype": torch.quint4x2}
    results = torch_npu.npu_add_rms_norm_dynamic_quant(x, x, gamma, **options)
    assert [each.shape for each in results] == [(), (4, 8), (4, 64), (), (4,)]


def test_the_dense_forms():
    foothill.set_soc("a2")
    x, weight = integers(-128, 127, 3, 512), integers(-8, 7, 512, 16).int()
    scale, token_scale = rough(2, 16).abs().bfloat16().float(), rough(3, 1).abs()
    exact = weight.double() * scale.repeat_interleave(256, 0)
    y = torch_npu.npu_quant_matmul(
        x,
        torch_npu.npu_convert_weight_to_int4pack(weight),
        scale.view(torch.int32).long(),
        offset=8 * exact.sum(0).float(),
        pertoken_scale=token_scale,
        group_sizes=[0, 0, 256],
        output_dtype=BF16,
    )
    assert error_of(y, x.double() @ exact * token_scale) < 0.004

    foothill.set_soc("950")
    codes, row_scale = torch_npu.npu_dynamic_quant(rough(3, 64, dtype=BF16), dst_type=FP8)
    floats = rough(64, 16, dtype=BF16)
    weight, scale = torch_npu.npu_dynamic_quant(floats, dst_type=FP8, quant_mode="perchannel")
    torch.testing.assert_close(scale, floats.float().abs().amax(0) / 448)
    y = torch_npu.npu_quant_matmul(
        codes, weight, scale, pertoken_scale=row_scale, output_dtype=BF16
    )
    assert error_of(y, codes.double() @ weight.double() * scale * row_scale[:, None]) < 0.004
