"""The operators and schemes in plain torch. Nothing here uses Foothill."""

import torch
from torch.nn import functional

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]).double()


def rough(*shape, dtype=torch.float32, seed=0):
    """Heavy tails, and a different scale in each row."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randn(shape, generator=generator) * torch.randn(shape, generator=generator).exp()
    return (values * (0.2 + torch.rand((*shape[:-1], 1), generator=generator))).to(dtype)


def integers(low, high, *shape, dtype=torch.int8, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(low, high + 1, shape, generator=generator, dtype=dtype)


def scales(*shape, dtype=torch.float32, seed=0):
    return (0.002 + 0.01 * torch.rand(shape, generator=torch.Generator().manual_seed(seed))).to(
        dtype
    )


def nibbles(packed):
    pairs = packed.contiguous().view(torch.uint8).long()
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


def int4_values(packed):
    return (nibbles(packed) ^ 8) - 8


def spread(table, size, length):
    return table.double().repeat_interleave(size, -1)[..., :length]


def mx_values(values, exponents):
    return values.double() * spread(
        2.0 ** (exponents.flatten(-2).double() - 127), 32, values.shape[-1]
    )


def dual_level_values(codes, level0, level1):
    values = mx_values(E2M1[nibbles(codes)], level1)
    return values * spread(level0, 512, values.shape[-1])


def peaks(x, size):
    """Each value's block's largest magnitude."""
    padded = functional.pad(x.abs(), (0, -x.shape[-1] % size))
    return padded.unflatten(-1, (-1, size)).amax(-1).repeat_interleave(size, -1)[..., : x.shape[-1]]


def round_to_e2m1(x):
    step = torch.where(x.abs() < 2, 0.5, torch.where(x.abs() < 4, 1.0, 2.0))
    return ((x / step).round() * step).clamp(-6, 6)


def fake_dual_level(x):
    level0 = peaks(x.float(), 512) / 6
    scaled = (x.float() / level0).nan_to_num(0).to(x.dtype).double()
    level1 = 2 ** (peaks(scaled, 32).log2().floor() - 2).clamp(min=-127)
    return round_to_e2m1(scaled / level1) * level1 * level0


def fake_dual_level_weight(weight):
    """By msmodelslim's rule: a block's peak comes to at most 7, and ties go away from zero."""
    level0 = peaks(weight.float(), 512) / 6
    level1 = 2 ** ((peaks(weight.float(), 32) / level0).double() / 7).log2().ceil()
    steps = (weight.float() / level0 / level1).nan_to_num(0)
    return (round_to_e2m1(steps * (1 + 2**-30)) * level1 * level0).nan_to_num(0)


def int8_rows(x):
    """The codes and the scales."""
    scale = x.float().abs().amax(-1, keepdim=True) / 127
    return (x.float() / scale).nan_to_num(0).round().double(), scale


def fake_int8_weight(weight, dtype):
    codes, scale = int8_rows(weight)
    return codes * scale.to(dtype).double()


def fake_int4(weight, group_size, dtype):
    scale = (peaks(weight.float(), group_size) / 7).to(dtype).float()
    return (weight.float() / scale).nan_to_num(0).round().clamp(-8, 7).double() * scale


def linear(scheme, x, weight, bias, group_size=32):
    """x is 16-bit. The result is float64."""
    if scheme == "w4a16":
        left, right = x.double(), fake_int4(weight, group_size, x.dtype)
    elif scheme == "w8a8_dynamic":
        left, right = torch.mul(*int8_rows(x)), fake_int8_weight(weight, x.dtype)
    else:
        left, right = fake_dual_level(x), fake_dual_level_weight(weight)
    return functional.linear(left, right, None if bias is None else bias.double())


def assert_near(actual, exact, relative=None):
    """By default within one rounding to the result's type, and float32's error in a sum."""
    relative = relative or torch.finfo(actual.dtype).eps
    floor = float(exact.abs().max()) * 1e-5
    torch.testing.assert_close(actual.double(), exact.double(), rtol=relative, atol=floor)


def error_of(actual, exact):
    return float((actual.double() - exact.double()).norm() / exact.double().norm())
