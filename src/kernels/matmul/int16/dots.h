// Integer dot products straight from an N-contiguous weight, with its columns in the order of the
// planes.
#pragma once

#include "kernels/matmul/common/planes.h"
#include "kernels/matmul/int16/int16.h"

namespace fh::FOOTHILL_ISA::int16 {

// Plane j holds the lifted nibble j of each 16-bit half.
HWY_INLINE Four e2m1_planes(Ints words) {
  const Bytes table = load_table(kLiftedE2M1);
  const Ints even = look_up(table, low_nibbles(words)), odd = look_up(table, high_nibbles(words));
  return {hn::And(even, splat(0x00FF00FF)), hn::And(odd, splat(0x00FF00FF)), shift_halves<8>(even),
          shift_halves<8>(odd)};
}

// Shifts are slower than masks, so the lower three planes of INT4 stay in place, this many bits up.
constexpr int rise_of(aclDataType type, int plane) {
  return type == ACL_INT4 ? plane % 4 % 3 * 4 : 0;
}
static_assert((kBlock * 8 * INT16_MAX << rise_of(ACL_INT4, 2)) <= INT32_MAX);

// The top plane is signed, and the others lifted.
HWY_INLINE Four int4_planes(Ints words) {
  Four planes;
  unrolled<3>([&](auto j) {
    planes[j] = masked_xor(words, splat(0x08880888), splat(0x000F000F << rise_of(ACL_INT4, j)));
  });
  planes[3] = as_ints(hn::ShiftRight<12>(hn::BitCast(kShorts, words)));
  return planes;
}

// How many of pair_rows()'s vectors a tile of this height has registers for.
constexpr int words_for(int rows) { return std::clamp(kDirectRows / rows, 1, kRowVectors); }

inline constexpr int kEightsAtOnce = kLanes == 16 ? 4 : 1;

// One block of kWords vectors of words, from vector kFirst of pair_rows() on. Calls fetch() four
// times.
template <aclDataType kType, int kRows, int kFirst, int kWords, typename BlockOf, typename Fetch>
HWY_INLINE void dots_of_rows(Tile<Ints, kRows, 4 * kWords>& dots, const uint8_t* codes,
                             int64_t pitch, const BlockOf& block_of, const Fetch& fetch) {
  unrolled<kRows * 4 * kWords>([&](auto i) {
    constexpr int kRow = i / (4 * kWords), kPlane = i % (4 * kWords);
    if constexpr (kType != ACL_INT4 || kPlane % 4 < 3)
      dots.sums[kRow][kPlane] =
          hn::ShiftLeft<rise_of(kType, kPlane)>(splat(block_of(kRow).correction));
  });
#pragma GCC unroll kEightsAtOnce
  for (int k = 0; k < kBlock; k += 8, codes = opaque(codes + 8 * pitch)) {
    fetch();
    const auto planes_of = [&](auto pair) {
      auto words = pair_rows(codes + pair * pitch, codes + (pair + 4) * pitch);
      std::array<Ints, 4 * kWords> planes;
      unrolled<kWords>([&](auto v) {
        Four four =
            kType == ACL_INT4 ? int4_planes(words[kFirst + v]) : e2m1_planes(words[kFirst + v]);
        unrolled<4>([&](auto j) { planes[4 * v + j] = four[j]; });
      });
      return planes;
    };
    dots.template four_steps<ShortDot>(planes_of, [&](int r) { return block_of(r).integers + k; });
  }
  unrolled<kRows * 4 * kWords>([&](auto i) {
    Ints& dot = dots.sums[i / (4 * kWords)][i % (4 * kWords)];
    dot = hn::ShiftRight<rise_of(kType, i)>(dot);
  });
}

}  // namespace fh::FOOTHILL_ISA::int16
