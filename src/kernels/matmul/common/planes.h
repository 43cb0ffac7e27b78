// Rows of 64 floats in the order of pairs.h's planes, in which a kernel that decodes an
// N-contiguous weight of nibbles in registers finds the columns.
#pragma once

#include "kernels/matmul/common/pairs.h"

namespace fh::FOOTHILL_ISA {

using Planes = std::array<Floats, kCellVectors>;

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

// The two may be the same.
HWY_INLINE void from_plane_order(const float* from, float* to) {
  std::array<Four, kRowVectors> planes;
  unrolled<kCellVectors>([&](auto i) { planes[i / 4][i % 4] = load(kInts, from + i * kLanes); });
  unrolled<kRowVectors>([&](auto v) {
    Four columns = transpose(planes[v]);
    unrolled<4>([&](auto j) {
      store_columns(columns[j], to + column_of(v, j), to + column_of(v, j) + kPieceColumns);
    });
  });
}

// for_each_plane() calls use(plane, values) for a row of INT4, as soon as each plane is decoded.
// load_planes() widens 64 FLOAT16 or BFLOAT16 values.
#if defined(__AVX512BW__)

template <typename Use>
HWY_INLINE void for_each_plane(const uint8_t* codes, const Use& use) {
  const Ints words = pair_halves(hn::ZeroExtendVector(kInts, load(hn::Full256<int32_t>(), codes)));
  unrolled<4>([&](auto j) {
    const Ints indices = j == 0 ? words : hn::ShiftRight<4 * j>(words);
    use(j, as_floats(permute_words(load(kInts, kValues<ACL_INT4>.data()), indices)));
  });
}

HWY_INLINE Planes load_planes(aclDataType type, const uint8_t* table) {
  if (type == ACL_FLOAT16) {
    const auto columns = [&](int v) { return load_floats<ACL_FLOAT16>(table, v * kLanes); };
    return interleave_four<uint32_t, uint64_t>(columns(0), columns(1), columns(2), columns(3));
  }
  alignas(kCacheLine) static constexpr auto kOrder = [] {
    std::array<int32_t, 2 * kLanes> order{};
    for (int i = 0; i < 2 * kLanes; ++i) order[i] = i % 4 * 8 + i % kLanes / 4 * 2 + i / kLanes;
    return order;
  }();
  Ints first = load(kInts, table), second = load(kInts, table + sizeof(Ints));
  Planes wide =
      widen_bfloat16_pairs(permute_words(first, second, load(kInts, kOrder.data())),
                           permute_words(first, second, load(kInts, kOrder.data() + kLanes)));
  return {wide[0], wide[2], wide[1], wide[3]};
}

#else

inline constexpr BytePatch kBytesOfCodes = [] {
  BytePatch table{};
  for (size_t code = 0; code < 16; ++code)
    table.set(code, std::bit_cast<uint32_t>(kValues<ACL_INT4>[code]));
  return table;
}();

// Looks up the two bytes of each code's BFLOAT16, since a conversion would take a multiplier's
// turn.
template <typename Use>
HWY_INLINE void for_each_plane(const uint8_t* codes, const Use& use) {
  unrolled<kRowVectors>([&](auto i) {
    constexpr int kVector = i / 2, kOdd = i % 2;
    const Ints bytes = load(kInts, codes + kVector * sizeof(Ints));
    const Ints nibbles = kOdd == 0 ? low_nibbles(bytes) : high_nibbles(bytes);
    auto pairs = interleave<uint8_t>(look_up(load_table(kBytesOfCodes.low), nibbles),
                                     look_up(load_table(kBytesOfCodes.high), nibbles));
    auto wide = widen_bfloat16_pairs(pairs[0], pairs[1]);
    unrolled<4>([&](auto j) { use(8 * kVector + j % 2 * 4 + j / 2 * 2 + kOdd, wide[j]); });
  });
}

// The first four 16-bit values of each piece, and the last four.
HWY_INLINE std::array<Floats, 2> widen_fours(aclDataType type, Ints values) {
  if (type == ACL_BF16) return interleave<uint16_t>(splat(0.0F), as_floats(values));
  const hn::ScalableTag<uint64_t> tag;
  const auto fours = hn::BitCast(tag, values);
  const auto widen = [](auto v) { return Float16::widen(hn::BitCast(kHalves, hn::LowerHalf(v))); };
  return {widen(hn::ConcatEven(tag, fours, fours)), widen(hn::ConcatOdd(tag, fours, fours))};
}

HWY_INLINE Planes load_planes(aclDataType type, const uint8_t* table) {
  Planes planes;
  unrolled<kRowVectors>([&](auto word) {
    const auto eight = [&](int v) { return load_pieces(kInts, table + 32 * word + 16 * v, 64); };
    // Twice interleaved, the columns are in fours that lie four apart.
    auto once = interleave<uint16_t>(eight(0), eight(1));
    auto twice = interleave<uint16_t>(once[0], once[1]);
    unrolled<2>([&](auto v) {
      auto wide = widen_fours(type, twice[v]);
      unrolled<2>([&](auto j) { planes[4 * word + 2 * v + j] = wide[j]; });
    });
  });
  return planes;
}

#endif

}  // namespace fh::FOOTHILL_ISA
