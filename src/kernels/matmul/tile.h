// The register tile of the products that broadcast activations against a panel.
#pragma once

#include "kernels/simd/vector.h"

namespace fh::FOOTHILL_ISA {

// Calls tile(first row, rows as a constant) over all rows, in tiles of nearly equal height: a
// last tile of one row would leave the multipliers waiting on each other.
template <int kMostRows, typename Use>
HWY_INLINE void for_each_tile(int64_t rows, const Use& tile) {
  for (int64_t row = 0; row < rows;) {
    const int64_t left = rows - row;
    const int64_t height = left >= 2 * kMostRows ? kMostRows
                           : left > kMostRows    ? (left + 1) / 2
                                                 : left;
    unrolled<kMostRows>([&](auto less_one) {
      if (height == less_one + 1) tile(row, std::integral_constant<int, less_one + 1>());
    });
    row += height;
  }
}

inline constexpr int kTileWidth = kTileVectors * kLanes;

template <typename V, int kRows>
struct Tile {
  V sums[kRows][kTileVectors];

  HWY_INLINE Tile() {
    each([](V& sum, auto, auto) { sum = hn::Zero(hn::DFromV<V>()); });
  }

  // Calls use(sum, row, first column).
  template <typename Use>
  HWY_INLINE void each(const Use& use) {
    unrolled<kRows * kTileVectors>([&](auto i) {
      use(sums[i / kTileVectors][i % kTileVectors], i / kTileVectors, i % kTileVectors * kLanes);
    });
  }

  // Each step takes one word from each row of x and one row of the panel, and advances both.
  template <typename Dot, int kSteps>
  HWY_INLINE void accumulate(const uint8_t*& x, int64_t pitch, const int32_t*& panel) {
    const hn::DFromV<V> tag;
#pragma GCC unroll 4
    for (int step = 0; step < kSteps; ++step, x += 4, panel += kTileWidth) {
      V weights[kTileVectors];
      unrolled<kTileVectors>([&](auto v) { weights[v] = load(tag, panel + v * kLanes); });
      unrolled<kRows>([&](auto r) {
        const V value = hn::Set(tag, load_unaligned<hn::TFromV<V>>(x + r * pitch));
        unrolled<kTileVectors>(
            [&](auto v) { sums[r][v] = Dot::add(sums[r][v], weights[v], value); });
      });
    }
  }
};

}  // namespace fh::FOOTHILL_ISA
