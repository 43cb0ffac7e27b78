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
HWY_INLINE Floats dequantize(const GluInput& input, int64_t i, Lanes lanes) {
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

// Short passes over a chunk that stays in the first-level cache. In one loop the chain from load to
// store would be too long for the processor to overlap with the next.
constexpr int64_t kChunk = 32 * kLanes;

struct Chunk {
  alignas(kCacheLine) float gate[kChunk], linear[kChunk], denominator[kChunk];
};

template <aclDataType kType, bool kBiased>
FOOTHILL_KERNEL void dequantize_chunk(const GluRow& from, int64_t first, int64_t count,
                                      Chunk& chunk) {
  const GluRow row = from;
  if (!row.interleaved) {
    return for_each_vector(count, [&](int64_t i, auto lanes) {
      store(dequantize<kType, kBiased>(row.gate, first + i, lanes), chunk.gate + i);
      store(dequantize<kType, kBiased>(row.linear, first + i, lanes), chunk.linear + i);
    });
  }
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const auto [low_lanes, high_lanes] = split_pairs(lanes);
    const Floats low = dequantize<kType, kBiased>(row.gate, 2 * (first + i), low_lanes);
    const Floats high =
        dequantize<kType, kBiased>(row.gate, 2 * (first + i) + low_lanes, high_lanes);
    store(hn::ConcatEven(kFloats, high, low), chunk.gate + i);
    store(hn::ConcatOdd(kFloats, high, low), chunk.linear + i);
  });
}

template <bool kClamped>
FOOTHILL_KERNEL Ints activate_chunk(const GluRow& row, int64_t first, int64_t count, Chunk& chunk,
                                    float* out) {
  const Floats limit = splat(row.limit), alpha = splat(row.alpha),
               linear_bias = splat(row.linear_bias);
  const int64_t pair_bytes = bits_of(row.type) / (row.interleaved ? 4 : 8);
  const uint8_t* next_gate = row.gate.x + row.next_row + first * pair_bytes;
  const uint8_t* next_linear = row.interleaved ? next_gate + kLanes * pair_bytes / 2
                                               : row.linear.x + row.next_row + first * pair_bytes;
  for (int64_t i = 0; i < count; i += kLanes) {
    __builtin_prefetch(next_gate + i * pair_bytes, 0, 2);
    __builtin_prefetch(next_linear + i * pair_bytes, 0, 2);
    const Floats gate = load(kFloats, chunk.gate + i);
    const Floats z = kClamped ? hn::Mul(at_most(gate, limit), alpha) : gate;
    store(
        kClamped ? hn::IfThenElse(hn::Eq(z, z), sigmoid_denominator(z), z) : sigmoid_denominator(z),
        chunk.denominator + i);
  }
  const float* smoothing = row.smoothing;
  Ints peak = splat(0);
  for_each_vector(count, [&](int64_t i, auto lanes) {
    Floats gate = load(kFloats, chunk.gate + i), linear = load(kFloats, chunk.linear + i);
    if constexpr (kClamped) {
      gate = at_most(gate, limit);
      linear = hn::Add(at_least(at_most(linear, limit), hn::Neg(limit)), linear_bias);
    }
    Floats v = hn::Mul(hn::Div(gate, load(kFloats, chunk.denominator + i)), linear);
    if (smoothing != nullptr) v = hn::Mul(v, load(kFloats, smoothing + first + i, lanes));
    store(v, out + first + i, lanes);
    // As integers, magnitudes are ordered with NaN above Inf.
    peak = hn::Max(peak, keep(magnitude_bits(v), lanes));
  });
  return peak;
}

}  // namespace

float swiglu(const GluRow& row, int64_t count, float* out) {
  const bool biased = row.gate.integer_bias != nullptr || row.gate.bias != nullptr;
  const auto dequantizer = row.type == ACL_BF16      ? dequantize_chunk<ACL_BF16, false>
                           : row.type == ACL_FLOAT16 ? dequantize_chunk<ACL_FLOAT16, false>
                           : biased                  ? dequantize_chunk<ACL_INT32, true>
                                                     : dequantize_chunk<ACL_INT32, false>;
  const auto activator = row.clamped ? activate_chunk<true> : activate_chunk<false>;
  Chunk chunk;
  Ints peak = splat(0);
  for (int64_t first = 0; first < count; first += kChunk) {
    const int64_t length = std::min(kChunk, count - first);
    dequantizer(row, first, length, chunk);
    peak = hn::Max(peak, activator(row, first, length, chunk, out));
  }
  return std::bit_cast<float>(largest_lane(peak));
}

}  // namespace fh::FOOTHILL_ISA
