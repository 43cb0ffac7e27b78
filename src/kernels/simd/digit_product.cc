// A few rows of 16-bit activations times 4-bit weights, with byte dot products.
//
// Converting each nibble to a float would take longer than memory needs to deliver it. Instead a
// block of activations is written, exactly, as integers of two or three signed bytes ("digits")
// times one power of two. Values that this cannot hold, being tiny beside the block's peak or not
// finite, stay "loose" and are multiplied as floats. So no activation is ever rounded.
#include <bit>

#include "kernels/simd/decoders.h"
#include "kernels/simd/entries.h"

namespace fh::FOOTHILL_ISA {
namespace {

constexpr int kMostDigits = 3;
// Three digits stop at 21 bits, so that a block's dot product fits in 32 bits with any zero point.
constexpr int kTwoDigitBits = 15, kThreeDigitBits = 21;
// Beyond this many loose values a third digit is cheaper.
constexpr int kMostLoose = 2;
constexpr int kInt4Lift = 8;

struct DigitBlock {
  uint8_t digits[kMostDigits][kBlock];
  int32_t starts[kMostDigits];  // Cancel the lift that makes the weight's codes unsigned.
  int32_t sum;                  // Of the integers.
  float step;
  int16_t digit_count, loose_count;
  // Float bits. A 16-bit value leaves the low ones free to hold its position.
  uint32_t loose[kBlock];
};

struct Integers {
  Ints values[kBlock / kLanes];
  uint32_t loose = 0;  // A bit for each position.
  int exponent;
};

HWY_INLINE Integers to_integers(const float* x, int peak_exponent, int bits) {
  Integers result;
  result.exponent = std::max(peak_exponent + 1 - bits, -126);
  const Floats step = splat(power_of_two(result.exponent)),
               inverse = splat(power_of_two(-result.exponent));
  const Floats largest = splat(bits == kTwoDigitBits ? 127.0F * 257 : 0x1p21F),
               anchor = splat(0x1.8p23F);
  unrolled<kBlock / kLanes>([&](auto v) {
    const Floats value = load(kFloats, x + v * kLanes);
    const Floats anchored = hn::MulAdd(value, inverse, anchor);
    const Floats whole = hn::Sub(anchored, anchor);
    const auto exact =
        hn::And(hn::Eq(hn::Mul(whole, step), value), hn::Le(hn::Abs(whole), largest));
    result.values[v] = hn::Sub(as_ints(hn::IfThenElse(exact, anchored, anchor)), as_ints(anchor));
    uint8_t mask[8] = {};
    hn::StoreMaskBits(kFloats, hn::Not(exact), mask);
    result.loose |= load_unaligned<uint32_t>(mask) << v * kLanes;
  });
  return result;
}

HWY_INLINE int32_t sum_of_lanes(Ints v) { return hn::GetLane(hn::SumOfLanes(kInts, v)); }

HWY_INLINE void write_digits(Integers integers, int lift, DigitBlock& out) {
  // Lanes 0 and 1 of each four count once, lanes 2 and 3 in the upper half of the sum.
  const auto upper_pair = hn::TestBit(hn::Iota(kInts, 0), splat(2));
  out.sum = 0;
  for (int digit = 0; digit < out.digit_count; ++digit) {
    Ints sums = splat(0);
    unrolled<kBlock / kLanes>([&](auto v) {
      const Ints low = hn::ShiftRight<24>(hn::ShiftLeft<24>(integers.values[v]));
      store_codes<8>(low, out.digits[digit], v * kLanes, Whole());
      sums = hn::Add(sums, low);
      integers.values[v] = hn::ShiftRight<8>(hn::Sub(integers.values[v], low));
    });
    const int32_t both = sum_of_lanes(hn::IfThenElse(upper_pair, hn::ShiftLeft<16>(sums), sums));
    const int32_t low = static_cast<int16_t>(both), high = (both - low) >> 16;
    out.starts[digit] = ByteDot::start(-lift * low, -lift * high);
    out.sum += (low + high) * (1 << 8 * digit);
  }
}

FOOTHILL_KERNEL void prepare(const ActivationRun& run, uint8_t* prepared) {
  for (int64_t block = 0; block < run.blocks; ++block) {
    alignas(kCacheLine) float x[kBlock];
    widen_like_weight(run, block, x);
    Ints peak = splat(0);
    for (int i = 0; i < kBlock; i += kLanes)
      peak = hn::Max(peak, magnitude_bits(load(kFloats, x + i)));
    const int peak_exponent = (largest_lane(peak) >> 23) - 127;

    auto& out = reinterpret_cast<DigitBlock*>(prepared)[block];
    Integers integers = to_integers(x, peak_exponent, kTwoDigitBits);
    out.digit_count = std::popcount(integers.loose) <= kMostLoose ? 2 : 3;
    if (out.digit_count == 3) integers = to_integers(x, peak_exponent, kThreeDigitBits);
    write_digits(integers, run.weight_type == ACL_INT4 ? kInt4Lift : kE2M1Lift, out);
    out.step = power_of_two(integers.exponent) * unit_of(run.weight_type);
    out.loose_count = 0;
    for (uint32_t rest = integers.loose; rest != 0; rest &= rest - 1) {
      const int position = std::countr_zero(rest);
      out.loose[out.loose_count++] = std::bit_cast<uint32_t>(x[position]) | position;
    }
  }
}

using Pair = std::array<Ints, 2>;

// The two orientations differ in how they stage packed words and pair up columns. A stage is a
// few blocks of a few pairs of vectors; nibbles(block, pair, quad) gives one quad of each vector.
struct StagedRows {
  static constexpr int kBlocks = 1, kPairs = kRunVectors;
  Ints words[kQuadsPerBlock][kPairs];

  HWY_INLINE void fill(const Cell& cell, int64_t first_block, int64_t /*blocks*/,
                       int64_t /*column*/, Ints flip) {
    for (int quad = 0; quad < kQuadsPerBlock; ++quad) {
      const auto run = interleave_nibble_rows(cell, first_block * kQuadsPerBlock + quad);
      unrolled<kPairs>([&](auto pair) { words[quad][pair] = hn::Xor(run[pair], flip); });
    }
  }
  HWY_INLINE Pair nibbles(int64_t /*block*/, int pair, int quad) const {
    return {low_nibbles(words[quad][pair]), high_nibbles(words[quad][pair])};
  }
  static HWY_INLINE Pair in_column_order(const Pair& pair) { return zip(pair[0], pair[1]); }
};

struct StagedColumns {
  static constexpr int kBlocks = 4, kPairs = 1;  // A whole cache line of each column.
  Ints words[kBlocks][4][2];

  HWY_INLINE void fill(const Cell& cell, int64_t first_block, int64_t blocks, int64_t column,
                       Ints flip) {
    for (int side = 0; side < 2; ++side) {
      for (int64_t block = 0; block < blocks; ++block) {
        const auto four = transpose_words(
            cell.address(column + side * kLanes, (first_block + block) * 16), cell.row_pitch);
        unrolled<4>([&](auto word) { words[block][word][side] = hn::Xor(four[word], flip); });
      }
    }
  }
  HWY_INLINE Pair nibbles(int64_t block, int /*pair*/, int quad) const {
    const Ints* two = words[block][quad >> 1];
    return {low_nibbles(hn::ShiftRightSame(two[0], quad % 2 * 4)),
            low_nibbles(hn::ShiftRightSame(two[1], quad % 2 * 4))};
  }
  static HWY_INLINE Pair in_column_order(const Pair& pair) { return pair; }
};

// codes(quad) gives lifted codes. The result is the exact dot product of each column.
template <int kDigits, typename Codes>
HWY_INLINE Pair integer_dots(const DigitBlock& x, const Codes& codes) {
  Ints sums[kDigits][2];
  unrolled<kDigits>([&](auto digit) { sums[digit][0] = sums[digit][1] = splat(x.starts[digit]); });
  unrolled<kQuadsPerBlock>([&](auto quad) {
    const Pair weights = codes(quad);
    unrolled<kDigits>([&](auto digit) {
      const Ints bytes = splat_word(x.digits[digit] + quad * 4);
      unrolled<2>([&](auto side) {
        sums[digit][side] = ByteDot::add(sums[digit][side], weights[side], bytes);
      });
    });
  });
  Pair dots;
  unrolled<2>([&](auto side) {
    dots[side] = ByteDot::finish(sums[0][side]);
    unrolled<kDigits - 1>([&](auto lower) {
      dots[side] = hn::Add(dots[side],
                           hn::ShiftLeft<8 * (lower + 1)>(ByteDot::finish(sums[lower + 1][side])));
    });
  });
  return dots;
}

// Adds one block times 2 * kLanes columns to their sums.
template <aclDataType kType, bool kOffsets, typename Stage, typename Codes>
HWY_INLINE void add_block(const DigitBlock& x, const Codes& codes, const float* scales,
                          const float* offsets, float* sums) {
  constexpr int kLift = kType == ACL_INT4 ? kInt4Lift : kE2M1Lift;
  const Pair dots = Stage::in_column_order(x.digit_count == 2 ? integer_dots<2>(x, codes)
                                                              : integer_dots<3>(x, codes));
  Floats products[2];
  unrolled<2>([&](auto side) {
    Floats dot = to_floats(dots[side]);
    if constexpr (kOffsets) {
      // The offset's whole part joins the integers, or a weight that it cancels would leave noise.
      const Floats offset =
          hn::Mul(load(kFloats, offsets + side * kLanes), splat(1 / unit_of(kType)));
      const Floats near = hn::IfThenElseZero(hn::Le(hn::Abs(offset), splat(kLift + 0.5F)), offset);
      const Floats anchor = splat(0x1.8p23F), anchored = hn::Add(near, anchor);
      const Ints whole = hn::Sub(as_ints(anchored), as_ints(anchor));
      dot = to_floats(hn::Add(dots[side], hn::Mul(whole, splat(x.sum))));
      dot = hn::MulAdd(hn::Sub(offset, hn::Sub(anchored, anchor)), splat(static_cast<float>(x.sum)),
                       dot);
    }
    products[side] = hn::Mul(dot, splat(x.step));
  });
  for (int i = 0; i < x.loose_count; ++i) {
    const int position = static_cast<int>(x.loose[i] % kBlock);
    const Floats value = as_floats(splat(x.loose[i] - position));
    const Pair quads = Stage::in_column_order(codes(position / 4));
    unrolled<2>([&](auto side) {
      const Ints code = hn::And(hn::ShiftRightSame(quads[side], position % 4 * 8), splat(0xFF));
      Floats weight = to_floats(hn::Sub(code, splat(kLift)));
      if constexpr (kType != ACL_INT4) weight = hn::Mul(weight, splat(unit_of(kType)));
      if constexpr (kOffsets) weight = hn::Add(weight, load(kFloats, offsets + side * kLanes));
      products[side] = hn::MulAdd(value, weight, products[side]);
    });
  }
  unrolled<2>([&](auto side) {
    float* sum = sums + side * kLanes;
    store(hn::MulAdd(products[side], load(kFloats, scales + side * kLanes), load(kFloats, sum)),
          sum);
  });
}

template <aclDataType kType, bool kOffsets, typename Stage>
FOOTHILL_KERNEL void multiply_staged(const Multiplication& job) {
  constexpr int64_t kStageWidth = Stage::kPairs * 2 * kLanes;
  const Cell cell = job.cell;
  const Bytes lifted = load_table(kLiftedE2M1);
  const Ints flip = splat(kType == ACL_INT4 ? 0x88888888 : 0U);
  Prefetcher prefetcher = job.prefetcher;
  Stage stage;
  for (int64_t first_column = 0; first_column < kCellWidth; first_column += kStageWidth) {
    for (int64_t first_block = 0; first_block < cell.blocks; first_block += Stage::kBlocks) {
      const int64_t blocks = std::min<int64_t>(Stage::kBlocks, cell.blocks - first_block);
      stage.fill(cell, first_block, blocks, first_column, flip);
      for (int64_t row = 0; row < job.rows; ++row) {
        const auto* x =
            reinterpret_cast<const DigitBlock*>(job.prepared + row * job.prepared_pitch) +
            first_block;
        for (int64_t unit = 0; unit < blocks * Stage::kPairs; ++unit) {
          const int64_t block = unit / Stage::kPairs;
          const auto pair = static_cast<int>(unit % Stage::kPairs);
          const auto codes = [&](int quad) {
            const Pair nibbles = stage.nibbles(block, pair, quad);
            return kType == ACL_INT4
                       ? nibbles
                       : Pair{look_up(lifted, nibbles[0]), look_up(lifted, nibbles[1])};
          };
          const int64_t column = first_column + pair * 2 * kLanes,
                        entry = cell.table_row(first_block + block) + column;
          if (row == 0) prefetcher.advance(kLanes / 2);
          add_block<kType, kOffsets, Stage>(x[block], codes, cell.scales + entry,
                                            kOffsets ? cell.offsets + entry : nullptr,
                                            job.sums + row * kCellWidth + column);
        }
      }
    }
  }
  job.prefetcher = prefetcher;
}

template <typename Stage>
void multiply_oriented(const Multiplication& job) {
  with_type<ACL_INT4, ACL_FLOAT4_E2M1>(job.cell.type, [&](auto tag) {
    job.cell.offsets != nullptr ? multiply_staged<tag(), true, Stage>(job)
                                : multiply_staged<tag(), false, Stage>(job);
  });
}

void multiply(const Multiplication& job) {
  job.cell.k_contiguous ? multiply_oriented<StagedColumns>(job)
                        : multiply_oriented<StagedRows>(job);
}

}  // namespace

constinit const Product kFewDigitsProduct{"int8-digits",      kMaxCellBlocks, 0,
                                          sizeof(DigitBlock), prepare,        multiply};

}  // namespace fh::FOOTHILL_ISA
