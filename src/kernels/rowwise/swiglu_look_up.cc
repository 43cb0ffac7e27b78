// The plain SwiGLU of BFLOAT16, with each gate's swish taken from a table.
#include <bit>
#include <tuple>

#include "kernels/entries.h"
#include "kernels/simd/steps.h"

#if HWY_TARGET == HWY_AVX2

namespace fh::FOOTHILL_ISA {
namespace {

// Value by value, since Zen 2 takes twice as long over a gather.
HWY_INLINE Floats swishes_of(const uint8_t* gates, const float* swishes) {
  std::array<float, kLanes> found{};
  unrolled<kLanes / 2>([&](auto pair) {
    auto codes = load_unaligned<uint32_t>(gates + 4 * pair);
    asm("" : "+r"(codes));  // One load for both, as loads are what it waits for.
    found[2 * pair] = swishes[codes & 0xFFFF];
    found[2 * pair + 1] = swishes[codes >> 16];
  });
  return Floats{std::apply([](auto... value) { return _mm256_setr_ps(value...); }, found)};
}

template <aclDataType kTo>
FOOTHILL_KERNEL float look_up_row(const GluRow row, const float* swishes, int64_t count,
                                  const Target out) {
  Ints peak = splat(0);
  const auto result_at = [&](const uint8_t* gates, int64_t i, auto lanes) {
    Floats v = hn::Mul(swishes_of(gates, swishes), load_floats<ACL_BF16>(row.linear.x, i, lanes));
    if constexpr (kTo == ACL_FLOAT) {
      if (row.smoothing != nullptr) v = hn::Mul(v, load(kFloats, row.smoothing + i, lanes));
      peak = hn::Max(peak, magnitude_bits(v));
    }
    return v;
  };
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    for (const uint8_t* x : {row.gate.x, row.linear.x}) prefetch_step<ACL_BF16>(x, i, row.next_row);
    if (kTo != ACL_FLOAT && !out.past_cache) prefetch_step<kTo, true>(out.bytes, i, 2048);
    FourFloats v;
    unrolled<4>([&](auto j) {
      v[j] = result_at(row.gate.x + 2 * (i + j * kLanes), i + j * kLanes, Whole());
    });
    store_step<kTo>(v, out, i);
  }
  for (; i < count; i += kLanes) {
    const int64_t lanes = std::min(kLanes, count - i);
    uint8_t gates[2 * kLanes] = {};
    std::memcpy(gates, row.gate.x + 2 * i, 2 * lanes);
    store_floats<kTo>(result_at(gates, i, lanes), out.bytes, i, lanes);
  }
  return std::bit_cast<float>(largest_lane(peak));
}

}  // namespace

float look_up_swiglu(const GluRow& row, const float* swishes, int64_t count, aclDataType out_type,
                     Target out) {
  return (out_type == ACL_FLOAT ? look_up_row<ACL_FLOAT> : look_up_row<ACL_BF16>)(row, swishes,
                                                                                  count, out);
}

}  // namespace fh::FOOTHILL_ISA

#endif
