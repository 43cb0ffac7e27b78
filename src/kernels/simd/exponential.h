#pragma once

#include "kernels/simd/codecs.h"

namespace fh::FOOTHILL_ISA {

// These take several vectors a step at a time. One vector's chain of operations is longer than a
// processor can overlap with the next, and g++ does not interleave them.
template <size_t kCount>
using SomeFloats = std::array<Floats, kCount>;

// exp(-t) + addend, within 5e-7 of itself, for t from -89 to 86. Inf where float32's exp overflows.
#ifdef __AVX512F__

// 2^(j / 32 - 1).
inline constexpr auto kHalfPowers = [] {
  std::array<float, 32> powers{};
  double power = 0.5;
  for (float& each : powers) each = static_cast<float>(power), power *= 1.0218971486541166;
  return powers;
}();

template <size_t kCount>
HWY_INLINE SomeFloats<kCount> negative_exp_plus(SomeFloats<kCount> t, Floats addend) {
  // exp(-t) = 2^n * exp(r). The anchor rounds n to 32nds, and leaves those in its low bits. So
  // small an r needs three terms. They hold the last factor of two, since n may be 128.
  const Floats anchor = splat(0x1.8p18F);
  const Ints low = load(kInts, kHalfPowers.data()), high = load(kInts, &kHalfPowers[kLanes]);
  SomeFloats<kCount> anchored, n, r, twice_exp;
  const auto each = [](const auto& step) { unrolled<kCount>(step); };
  each([&](auto v) { anchored[v] = hn::MulAdd(t[v], splat(-1.44269504F), anchor); });
  each([&](auto v) { n[v] = hn::Sub(anchored[v], anchor); });
  each([&](auto v) { r[v] = hn::MulSub(n[v], splat(-0.69314718F), t[v]); });
  each([&](auto v) { twice_exp[v] = hn::Add(r[v], splat(2 * 1.00001466F)); });
  each([&](auto v) { twice_exp[v] = hn::MulAdd(twice_exp[v], r[v], splat(2.0F)); });
  each([&](auto v) {
    const Floats fraction = as_floats(permute_words(low, high, as_ints(anchored[v])));
    twice_exp[v] = hn::MulAdd(twice_exp[v], scale_by_power(fraction, n[v]), addend);
  });
  return twice_exp;
}

#else

template <size_t kCount>
HWY_INLINE SomeFloats<kCount> negative_exp_plus(SomeFloats<kCount> t, Floats addend) {
  // exp(-t) = 2^n * exp(r). The anchor rounds n, and leaves the exponent of 2^(n-1) in its low
  // bits; n itself may be 128, so the last factor of two is in the polynomial.
  static constexpr float kTerms[] = {2 * 4.189794e-2F, 2 * 0.16667636F, 2 * 0.49999150F,
                                     2 * 0.99999970F, 2};
  const Floats anchor = splat(0x1.8p23F + 126);
  SomeFloats<kCount> anchored, n, r, twice_exp;
  const auto each = [](const auto& step) { unrolled<kCount>(step); };
  each([&](auto v) { anchored[v] = hn::MulAdd(t[v], splat(-1.44269504F), anchor); });
  each([&](auto v) { n[v] = hn::Sub(anchored[v], anchor); });
  each([&](auto v) { r[v] = hn::MulSub(n[v], splat(-0.693359375F), t[v]); });
  each([&](auto v) { r[v] = hn::MulAdd(n[v], splat(2.12194440e-4F), r[v]); });
  twice_exp.fill(splat(2 * 8.2903e-3F));
  unrolled<std::size(kTerms)>([&](auto term) {
    each([&](auto v) { twice_exp[v] = hn::MulAdd(twice_exp[v], r[v], splat(kTerms[term])); });
  });
  each([&](auto v) {
    const Floats half_power = as_floats(hn::ShiftLeft<23>(as_ints(anchored[v])));
    twice_exp[v] = hn::MulAdd(twice_exp[v], half_power, addend);
  });
  return twice_exp;
}

#endif

// 1 + exp(-z). On x86 and Arm alike a NaN z gives some value, so the caller must carry the NaN.
template <size_t kCount>
HWY_INLINE SomeFloats<kCount> sigmoid_denominators(SomeFloats<kCount> z) {
  unrolled<kCount>([&](auto v) { z[v] = hn::Max(hn::Min(z[v], splat(80.0F)), splat(-89.0F)); });
  return negative_exp_plus(z, splat(1.0F));
}

}  // namespace fh::FOOTHILL_ISA
