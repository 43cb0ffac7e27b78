// A few rows of 16-bit activations times 4-bit weights, straight from the caller's bytes.
// Converting each nibble to a float would take longer than memory needs to deliver it, so the
// activations become integers instead.
#include "kernels/matmul/decoders.h"
#include "kernels/matmul/fixed_point.h"

namespace fh::FOOTHILL_ISA {
namespace {

using Four = std::array<Ints, 4>;

// Flipping the sign bit makes a nibble unsigned, and this much larger.
constexpr int kInt4Lift = 8;

template <int kBits>
HWY_INLINE Ints shift_halves(Ints v) {
  return as_ints(hn::ShiftRight<kBits>(hn::BitCast(hn::ScalableTag<uint16_t>(), v)));
}

// Plane j holds the lifted nibble j of each 16-bit half.
HWY_INLINE Four e2m1_planes(Ints words) {
  const Bytes table = load_table(kLiftedE2M1);
  const Ints even = look_up(table, low_nibbles(words)), odd = look_up(table, high_nibbles(words));
  return {hn::And(even, splat(0x00FF00FF)), hn::And(odd, splat(0x00FF00FF)), shift_halves<8>(even),
          shift_halves<8>(odd)};
}

// The value of each lane's top nibble, doubled for E2M1.
template <aclDataType kType>
HWY_INLINE Ints top_nibble(Ints top) {
  if constexpr (kType == ACL_INT4) return hn::ShiftRight<28>(top);
  return hn::ShiftRight<24>(look_up(load_table(kSignedE2M1), high_nibbles(top)));
}

// The offsets of one vector of columns, or nothing. The whole part joins the integers: added
// later, it would leave noise where it cancels a weight.
template <aclDataType kType, bool kOffsets>
class Offset {
 public:
  Offset() = default;
  HWY_INLINE explicit Offset(Floats offset) {
    offset = hn::Mul(offset, splat(1 / unit_of(kType)));
    const Floats anchor = splat(0x1.8p23F);
    const Floats anchored =
        hn::Add(hn::IfThenElseZero(hn::Le(hn::Abs(offset), splat(16.0F)), offset), anchor);
    whole_ = hn::Sub(as_ints(anchored), as_ints(anchor));
    fraction_ = hn::Sub(offset, hn::Sub(anchored, anchor));
  }

  // In units of the block's step.
  HWY_INLINE Floats of_dot(Ints dot, const FixedBlock& x) const {
    if constexpr (!kOffsets) return to_floats(dot);
    return hn::MulAdd(fraction_, to_floats(splat(x.sum)),
                      to_floats(hn::Add(dot, hn::Mul(whole_, splat(x.sum)))));
  }

  HWY_INLINE Floats of_weight(Ints code) const {
    const Floats weight =
        kOffsets ? hn::Add(to_floats(hn::Add(code, whole_)), fraction_) : to_floats(code);
    return kType == ACL_INT4 ? weight : hn::Mul(weight, splat(unit_of(kType)));
  }

 private:
  Ints whole_;
  Floats fraction_;
};

HWY_INLINE bool starts_group(const Cell& cell, int64_t block) {
  return block == 0 || block == cell.blocks ||
         cell.group_of_block[block] != cell.group_of_block[block - 1];
}

// In an N-contiguous cell a word takes 16 bits, four columns, from each of two rows. The 16-byte
// piece p of vector v then covers the 16 columns from 16 * v + kPieceColumns * p.
constexpr int kRowVectors = kCellWidth / 4 / kLanes;
constexpr int64_t kPieceColumns = kCellWidth / (kLanes / 4);

template <int64_t kVectorLanes = kLanes>
HWY_INLINE std::array<Ints, kRowVectors> pair_rows(const uint8_t* first, const uint8_t* second) {
  const hn::CappedTag<int32_t, std::min<int64_t>(kVectorLanes, 8)> tag;
  auto w = interleave<uint16_t>(load(tag, first), load(tag, second));
  if constexpr (kVectorLanes == 4) {
    auto rest = interleave<uint16_t>(load(tag, first + 16), load(tag, second + 16));
    return {w[0], w[1], rest[0], rest[1]};
  } else if constexpr (kVectorLanes == 8) {
    return {w[0], w[1]};
  } else {
    return {hn::Combine(kInts, hn::ConcatUpperUpper(tag, w[1], w[0]),
                        hn::ConcatLowerLower(tag, w[1], w[0]))};
  }
}

// dots[v][j] is the exact dot product of the columns in nibble j of vector v.
template <aclDataType kType>
HWY_INLINE void dots_of_rows(const uint8_t* rows, int64_t pitch, const FixedBlock& x,
                             Prefetcher& prefetcher, Four* dots) {
  unrolled<4 * kRowVectors>([&](auto i) { dots[i / 4][i % 4] = splat(0); });
#pragma GCC unroll 1
  for (int k = 0; k < kBlock; k += 8, rows += 8 * pitch) {
    prefetcher.advance<4>();
    unrolled<4>([&](auto pair) {
      auto words = pair_rows(rows + pair * pitch, rows + (pair + 4) * pitch);
      const Ints values = splat_word(x.integers + k + 2 * pair);
      unrolled<kRowVectors>([&](auto v) {
        if constexpr (kType == ACL_INT4) {
          // No masks: each shift leaves the higher nibbles in, to be subtracted below.
          const Shorts halves = hn::BitCast(kShorts, hn::Xor(words[v], splat(0x08880888)));
          unrolled<4>([&](auto j) {
            dots[v][j] = ShortDot::add(
                dots[v][j], j == 0 ? as_ints(halves) : as_ints(hn::ShiftRight<4 * j>(halves)),
                values);
          });
        } else {
          Four planes = e2m1_planes(words[v]);
          unrolled<4>([&](auto j) { dots[v][j] = ShortDot::add(dots[v][j], planes[j], values); });
        }
      });
    });
  }
  // The sums may have wrapped, but these differences fit and so come out right.
  const Ints correction = splat(x.correction);
  unrolled<4 * kRowVectors>([&](auto i) {
    Four& four = dots[i / 4];
    if constexpr (kType != ACL_INT4) {
      four[i % 4] = hn::Add(four[i % 4], correction);
    } else if constexpr (i % 4 < 3) {
      four[i % 4] = hn::Sub(hn::Add(four[i % 4], correction), hn::ShiftLeft<4>(four[i % 4 + 1]));
    }
  });
}

// kPitch is the row pitch where that is known, as in NZ, which frees the address registers.
template <aclDataType kType, bool kOffsets, int64_t kPitch>
FOOTHILL_KERNEL void multiply_rows(const Multiplication& job, const FixedBlock* x, float* sums) {
  const Cell& cell = job.cell;
  const int64_t pitch = kPitch != 0 ? kPitch : cell.row_pitch;
  const auto columns_of = [](const float* table, int v, int i) {
    return load_pieces(kInts, reinterpret_cast<const uint8_t*>(table + 16 * v + 4 * i),
                       kPieceColumns * 4);
  };
  Prefetcher prefetcher = job.prefetcher;
  Offset<kType, kOffsets> offsets[4 * kRowVectors];
  Floats group[4 * kRowVectors];  // The sums of a group, before its scale.
  unrolled<4 * kRowVectors>([&](auto i) { group[i] = splat(0.0F); });
  for (int64_t block = 0; block < cell.blocks; ++block, ++x) {
    if (kOffsets && starts_group(cell, block)) {
      unrolled<kRowVectors>([&](auto v) {
        const float* table = cell.offsets + cell.table_row(block);
        Four four =
            interleave_four<uint32_t, uint64_t>(columns_of(table, v, 0), columns_of(table, v, 1),
                                                columns_of(table, v, 2), columns_of(table, v, 3));
        unrolled<4>(
            [&](auto j) { offsets[4 * v + j] = Offset<kType, kOffsets>(as_floats(four[j])); });
      });
    }
    const uint8_t* rows = cell.codes + block * kBlock * pitch;
    Four dots[kRowVectors];
    dots_of_rows<kType>(rows, pitch, *x, prefetcher, dots);
    unrolled<4 * kRowVectors>([&](auto i) {
      group[i] = hn::MulAdd(offsets[i].of_dot(dots[i / 4][i % 4], *x), splat(x->step), group[i]);
    });
    for (int loose = 0; loose < x->loose_count; ++loose) {
      const uint8_t* row = rows + x->loose_position(loose) * pitch;
      auto words = pair_rows(row, row);
      unrolled<4 * kRowVectors>([&](auto i) {
        group[i] = hn::MulAdd(
            offsets[i].of_weight(top_nibble<kType>(hn::ShiftLeft<12 - i % 4 * 4>(words[i / 4]))),
            splat(x->loose_value(loose)), group[i]);
      });
    }
    if (!starts_group(cell, block + 1)) continue;
    unrolled<kRowVectors>([&](auto v) {
      Four totals =
          interleave_four<uint32_t, uint64_t>(as_ints(group[4 * v]), as_ints(group[4 * v + 1]),
                                              as_ints(group[4 * v + 2]), as_ints(group[4 * v + 3]));
      unrolled<4>([&](auto i) {
        group[4 * v + i] = splat(0.0F);
        const Floats scale = as_floats(columns_of(cell.scales + cell.table_row(block), v, i));
        store_pieces(hn::MulAdd(as_floats(totals[i]), scale, as_floats(columns_of(sums, v, i))),
                     reinterpret_cast<uint8_t*>(sums + 16 * v + 4 * i), kPieceColumns * 4);
      });
    });
  }
  job.prefetcher = prefetcher;
}

// In a K-contiguous cell a lane is a column, and each of its four words has eight k.
template <aclDataType kType>
HWY_INLINE Ints dot_of_columns(const Four& words, const FixedBlock& x) {
  Ints ones = splat(x.correction), sixteens = splat(0), more = splat(0);
  unrolled<4>([&](auto w) {
    const auto values = [&](int pair) { return splat_word(x.integers + 8 * w + 2 * pair); };
    if constexpr (kType == ACL_INT4) {
      // The middle nibbles are multiplied where they stand, and shifted down once at the end.
      const Ints lifted = hn::Xor(words[w], splat(0x88888888));
      ones = ShortDot::add(ones, hn::And(lifted, splat(0x000F000F)), values(0));
      sixteens = ShortDot::add(sixteens, hn::And(lifted, splat(0x00F000F0)), values(1));
      more = ShortDot::add(more, hn::And(lifted, splat(0x0F000F00)), values(2));
      ones = ShortDot::add(ones, shift_halves<12>(lifted), values(3));
    } else {
      Four planes = e2m1_planes(words[w]);
      unrolled<4>([&](auto j) { ones = ShortDot::add(ones, planes[j], values(j)); });
    }
  });
  return hn::Add(ones, hn::Add(hn::ShiftRight<4>(sixteens), hn::ShiftRight<8>(more)));
}

// A cell's loose values in one list, which keeps their branches out of the loop over blocks.
struct LooseValues {
  struct Entry {
    float value;
    int32_t shift;
    int16_t word, table_row;
  };
  Entry entries[kMaxCellBlocks * kBlock];
  int count = 0;

  HWY_INLINE LooseValues(const Cell& cell, const FixedBlock* x) {
    for (int64_t block = 0; block < cell.blocks; ++block) {
      for (int i = 0; i < x[block].loose_count; ++i) {
        const int k = x[block].loose_position(i);
        entries[count++] = {x[block].loose_value(i), 28 - k % 8 * 4,
                            static_cast<int16_t>(block * 4 + k / 8),
                            static_cast<int16_t>(cell.table_row(block))};
      }
    }
  }
};

template <aclDataType kType, bool kOffsets>
FOOTHILL_KERNEL void multiply_columns(const Multiplication& job, const FixedBlock* x, float* sums) {
  const Cell cell = job.cell;
  const LooseValues loose(cell, x);
  Prefetcher prefetcher = job.prefetcher;
  for (int64_t column = 0; column < kCellWidth; column += kLanes) {
    const float* scales = cell.scales + column;
    const auto offset_at = [&](int64_t table_row) {
      return kOffsets ? load(kFloats, cell.offsets + table_row + column) : splat(0.0F);
    };
    Floats sum = load(kFloats, sums + column), loose_sum = splat(0.0F);
    Ints kept[kMaxCellBlocks * 4];
    for_each_piece(cell, column, cell.blocks, [&](int64_t block, Four& words) {
      prefetcher.advance<kLanes / 4>();
      unrolled<4>([&](auto w) { kept[block * 4 + w] = words[w]; });
      const Floats dot = Offset<kType, kOffsets>(offset_at(cell.table_row(block)))
                             .of_dot(dot_of_columns<kType>(words, x[block]), x[block]);
      sum = hn::MulAdd(hn::Mul(dot, splat(x[block].step)),
                       load(kFloats, scales + cell.table_row(block)), sum);
    });
    for (int i = 0; i < loose.count; ++i) {
      const LooseValues::Entry& entry = loose.entries[i];
      const Floats weight =
          Offset<kType, kOffsets>(offset_at(entry.table_row))
              .of_weight(top_nibble<kType>(hn::Shl(kept[entry.word], splat(entry.shift))));
      loose_sum = hn::MulAdd(hn::Mul(weight, load(kFloats, scales + entry.table_row)),
                             splat(entry.value), loose_sum);
    }
    store(hn::Add(sum, loose_sum), sums + column);
  }
  job.prefetcher = prefetcher;
}

template <aclDataType kType, bool kOffsets>
void multiply_typed(const Multiplication& job) {
  const auto kernel = job.cell.k_contiguous             ? multiply_columns<kType, kOffsets>
                      : job.cell.row_pitch == kRunBytes ? multiply_rows<kType, kOffsets, kRunBytes>
                                                        : multiply_rows<kType, kOffsets, 0>;
  for (int64_t row = 0; row < job.rows; ++row) {
    kernel(job, reinterpret_cast<const FixedBlock*>(job.prepared + row * job.prepared_pitch),
           job.sums + row * kCellWidth);
  }
}

void multiply(const Multiplication& job) {
  with_type<ACL_INT4, ACL_FLOAT4_E2M1>(job.cell.type, [&](auto tag) {
    job.cell.offsets != nullptr ? multiply_typed<tag(), true>(job)
                                : multiply_typed<tag(), false>(job);
  });
}

FOOTHILL_KERNEL void prepare(const ActivationRun& run, uint8_t* prepared) {
  for (int64_t block = 0; block < run.blocks; ++block)
    to_fixed_point(run, block, run.weight_type == ACL_INT4 ? kInt4Lift : kE2M1Lift,
                   reinterpret_cast<FixedBlock*>(prepared)[block]);
}

}  // namespace

extern constinit const Product fixed_point_direct{
    .name = "int16-direct",
    .takes = [](const Operands& o) { return bits_of(o.x) == 16 && is_nibble(o.weight); },
    .max_blocks = kMaxCellBlocks,
    .header_bytes = 0,
    .block_bytes = sizeof(FixedBlock),
    .prepare = prepare,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA
