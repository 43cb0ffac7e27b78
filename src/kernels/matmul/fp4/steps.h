// How the sweep reads a row of x or a column of the weight: a step takes a few blocks, with one or
// two lanes to a block.
#pragma once

#include "kernels/matmul/fp4/fp4.h"

namespace fh::FOOTHILL_ISA::fp4 {

inline constexpr int64_t kStepBlocks = std::min<int64_t>(kLanes, 8),
                         kStepBytes = kStepBlocks * kBlock / 2;
inline constexpr int kStepVectors = kStepBytes / sizeof(Ints);

// As PreparedBlock, with a lane's share of each field.
struct PreparedStep {
  uint8_t values[2 * kStepVectors][sizeof(Ints)];
  int32_t start[kLanes];
  float anchor[kLanes];
};

// The row's headroom comes first, and leaves the steps aligned.
inline constexpr int64_t kHeaderBytes = sizeof(Ints);

// Calls use(j, values) for each of a step's vectors of decoded bytes. A block stays in its 16-byte
// piece, whose lanes it shares with the same piece of the other vectors.
template <typename Use>
HWY_INLINE void decode_step(const uint8_t* codes, Bytes table, const Use& use) {
  const auto at = [&](int v) { return load(kInts, codes + v * sizeof(Ints)); };
  auto words = [&] {
    if constexpr (kStepVectors == 2) {
      return interleave<uint64_t>(at(0), at(1));
    } else {
      return interleave_four<uint32_t, uint64_t>(at(0), at(1), at(2), at(3));
    }
  }();
  unrolled<2 * kStepVectors>([&](auto j) {
    use(j, look_up(table, j % 2 == 0 ? low_nibbles(words[j / 2]) : high_nibbles(words[j / 2])));
  });
}

// The E8M0 code of each lane's block.
HWY_INLINE Ints exponents_of_step(const uint8_t* exponents) {
  alignas(kCacheLine) static constexpr auto kOrder = [] {
    std::array<uint32_t, kLanes> order{};
    for (int lane = 0; lane < kLanes; ++lane)
      order[lane] = 0x80808000 | (lane / 4 + lane % 4 * kStepVectors / 4 * (kLanes / 4));
    return order;
  }();
  using Codes = hwy::UnsignedFromSize<kStepBlocks>;
  const auto codes = hn::Set(hn::ScalableTag<Codes>(), load_unaligned<Codes>(exponents));
  return as_ints(hn::TableLookupBytesOr0(hn::BitCast(kBytes, codes), load(kBytes, kOrder.data())));
}

void prepare_steps(const ActivationRun& run, uint8_t* prepared);

}  // namespace fh::FOOTHILL_ISA::fp4
