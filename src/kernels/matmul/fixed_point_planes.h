// The fixed-point product straight from an N-contiguous weight, whose columns it leaves in the
// order of pairs.h's planes.
#pragma once

#include "kernels/matmul/fixed_point.h"

namespace fh::FOOTHILL_ISA::fixed_point {

// Plane j holds the lifted nibble j of each 16-bit half.
HWY_INLINE Four e2m1_planes(Ints words) {
  const Bytes table = load_table(kLiftedE2M1);
  const Ints even = look_up(table, low_nibbles(words)), odd = look_up(table, high_nibbles(words));
  return {hn::And(even, splat(0x00FF00FF)), hn::And(odd, splat(0x00FF00FF)), shift_halves<8>(even),
          shift_halves<8>(odd)};
}

HWY_INLINE void to_plane_order(const float* from, int64_t count, float* to) {
  for (const float* end = from + count; from < end; from += kCellWidth, to += kCellWidth) {
    unrolled<kRowVectors>([&](auto v) {
      Four columns;
      unrolled<4>([&](auto j) {
        columns[j] = load_columns(from + column_of(v, j), from + column_of(v, j) + kPieceColumns);
      });
      Four planes = transpose(columns);
      unrolled<4>([&](auto j) { store(planes[j], to + (4 * v + j) * kLanes); });
    });
  }
}

HWY_INLINE void from_plane_order(const float* from, float* to) {
  unrolled<kRowVectors>([&](auto v) {
    Four planes;
    unrolled<4>([&](auto j) { planes[j] = load(kInts, from + (4 * v + j) * kLanes); });
    Four columns = transpose(planes);
    unrolled<4>([&](auto j) {
      store_columns(columns[j], to + column_of(v, j), to + column_of(v, j) + kPieceColumns);
    });
  });
}

// One block of kWords vectors of words, from vector kFirst of pair_rows() on. Calls fetch() four
// times.
template <aclDataType kType, int kRows, int kFirst, int kWords, typename BlockOf, typename Fetch>
HWY_INLINE void dots_of_rows(Tile<Ints, kRows, 4 * kWords>& dots, const uint8_t* codes,
                             int64_t pitch, const BlockOf& block_of, const Fetch& fetch) {
  // Zen 2 has one unit for shifts. Masks leave three planes in place, to be shifted once below.
  constexpr bool kMasks = kType == ACL_INT4 && kLanes == 8;
  static_assert((kBlock * 8 * INT16_MAX << 8) <= INT32_MAX);
#pragma GCC unroll 1
  for (int k = 0; k < kBlock; k += 8, codes += 8 * pitch) {
    fetch();
    const auto planes_of = [&](auto pair) {
      auto words = pair_rows(codes + pair * pitch, codes + (pair + 4) * pitch);
      std::array<Ints, 4 * kWords> planes;
      unrolled<kWords>([&](auto v) {
        if constexpr (kMasks) {
          const Ints lifted = hn::Xor(words[kFirst + v], splat(0x08880888));
          unrolled<3>(
              [&](auto j) { planes[4 * v + j] = hn::And(lifted, splat(0x000F000F << 4 * j)); });
          planes[4 * v + 3] = as_ints(hn::ShiftRight<12>(hn::BitCast(kShorts, words[kFirst + v])));
        } else if constexpr (kType == ACL_INT4) {
          // No masks: each shift leaves the higher nibbles in, to be subtracted below.
          const Shorts halves = hn::BitCast(kShorts, hn::Xor(words[kFirst + v], splat(0x08880888)));
          unrolled<4>([&](auto j) {
            planes[4 * v + j] = as_ints(j == 0 ? halves : hn::ShiftRight<4 * j>(halves));
          });
        } else {
          Four four = e2m1_planes(words[kFirst + v]);
          unrolled<4>([&](auto j) { planes[4 * v + j] = four[j]; });
        }
      });
      return planes;
    };
    dots.template four_steps<ShortDot>(planes_of, [&](int r) { return block_of(r).integers + k; });
  }
  // The sums may have wrapped, but these differences fit and so come out right.
  unrolled<kRows * 4 * kWords>([&](auto index) {
    constexpr int kRow = index / (4 * kWords), kPlane = index % (4 * kWords);
    Ints& dot = dots.sums[kRow][kPlane];
    constexpr int kRise = kMasks ? kPlane % 4 * 4 : 0;
    if constexpr (kType != ACL_INT4 || kPlane % 4 < 3)
      dot = hn::ShiftRight<kRise>(
          hn::Add(dot, hn::ShiftLeft<kRise>(splat(block_of(kRow).correction))));
    if constexpr (kType == ACL_INT4 && !kMasks && kPlane % 4 < 3)
      dot = hn::Sub(dot, hn::ShiftLeft<4>(dots.sums[kRow][kPlane + 1]));
  });
}

}  // namespace fh::FOOTHILL_ISA::fixed_point
