#pragma once

#include "kernels/simd/codecs.h"

namespace fh::FOOTHILL_ISA {

// exp(-t) + addend, within 3e-7 of itself, for t from -89 to 86. Inf where float32's exp overflows.
HWY_INLINE Floats negative_exp_plus(Floats t, Floats addend) {
  // exp(-t) = 2^n * exp(r). The anchor rounds n, and leaves the exponent of 2^(n-1) in its low
  // bits; n itself may be 128, so the last factor of two is in the polynomial.
  const Floats anchor = splat(0x1.8p23F + 126);
  const Floats anchored = hn::MulAdd(t, splat(-1.44269504F), anchor);
  const Floats n = hn::Sub(anchored, anchor);
  const Floats r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulSub(n, splat(-0.693359375F), t));
  Floats twice_exp = hn::MulAdd(r, splat(2 * 8.2903e-3F), splat(2 * 4.189794e-2F));
  twice_exp = hn::MulAdd(twice_exp, r, splat(2 * 0.16667636F));
  twice_exp = hn::MulAdd(twice_exp, r, splat(2 * 0.49999150F));
  twice_exp = hn::MulAdd(twice_exp, r, splat(2 * 0.99999970F));
  twice_exp = hn::MulAdd(twice_exp, r, splat(2.0F));
  return hn::MulAdd(twice_exp, as_floats(hn::ShiftLeft<23>(as_ints(anchored))), addend);
}

// 1 + exp(-z). On x86 and Arm alike a NaN z gives some value, so the caller must carry the NaN.
HWY_INLINE Floats sigmoid_denominator(Floats z) {
  return negative_exp_plus(hn::Max(hn::Min(z, splat(80.0F)), splat(-89.0F)), splat(1.0F));
}

}  // namespace fh::FOOTHILL_ISA
