#include <bit>

#include "kernels/simd/codecs.h"
#include "kernels/simd/entries.h"

namespace fh::FOOTHILL_ISA {
namespace {

// 1 + exp(-z), within 3e-7 of itself, and Inf where float32's exp overflows.
HWY_INLINE Floats sigmoid_denominator(Floats z) {
  // On x86 and Arm alike a NaN z gives some value here; the numerator carries the NaN.
  const Floats t = hn::Max(hn::Min(z, splat(80.0F)), splat(-89.0F));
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
  return hn::MulAdd(twice_exp, as_floats(hn::ShiftLeft<23>(as_ints(anchored))), splat(1.0F));
}

template <aclDataType kType, bool kBiased, typename Lanes>
HWY_INLINE Floats dequantize(const GluInput& input, int64_t next_row, int64_t i, Lanes lanes) {
  __builtin_prefetch(input.x + i * (bits_of(kType) / 8) + next_row, 0, 2);
  if constexpr (kType != ACL_INT32) {
    return load_floats<kType>(input.x, i, lanes);
  } else {
    auto sums = load(kWords, input.x + i * 4, lanes);
    if (kBiased && input.integer_bias != nullptr)
      sums = hn::Add(sums, load(kWords, input.integer_bias + i * 4, lanes));
    const Floats v =
        hn::Mul(hn::Mul(to_floats(as_ints(sums)), load(kFloats, input.column_scales + i, lanes)),
                splat(input.row_scale));
    return kBiased && input.bias != nullptr ? hn::Add(v, load(kFloats, input.bias + i, lanes)) : v;
  }
}

// These keep a NaN in v, which Min and Max need not.
HWY_INLINE Floats at_most(Floats v, Floats limit) {
  return hn::IfThenElse(hn::Gt(v, limit), limit, v);
}
HWY_INLINE Floats at_least(Floats v, Floats limit) {
  return hn::IfThenElse(hn::Lt(v, limit), limit, v);
}

// How many lanes of the first and the second vector a run of pairs fills.
HWY_INLINE std::pair<Whole, Whole> split_pairs(Whole /*pairs*/) { return {}; }
HWY_INLINE std::pair<int64_t, int64_t> split_pairs(int64_t pairs) {
  return {std::min(2 * pairs, kLanes), std::max<int64_t>(2 * pairs - kLanes, 0)};
}

// kPlain compiles the most common case without any of the options' branches.
template <aclDataType kType, bool kPlain>
FOOTHILL_KERNEL float activate(const GluRow row, int64_t count, float* out) {
  Ints peak = splat(0);
  for_each_vector(count, [&](int64_t i, auto lanes) {
    Floats gate, linear;
    if (!kPlain && row.interleaved) {
      const auto [first, second] = split_pairs(lanes);
      const Floats low = dequantize<kType, true>(row.gate, row.next_row, 2 * i, first);
      const Floats high = dequantize<kType, true>(row.gate, row.next_row, 2 * i + first, second);
      gate = hn::ConcatEven(kFloats, high, low);
      linear = hn::ConcatOdd(kFloats, high, low);
    } else {
      gate = dequantize<kType, !kPlain>(row.gate, row.next_row, i, lanes);
      linear = dequantize<kType, !kPlain>(row.linear, row.next_row, i, lanes);
    }
    Floats denominator;
    if (!kPlain && row.clamped) {
      gate = at_most(gate, splat(row.limit));
      linear = hn::Add(at_least(at_most(linear, splat(row.limit)), splat(-row.limit)),
                       splat(row.linear_bias));
      const Floats z = hn::Mul(gate, splat(row.alpha));
      denominator = hn::IfThenElse(hn::Eq(z, z), sigmoid_denominator(z), z);
    } else {
      denominator = sigmoid_denominator(gate);
    }
    Floats v = hn::Mul(hn::Div(gate, denominator), linear);
    if (!kPlain && row.smoothing != nullptr)
      v = hn::Mul(v, load(kFloats, row.smoothing + i, lanes));
    store(v, out + i, lanes);
    // As integers, magnitudes are ordered with NaN above Inf.
    peak = hn::Max(peak, keep(magnitude_bits(v), lanes));
  });
  return std::bit_cast<float>(largest_lane(peak));
}

}  // namespace

float swiglu(const GluRow& row, int64_t count, float* out) {
  const bool plain = !row.interleaved && !row.clamped && row.smoothing == nullptr &&
                     row.gate.integer_bias == nullptr && row.gate.bias == nullptr;
  float peak = 0;
  with_type<ACL_INT32, ACL_FLOAT16, ACL_BF16>(row.type, [&](auto tag) {
    peak = plain ? activate<tag(), true>(row, count, out) : activate<tag(), false>(row, count, out);
  });
  return peak;
}

}  // namespace fh::FOOTHILL_ISA
