// What the two ways to attend share.
#pragma once

#include "kernels/attention.h"
#include "kernels/matmul/common/tile.h"
#include "kernels/simd/exponential.h"

namespace fh::FOOTHILL_ISA {

void attend_directly(const Softmax& softmax, const DirectStep& step);
void attend_in_panels(const Softmax& softmax, const PanelStep& step);
void add_index_scores(const float* queries, const float* weights, int64_t heads, int64_t width,
                      const float* panel, float* scores);

inline constexpr TypeSet kCachedTypes{ACL_BF16, ACL_FLOAT16, ACL_INT8, ACL_FLOAT};
inline constexpr float kHidden = -__builtin_inff();

template <aclDataType kType, typename Lanes = Whole>
HWY_INLINE Floats load_cached(const uint8_t* row, int64_t first, Lanes lanes = {}) {
  if constexpr (kType == ACL_INT8) {
    const hn::Rebind<int8_t, hn::ScalableTag<float>> codes;
    return to_floats(hn::PromoteTo(kInts, load(codes, row + first, lanes)));
#ifdef __AVX512F__
  } else if constexpr (kType == ACL_BF16 && std::is_same_v<Lanes, Whole>) {
    // One instruction, where a shift would take the multipliers' turn.
    const __m512i halves = _mm512_castsi256_si512(load(kHalves, row + 2 * first).raw);
    const Ints order = hn::ShiftLeft<16>(hn::Iota(kInts, 0));
    return as_floats(Ints{_mm512_maskz_permutexvar_epi16(0xAAAAAAAA, order.raw, halves)});
#endif
  } else {
    return load_floats<kType>(row, first, lanes);
  }
}

HWY_INLINE Floats biased(Floats scores, Floats bias) {
  return hn::IfThenElse(hn::Eq(bias, splat(kHidden)), bias, hn::Add(scores, bias));
}

// exp(-gap) for gaps from 0 to Inf. NaN stays NaN.
template <size_t kCount>
HWY_INLINE SomeFloats<kCount> weights_of(SomeFloats<kCount> gaps) {
  SomeFloats<kCount> weights = negative_exp_plus(gaps, splat(0.0F));
  unrolled<kCount>(
      [&](auto v) { weights[v] = hn::IfThenZeroElse(hn::Gt(gaps[v], splat(80.0F)), weights[v]); });
  return weights;
}

}  // namespace fh::FOOTHILL_ISA
