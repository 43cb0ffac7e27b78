// How the sweeps read a row of x or a column of the weight: a step takes a few blocks, with one or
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

// It comes before the steps, and leaves them aligned. The first two are as in PreparedRow.
struct StepsHeader {
  float outer_scale, headroom, unused[kLanes - 2];
};

// The pitch of runs that lie end to end.
using Adjacent = std::integral_constant<int64_t, kRunBytes>;

// Calls use(j, values) for each of a step's vectors of decoded bytes. A block stays in its 16-byte
// piece, whose lanes it shares with the same piece of the other vectors.
template <typename Pitch, typename Use>
HWY_INLINE void decode_step(const uint8_t* codes, Pitch run_pitch, Bytes table, const Use& use) {
  const auto at = [&](int v) {
    const int64_t byte = v * kLanes * 4;
    return in_register(
        std::is_same_v<Pitch, Adjacent>
            ? load(kInts, codes + byte)
            : load_runs(codes + byte / kRunBytes * run_pitch + byte % kRunBytes, run_pitch));
  };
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

// As widen_e8m0(), with any NaN for code 255.
HWY_INLINE Floats scales_of_step(const uint8_t* exponents) {
  const Floats powers = as_floats(hn::ShiftLeft<23>(exponents_of_step(exponents)));
  const auto bits = hn::BitCast(kWords, hn::MulAdd(powers, splat(0.0F), powers));
  return hn::BitCast(kFloats, hn::Max(bits, hn::Set(kWords, 0x00400000)));
}

// Adds a step of one column to part_of(row), for the rows whose steps lie `x_pitch` apart.
template <int kRows, typename Pitch, typename PartOf>
HWY_INLINE void add_step(const uint8_t* codes, Pitch run_pitch, const uint8_t* exponents,
                         const uint8_t* x, int64_t x_pitch, const PartOf& part_of) {
  std::array<const PreparedStep*, kRows> steps;
  std::array<Ints, kRows> dots;
  unrolled<kRows>([&](auto r) {
    steps[r] = reinterpret_cast<const PreparedStep*>(opaque(x + r * x_pitch));
    dots[r] = ByteDot::kIsWide ? load(kInts, steps[r]->start) : splat(0);
  });
  decode_step(codes, run_pitch, load_table(kLiftedE2M1), [&](auto j, Ints weights) {
    unrolled<kRows>([&](auto r) {
      dots[r] = ByteDot::add(dots[r], weights, load(kInts, steps[r]->values[j]));
    });
  });
  const Floats scales = scales_of_step(exponents);
  unrolled<kRows>([&](auto r) {
    if constexpr (!ByteDot::kIsWide)
      dots[r] = hn::Add(ByteDot::finish(dots[r]), load(kInts, steps[r]->start));
    const Floats dot = hn::Sub(as_floats(dots[r]), load(kFloats, steps[r]->anchor));
    part_of(r) = hn::MulAdd(dot, scales, part_of(r));
  });
}

inline bool can_take_steps(const Operands& o) {
  return o.x == ACL_FLOAT4_E2M1 && o.can_sweep() && o.k_contiguous &&
         o.sweep.scales == ACL_FLOAT8_E8M0 && o.sweep.depth % (kStepBlocks * kBlock) == 0;
}

void prepare_steps(const ActivationRun& run, uint8_t* prepared);

// The same for each level-0 group, one after another.
inline constexpr int64_t kGroupBlocks = kLevel0Size / kBlock,
                         kGroupBytes = sizeof(StepsHeader) +
                                       kGroupBlocks / kStepBlocks * sizeof(PreparedStep);
void prepare_groups_of_steps(const ActivationRun& run, uint8_t* prepared);

}  // namespace fh::FOOTHILL_ISA::fp4
