// A 256-bit row of INT4, and its 16-bit tables, as floats in the order of pairs.h's planes.
#pragma once

#include "kernels/matmul/decoders.h"

namespace fh::FOOTHILL_ISA::row_planes {

static_assert(kLanes == 8);
using Planes = std::array<Floats, 8>;

inline constexpr BytePatch kBytesOfCodes = [] {
  BytePatch table{};
  for (size_t code = 0; code < 16; ++code)
    table.set(code, std::bit_cast<uint32_t>(kValues<ACL_INT4>[code]));
  return table;
}();

// Looks up the two bytes of each code's BFLOAT16, since a conversion would take a multiplier's
// turn. Calls use(plane, values) at once, as eight planes and their sums outnumber the registers.
template <typename Use>
HWY_INLINE void decode_row(Ints codes, const Use& use) {
  unrolled<2>([&](auto odd) {
    const Ints nibbles = odd == 0 ? low_nibbles(codes) : high_nibbles(codes);
    auto pairs = interleave<uint8_t>(look_up(load_table(kBytesOfCodes.low), nibbles),
                                     look_up(load_table(kBytesOfCodes.high), nibbles));
    auto wide = widen_bfloat16_pairs(pairs[0], pairs[1]);
    unrolled<4>([&](auto j) { use(j % 2 * 4 + j / 2 * 2 + odd, wide[j]); });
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

HWY_INLINE Planes load_table_planes(aclDataType type, const uint8_t* table) {
  Planes planes;
  unrolled<2>([&](auto half) {
    const auto eight = [&](int v) { return load_pieces(kInts, table + 32 * half + 16 * v, 64); };
    // Twice interleaved, the columns are in fours that lie four apart.
    auto once = interleave<uint16_t>(eight(0), eight(1));
    auto twice = interleave<uint16_t>(once[0], once[1]);
    unrolled<2>([&](auto v) {
      auto wide = widen_fours(type, twice[v]);
      unrolled<2>([&](auto j) { planes[4 * half + 2 * v + j] = wide[j]; });
    });
  });
  return planes;
}

}  // namespace fh::FOOTHILL_ISA::row_planes
