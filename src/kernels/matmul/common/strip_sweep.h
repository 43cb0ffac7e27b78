// Multiplies INT8 rows by a strip of an N-contiguous NZ weight, with byte dot products.
#pragma once

#include "kernels/matmul/common/decoders.h"
#include "kernels/matmul/common/tile.h"

namespace fh::FOOTHILL_ISA {

// A tile takes two vectors' worth of the 32 bytes in each row of a strip.
inline constexpr int kStripParts = kRunVectors / 2;

template <int kRows, int kVectors>
using StripSums = std::array<Tile<Ints, kRows, kVectors>, kStripParts>;

// Four rows of a part. Each word has the same byte of all four.
template <int kPart>
HWY_INLINE std::array<Ints, 2> quads_of_strip(const uint8_t* codes) {
#if defined(__AVX512F__)
  alignas(kCacheLine) static constexpr auto kWordOrder = [] {
    std::array<int32_t, 2 * kLanes> order{};
    for (int i = 0; i < 2 * kLanes; ++i) order[i] = i % 4 * 8 + i / 4;
    return order;
  }();
  alignas(16) static constexpr ByteTable kByteOrder = {0, 4, 8,  12, 1, 5, 9,  13,
                                                       2, 6, 10, 14, 3, 7, 11, 15};
  const Bytes byte_order = load_table(kByteOrder);
  const Ints first = in_register(load(kInts, codes)),
             second = in_register(load(kInts, codes + sizeof(Ints)));
  const auto half = [&](int64_t lane) {
    const Ints words = permute_words(first, second, load(kInts, kWordOrder.data() + lane));
    return as_ints(hn::TableLookupBytes(hn::BitCast(kBytes, words), byte_order));
  };
  return {half(0), half(kLanes)};
#else
  const auto row = [&](int k) { return load(kInts, codes + k * kRunBytes + kPart / 2 * 16); };
  return interleave<uint16_t>(interleave<uint8_t>(row(0), row(1))[kPart % 2],
                              interleave<uint8_t>(row(2), row(3))[kPart % 2]);
#endif
}

// Reorders the sums of a part's two vectors, so that vector v is for the bytes from first_byte()
// on.
HWY_INLINE std::array<Ints, 2> in_byte_order(Ints first, Ints second) {
  if constexpr (kLanes != 8) return {first, second};
  return {hn::ConcatLowerLower(kInts, second, first), hn::ConcatUpperUpper(kInts, second, first)};
}
constexpr int first_byte(int part, int v) { return 8 * part + v * (kLanes == 4 ? 4 : 16); }

// Adds one block. weights_of(quads) decodes, x_of(row) has the row's 32 bytes, and fetch(first
// byte, lines as a constant) is called for each line of the block once.
template <int kRows, int kVectors, typename WeightsOf, typename X, typename Fetch>
HWY_INLINE void add_strip_block(std::array<Tile<Ints, kRows, kVectors>, kStripParts>& sums,
                                const uint8_t* codes, const WeightsOf& weights_of, const X& x_of,
                                const Fetch& fetch) {
  constexpr std::integral_constant<int, 4 / kStripParts> kLines;
  unrolled<kStripParts>([&](auto part) {
    Tile<Ints, kRows, kVectors> dots;
    if constexpr (ByteDot::kIsWide) dots = sums[part];
#pragma GCC unroll 1
    for (int k = 0; k < kBlock; k += 16) {
      const uint8_t* rows = opaque(codes + k * kRunBytes);
      dots.template four_steps<ByteDot>(
          [&](auto quad) {
            if constexpr (quad % 2 == 0)
              fetch(codes + (4 * part + k / 8 + quad / 2) * kLines * kCacheLine, kLines);
            return weights_of(quads_of_strip<part>(rows + 4 * quad * kRunBytes));
          },
          [&](int r) { return x_of(r) + k; });
    }
    sums[part].each([&](Ints& sum, int r, int64_t lane) {
      const Ints dot = dots.sums[r][lane / kLanes];
      sum = ByteDot::kIsWide ? dot : hn::Add(sum, ByteDot::finish(dot));
    });
  });
}

}  // namespace fh::FOOTHILL_ISA
