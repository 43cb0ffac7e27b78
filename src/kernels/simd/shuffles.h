// Moves values between lanes, a 16-byte piece at a time.
#pragma once

#include "kernels/simd/codecs.h"

namespace fh::FOOTHILL_ISA {

// Joins 16-byte pieces that lie `step` apart.
template <typename D>
HWY_INLINE hn::Vec<D> load_pieces(D tag, const uint8_t* from, int64_t step) {
  constexpr int64_t kPieces = hn::MaxLanes(D()) * sizeof(hn::TFromD<D>) / 16;
  if constexpr (kPieces == 1) {
    return load(tag, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(tag, load_pieces(half, from + kPieces / 2 * step, step),
                       load_pieces(half, from, step));
  }
}

template <typename V>
HWY_INLINE void store_pieces(V v, uint8_t* to, int64_t step) {
  constexpr int64_t kPieces = sizeof(V) / 16;
  if constexpr (kPieces == 1) {
    store(v, to);
  } else {
    const hn::Half<hn::DFromV<V>> half;
    store_pieces(hn::LowerHalf(half, v), to, step);
    store_pieces(hn::UpperHalf(half, v), to + kPieces / 2 * step, step);
  }
}

template <typename V>
HWY_INLINE hn::Vec128<hn::TFromV<V>> sum_of_pieces(V v) {
  if constexpr (sizeof(V) == 16) {
    return v;
  } else {
    const hn::Half<hn::DFromV<V>> half;
    return sum_of_pieces(hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

// Interleaves lanes of type T within each 16-byte piece.
template <typename T, typename V>
HWY_INLINE std::array<V, 2> interleave(V a, V b) {
  const hn::DFromV<V> tag;
  const hn::Repartition<T, hn::DFromV<V>> lanes;
  return {
      hn::BitCast(tag, hn::InterleaveLower(lanes, hn::BitCast(lanes, a), hn::BitCast(lanes, b))),
      hn::BitCast(tag, hn::InterleaveUpper(lanes, hn::BitCast(lanes, a), hn::BitCast(lanes, b)))};
}

template <typename Narrow, typename Wide, typename V>
HWY_INLINE std::array<V, 4> interleave_four(V a, V b, V c, V d) {
  auto ab = interleave<Narrow>(a, b), cd = interleave<Narrow>(c, d);
  auto low = interleave<Wide>(ab[0], cd[0]), high = interleave<Wide>(ab[1], cd[1]);
  return {low[0], low[1], high[0], high[1]};
}

// Lane j is the sum of the lanes of vector j, of four.
template <typename V>
HWY_INLINE hn::Vec128<hn::TFromV<V>> sum_each(const V* four) {
  auto ab = interleave<uint32_t>(four[0], four[1]), cd = interleave<uint32_t>(four[2], four[3]);
  auto all = interleave<uint64_t>(hn::Add(ab[0], ab[1]), hn::Add(cd[0], cd[1]));
  return sum_of_pieces(hn::Add(all[0], all[1]));
}

// 16 bytes of each of kLanes rows. Lane r of vector w is word w of row r.
HWY_INLINE std::array<Ints, 4> transpose_words(const uint8_t* from, int64_t pitch) {
  const auto rows = [&](int first) { return load_pieces(kInts, from + first * pitch, 4 * pitch); };
  return interleave_four<uint32_t, uint64_t>(rows(0), rows(1), rows(2), rows(3));
}

}  // namespace fh::FOOTHILL_ISA
