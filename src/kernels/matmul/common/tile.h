// The register tile of the kernels that broadcast activations against a panel.
#pragma once

#include "kernels/simd/vector.h"

namespace fh::FOOTHILL_ISA {

inline constexpr int kTileWidth = kTileVectors * kLanes;
// A tile that scales each block keeps its totals in registers too: storing them for each block
// costs more than the narrower tile does.
inline constexpr int kScaledTileVectors = 2, kScaledTileWidth = kScaledTileVectors * kLanes;
inline constexpr int kCellVectors = kCellWidth / kLanes;
// The rows that a tile of four vectors can have, and still leave registers to decode them in.
inline constexpr int kDirectRows = kRegisters / 8;

// Calls tile(first row, rows as a constant) over all rows, in tiles of nearly equal height: a
// last tile of one row would leave the multipliers waiting on each other.
template <int kMostRows, typename Use>
HWY_INLINE void for_each_tile(int64_t rows, const Use& tile) {
  for (int64_t row = 0; row < rows;) {
    const int64_t left = rows - row;
    const int64_t height = left >= 3 * kMostRows  ? kMostRows
                           : left > 2 * kMostRows ? (left + 2) / 3
                           : left > kMostRows     ? (left + 1) / 2
                                                  : left;
    unrolled<kMostRows>([&](auto less_one) {
      if (height == less_one + 1) tile(row, std::integral_constant<int, less_one + 1>());
    });
    row += height;
  }
}

template <int64_t kCount>
HWY_INLINE void prefetch_bytes(const void* from) {
  unrolled<ceil_div(kCount, kCacheLine)>(
      [&](auto line) { prefetch(static_cast<const uint8_t*>(from) + line * kCacheLine, true); });
}

// A cell's weights as words, one for each column and step, in slices of kWidth columns.
template <int kWidth>
struct Panel {
  int32_t* words;
  int64_t steps;

  HWY_INLINE int32_t* at(int64_t column, int64_t step = 0) const {
    return words + (column / kWidth * steps + step) * kWidth + column % kWidth;
  }
};

// Where an instruction can take one lane for all, a broadcast would waste a multiplier's turn.
template <typename Dot, typename V>
constexpr bool kMultipliesByLane = requires(V v) {
  Dot::template add_lane<0>(v, v, v);
};

template <typename V, int kRows, int kVectors = kTileVectors>
struct Tile {
  V sums[kRows][kVectors];

  HWY_INLINE Tile() {
    each([](V& sum, auto, auto) { sum = hn::Zero(hn::DFromV<V>()); });
  }

  // Calls use(sum, row, first column).
  template <typename Use>
  HWY_INLINE void each(const Use& use) {
    unrolled<kRows * kVectors>([&](auto i) {
      use(sums[i / kVectors][i % kVectors], i / kVectors, i % kVectors * kLanes);
    });
  }

  // sums_of(row) is where the row's sums for the tile's columns lie.
  template <typename SumsOf>
  HWY_INLINE void add_to(const SumsOf& sums_of) {
    each([&](V sum, int r, int64_t lane) {
      store(hn::Add(sum, load(hn::DFromV<V>(), sums_of(r) + lane)), sums_of(r) + lane);
    });
  }

  // Adds the sums times their columns' scales to rows of 64 totals.
  HWY_INLINE void scale_into(const V* scales, float* totals) {
    each([&](V sum, int r, int64_t lane) {
      float* total = totals + r * kCellWidth + lane;
      store(hn::MulAdd(sum, scales[lane / kLanes], load(kFloats, total)), total);
    });
  }

  // Takes the word at x_of(row) from each row.
  template <typename Dot, typename X>
  HWY_INLINE void step(std::array<V, kVectors> weights, const X& x_of) {
    unrolled<kRows>([&](auto r) {
      const V value = hn::Set(hn::DFromV<V>(), load_unaligned<hn::TFromV<V>>(x_of(r)));
      unrolled<kVectors>([&](auto v) { sums[r][v] = Dot::add(sums[r][v], weights[v], value); });
    });
  }

  // Takes four words from x_of(row) on. weights_of(i) gives the weights that word i meets.
  // The odd words go to `odd`, which may be this tile.
  template <typename Dot, typename WeightsOf, typename X>
  HWY_INLINE void four_steps(const WeightsOf& weights_of, const X& x_of, Tile& odd) {
    if constexpr (kMultipliesByLane<Dot, V>) {
      V words[kRows];
      unrolled<kRows>([&](auto r) { words[r] = load(hn::DFromV<V>(), x_of(r)); });
      unrolled<4>([&](auto i) {
        std::array<V, kVectors> weights = weights_of(i);
        unrolled<kRows * kVectors>([&](auto j) {
          V& sum = (i % 2 == 0 ? sums : odd.sums)[j / kVectors][j % kVectors];
          sum = Dot::template add_lane<i>(sum, weights[j % kVectors], words[j / kVectors]);
        });
      });
    } else {
      unrolled<4>([&](auto i) {
        (i % 2 == 0 ? *this : odd).template step<Dot>(weights_of(i), [&](int r) {
          return reinterpret_cast<const uint8_t*>(x_of(r)) + 4 * i;
        });
      });
    }
  }

  template <typename Dot, typename WeightsOf, typename X>
  HWY_INLINE void four_steps(const WeightsOf& weights_of, const X& x_of) {
    four_steps<Dot>(weights_of, x_of, *this);
  }

  // Takes kSteps words from x_of(row) on, and as many rows of a slice, which it advances.
  template <typename Dot, int kSteps, typename X>
  HWY_INLINE void accumulate(const X& x_of, const int32_t*& slice) {
    const auto next_weights = [&](int /*step*/) {
      std::array<V, kVectors> weights;
      unrolled<kVectors>([&](auto v) { weights[v] = load(hn::DFromV<V>(), slice + v * kLanes); });
      slice += kVectors * kLanes;
      return weights;
    };
    // Emulated vectors make each step a long stretch of code.
    // NOLINTNEXTLINE(misc-redundant-expression): the two differ in other tiers.
    constexpr int kUnroll = HWY_TARGET == HWY_EMU128 ? 1 : kVectors == 2 ? 8 : 4;
#pragma GCC unroll 1
    for (int64_t byte = 0; byte < 4 * kSteps; byte += 4 * kUnroll) {
      const auto at = [&](int r) { return reinterpret_cast<const uint8_t*>(x_of(r)) + byte; };
      if constexpr (kUnroll == 1) step<Dot>(next_weights(0), at);
      unrolled<kUnroll / 4>(
          [&](auto i) { four_steps<Dot>(next_weights, [&](int r) { return at(r) + 16 * i; }); });
    }
  }
};

}  // namespace fh::FOOTHILL_ISA
