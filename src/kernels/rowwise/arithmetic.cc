// The float stages of the norms, the static quantizers and the routing.
#include <bit>

#include "kernels/entries.h"
#include "kernels/simd/exponential.h"

namespace fh::FOOTHILL_ISA {
namespace {

constexpr int64_t kPrefetchBytes = 4096;

template <aclDataType kType>
HWY_INLINE void prefetch_ahead(const uint8_t* x, int64_t i) {
  __builtin_prefetch(x + i * (bits_of(kType) / 8) + kPrefetchBytes, 0, 2);
}

template <aclDataType kType>
HWY_INLINE void prefetch_to_write(const void* out, int64_t i) {
  __builtin_prefetch(static_cast<const uint8_t*>(out) + i * (bits_of(kType) / 8) + 2048, 1);
}

template <aclDataType kFrom, aclDataType kTo>
FOOTHILL_KERNEL float affine_row(const Affine how, int64_t count, void* out) {
  const auto* x = static_cast<const uint8_t*>(how.x);
  Ints peak = splat(0);
  for_each_vector(count, [&](int64_t i, auto lanes) {
    __builtin_prefetch(x + i * (bits_of(kFrom) / 8) + how.next_row, 0, 2);
    if constexpr (kTo != ACL_FLOAT) prefetch_to_write<kTo>(out, i);
    Floats v = hn::Mul(load_floats<kFrom>(x, i, lanes), splat(how.factor));
    if (how.scales != nullptr) {
      const Floats scales = load(kFloats, how.scales + i, lanes);
      v = how.divides ? quotient_of(v, scales) : hn::Mul(v, scales);
    }
    if (how.offsets != nullptr) v = hn::Add(v, load(kFloats, how.offsets + i, lanes));
    if (how.last_scales != nullptr) v = hn::Mul(v, load(kFloats, how.last_scales + i, lanes));
    store_floats<kTo>(v, out, i, lanes);
    if constexpr (kTo == ACL_FLOAT) peak = hn::Max(peak, keep(magnitude_bits(v), lanes));
  });
  return std::bit_cast<float>(largest_lane(peak));
}

template <aclDataType kType>
FOOTHILL_KERNEL float sum_typed_squares(const Residual row, int64_t count, float* out) {
  // In pieces, so that the error does not grow with a long row.
  constexpr int64_t kPiece = 64 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < count; first += kPiece) {
    Floats sums = splat(0.0F);
    for_each_vector(std::min(kPiece, count - first), [&](int64_t within, auto lanes) {
      const int64_t i = first + within;
      prefetch_ahead<kType>(row.x1, i);
      Floats v = load_floats<kType>(row.x1, i, lanes);
      if (row.x2 != nullptr) {
        prefetch_ahead<kType>(row.x2, i);
        prefetch_to_write<kType>(row.sum, i);
        v = hn::Add(v, load_floats<kType>(row.x2, i, lanes));
        store_floats<kType>(v, row.sum, i, lanes);
        if (row.rounds) v = load_floats<kType>(row.sum, i, lanes);
      }
      store(v, out + i, lanes);
      sums = hn::MulAdd(v, v, sums);
    });
    total += hn::GetLane(hn::SumOfLanes(kFloats, sums));
  }
  return static_cast<float>(total);
}

}  // namespace

float affine(const Affine& how, int64_t count, void* out) {
  float peak = 0;
  for_type<kFloatTypes>(how.type,
                        [&](auto type) { peak = affine_row<type(), ACL_FLOAT>(how, count, out); });
  return peak;
}

void narrowing_affine(const Affine& how, int64_t count, aclDataType out_type, void* out) {
  for_type<kFloatTypes>(out_type,
                        [&](auto type) { affine_row<ACL_FLOAT, type()>(how, count, out); });
}

float sum_squares(const Residual& row, int64_t count, float* out) {
  float sum = 0;
  for_type<kFloatTypes>(row.type,
                        [&](auto type) { sum = sum_typed_squares<type()>(row, count, out); });
  return sum;
}

FOOTHILL_KERNEL void round_to_whole(float* values, int64_t count) {
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Floats v = load(kFloats, values + i, lanes), size = hn::Abs(v), anchor = splat(0x1p23F);
    const Floats whole = hn::CopySign(hn::Sub(hn::Add(size, anchor), anchor), v);
    store(hn::IfThenElse(hn::Lt(size, anchor), whole, v), values + i, lanes);
  });
}

FOOTHILL_KERNEL void sigmoid(float* values, int64_t count) {
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Floats z = load(kFloats, values + i, lanes);
    const Floats v = quotient_of(splat(1.0F), sigmoid_denominator(z));
    store(hn::IfThenElse(hn::Eq(z, z), v, z), values + i, lanes);
  });
}

FOOTHILL_KERNEL void softmax(float* values, int64_t count, float highest) {
  const Floats least = splat(86.0F);
  Floats sums = splat(0.0F);
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Floats t = hn::Sub(splat(highest), load(kFloats, values + i, lanes));
    const Floats e = negative_exp_plus(hn::Min(t, least), splat(0.0F));
    const Floats v = hn::IfThenElse(hn::Eq(t, t), hn::IfThenElseZero(hn::Lt(t, least), e), t);
    store(v, values + i, lanes);
    sums = hn::Add(sums, as_floats(keep(as_ints(v), lanes)));
  });
  const Floats sum = hn::SumOfLanes(kFloats, sums);
  for_each_vector(count, [&](int64_t i, auto lanes) {
    store(quotient_of(load(kFloats, values + i, lanes), sum), values + i, lanes);
  });
}

}  // namespace fh::FOOTHILL_ISA
