// The two passes of a row-wise quantizer.
#include <bit>
#include <cmath>

#include "kernels/entries.h"
#include "kernels/simd/codecs.h"

namespace fh::FOOTHILL_ISA {
namespace {

template <aclDataType kType, bool kRange>
FOOTHILL_KERNEL RowExtent load_typed_row(const RowLoad row, int64_t count, float* out) {
  Ints peak = splat(0);
  Floats lowest = splat(kInfinity), highest = splat(-kInfinity);
  for_each_vector(count, [&](int64_t i, auto lanes) {
    prefetch(row.x + i * (bits_of(kType) / 8) + row.next_row, row.prefetch_near);
    Floats v = load_floats<kType>(row.x, i, lanes);
    if (row.factors != nullptr) {
      Floats factors = load(kFloats, row.factors + i, lanes);
      if (HWY_UNLIKELY(row.has_huge_factors)) {
        const auto huge = hn::Gt(factors, splat(kHugeMultiplier));
        v = hn::IfThenElse(huge, raised(v), v);
        factors = hn::IfThenElse(huge, hn::Mul(factors, splat(1 / kRaise)), factors);
      }
      v = hn::Mul(v, factors);
    }
    store(v, out + i, lanes);
    peak = hn::Max(peak, magnitude_bits(v));
    if constexpr (kRange) {
      if (lanes < kLanes) v = hn::IfThenElse(hn::FirstN(kFloats, lanes), v, splat(hn::GetLane(v)));
      lowest = hn::Min(lowest, v);
      highest = hn::Max(highest, v);
    }
  });
  const auto largest = std::bit_cast<float>(largest_lane(peak));
  if (!kRange || largest != largest) return {largest, kNan, kNan};
  return {largest, hn::GetLane(hn::MinOfLanes(kFloats, lowest)),
          hn::GetLane(hn::MaxOfLanes(kFloats, highest))};
}

}  // namespace

RowExtent load_row(const RowLoad& row, int64_t count, float* out) {
  RowExtent extent{};
  for_type<kFloatTypes>(row.type, [&](auto tag) {
    extent = row.wants_range ? load_typed_row<tag(), true>(row, count, out)
                             : load_typed_row<tag(), false>(row, count, out);
  });
  return extent;
}

FOOTHILL_KERNEL void quantize(const Quantization& how, const float* values, int64_t count,
                              uint8_t* codes) {
  const PerColumn divisor = how.divisor, offset = how.offset;
  const bool huge = how.in_range && how.multiplier > kHugeMultiplier;
  const Floats multiplier = splat(huge ? how.multiplier / kRaise : how.multiplier);
  const bool only_multiplies = divisor.values == nullptr && divisor.value == 1 &&
                               offset.values == nullptr && offset.value == 0 &&
                               std::signbit(offset.value);
  const auto product = [&](int64_t i, auto lanes) {
    const Floats v = load(kFloats, values + i, lanes);
    return hn::Mul(HWY_UNLIKELY(huge) ? raised(v) : v, multiplier);
  };
  if (how.in_range && (how.type == ACL_INT8 || how.type == ACL_INT4)) {
    const auto sum = [&](int64_t i, auto lanes) {
      return hn::Add(product(i, lanes), splat(offset.value));
    };
    if (how.type == ACL_INT4) return encode_run(IntegerEncoder<4, true>(), count, codes, sum);
    if (!only_multiplies || huge) return encode_run(IntegerEncoder<8, true>(), count, codes, sum);
    // The common case. By value, or each store of bytes would make the loop load these again.
    const auto plain = [values, multiplier](int64_t i, auto lanes) {
      return hn::Mul(load(kFloats, values + i, lanes), multiplier);
    };
    return encode_run(IntegerEncoder<8, true>(), count, codes, plain, how.past_cache);
  }
  if (how.in_range && is_fp8(how.type)) {
    const MinifloatEncoder<8, true, true> encode(minifloat_of(how.type), how.mode,
                                                 Overflow::kSaturate);
    return encode_run(encode, count, codes, product);
  }
  const bool tiny = is_tiny(divisor.value);
  const Floats by = splat(tiny ? divisor.value * kRaise : divisor.value);
  with_encoder(how.type, how.mode, Overflow::kSaturate, [&](const auto& encode) {
    if (only_multiplies) return encode_run(encode, count, codes, product);
    encode_run(encode, count, codes, [&](int64_t i, auto lanes) {
      const Floats v = load(kFloats, values + i, lanes);
      const Floats quotient = divisor.values != nullptr
                                  ? quotient_of(v, load(kFloats, divisor.values + i, lanes))
                                  : quotient_of(tiny ? raised(v) : v, by);
      return hn::Add(hn::Mul(quotient, multiplier), offset.values != nullptr
                                                        ? load(kFloats, offset.values + i, lanes)
                                                        : splat(offset.value));
    });
  });
}

}  // namespace fh::FOOTHILL_ISA
