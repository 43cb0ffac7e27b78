// E2M1 times E2M1 with an E8M0 scale for each block. Doubled, the values are integers up to 12,
// so a block's dot product is exact in byte arithmetic.
#include "kernels/simd/decoders.h"
#include "kernels/simd/entries.h"
#include "kernels/simd/tile.h"

namespace fh::FOOTHILL_ISA {
namespace {

// A block's dot product meets the activation's scale first and the weight's second. Holding the
// first back by 2^11 until the cell ends keeps that step finite and exact for every exponent, so
// the result is as if the two exponents had been added.
constexpr int kHeadroom = 11;

struct PreparedBlock {
  uint8_t values[kBlock];
  float scale;
  float correction;  // Scaled; cancels the lift that makes the weight's codes unsigned.
};

struct PreparedRow {
  float outer_scale;
  PreparedBlock blocks[kMaxCellBlocks];
};

FOOTHILL_KERNEL void prepare(const ActivationRun& run, uint8_t* prepared) {
  const hn::Full128<uint8_t> bytes;

  const hn::Full128<uint64_t> sums;
  const auto table = hn::Load(bytes, kLiftedE2M1.data());
  const auto lift = hn::Set(bytes, kE2M1Lift);
  auto& row = *reinterpret_cast<PreparedRow*>(prepared);
  row.outer_scale = run.outer_scale;
  for (int64_t block = 0; block < run.blocks; ++block) {
    PreparedBlock& out = row.blocks[block];
    const auto codes = load(bytes, run.values + block * kBlock / 2);
    const auto quads =
        interleave<uint32_t>(hn::TableLookupBytes(table, hn::And(codes, hn::Set(bytes, 15))),
                             hn::TableLookupBytes(table, hn::ShiftRight<4>(codes)));
    store(hn::Sub(quads[0], lift), out.values);
    store(hn::Sub(quads[1], lift), out.values + 16);

    const auto lifted_sum = static_cast<int32_t>(
        hn::GetLane(hn::SumOfLanes(sums, hn::SumsOf8(hn::Add(quads[0], quads[1])))));

    const int exponent = run.exponents[block];
    // Quantizers give a block of zeros exponent 0, whose subnormal scale is slow on some CPUs.
    const bool zeros =
        exponent == 0 &&
        hn::AllTrue(bytes, hn::Eq(hn::And(codes, hn::Set(bytes, 0x77)), hn::Zero(bytes)));
    out.scale = exponent == 0xFF ? kNan : zeros ? 1 : power_of_two(exponent - 127 - 2 - kHeadroom);
    out.correction = static_cast<float>(-kE2M1Lift * (lifted_sum - kBlock * kE2M1Lift)) * out.scale;
  }
}

HWY_INLINE Floats add_block(Floats part, Ints dot, const PreparedBlock& x,
                            const float* weight_scales) {
  return hn::MulAdd(
      hn::MulAdd(to_floats(ByteDot::finish(dot)), splat(x.scale), splat(x.correction)),
      load(kFloats, weight_scales), part);
}

HWY_INLINE void add_part(Floats part, const PreparedRow& x, const Cell& cell, int64_t column,
                         float* sums) {
  part = hn::Mul(part, splat(power_of_two(kHeadroom)));
  if (cell.outer_scales != nullptr)
    part = hn::Mul(hn::Mul(part, splat(x.outer_scale)), load(kFloats, cell.outer_scales + column));
  store(hn::Add(load(kFloats, sums + column), part), sums + column);
}

HWY_INLINE const PreparedRow& row_of(const Multiplication& job, int64_t row) {
  return *reinterpret_cast<const PreparedRow*>(job.prepared + row * job.prepared_pitch);
}

constexpr int kVectors = kByteTileVectors;
constexpr int kWidth = kVectors * kLanes;

template <int kRows>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row, int64_t column,
                                   const int32_t* quads) {
  const Cell& cell = job.cell;
  const PreparedRow* x[kRows];
  Floats parts[kRows][kVectors];
  unrolled<kRows>([&](auto r) {
    x[r] = &row_of(job, row + r);
    __builtin_prefetch(job.sums + (row + r) * kCellWidth + column);
    unrolled<kVectors>([&](auto v) { parts[r][v] = splat(0.0F); });
  });
  const float* scales = cell.scales + column;
  for (int64_t block = 0; block < cell.blocks; ++block, scales += kCellWidth) {
    job.prefetcher.advance();
    Ints dots[kRows][kVectors];
    unrolled<kQuadsPerBlock>([&](auto quad) {
      Ints codes[kVectors];
      unrolled<kVectors>([&](auto v) { codes[v] = load(kInts, quads + v * kLanes); });
      quads += kWidth;
      unrolled<kRows>([&](auto r) {
        const Ints values = splat_word(x[r]->blocks[block].values + quad * 4);
        unrolled<kVectors>([&](auto v) {
          dots[r][v] = ByteDot::add(quad == 0 ? splat(0) : dots[r][v], codes[v], values);
        });
      });
    });
    unrolled<kRows>([&](auto r) {
      unrolled<kVectors>([&](auto v) {
        parts[r][v] = add_block(parts[r][v], dots[r][v], x[r]->blocks[block], scales + v * kLanes);
      });
    });
  }
  unrolled<kRows>([&](auto r) {
    unrolled<kVectors>([&](auto v) {
      add_part(parts[r][v], *x[r], cell, column + v * kLanes, job.sums + (row + r) * kCellWidth);
    });
  });
}

void multiply(const Multiplication& job) {
  for_each_panel<kWidth>(job, kLiftedE2M1, [&](int64_t column, const int32_t* quads) {
    for_each_tile<kByteTileRows>(
        job.rows, [&](int64_t row, auto rows) { multiply_tile<rows()>(job, row, column, quads); });
  });
}

// Straight from the caller's bytes, with the same arithmetic and so the same bits.

template <int kRows, int64_t kPitch>
FOOTHILL_KERNEL void multiply_directly(const Multiplication& job, int64_t row) {
  const Cell cell = job.cell;
  const Bytes table = load_table(kLiftedE2M1);
  Prefetcher prefetcher = job.prefetcher;
  const PreparedRow* x[kRows];
  unrolled<kRows>([&](auto r) { x[r] = &row_of(job, row + r); });
  for (int64_t column = 0; column < kCellWidth; column += kLanes) {
    Floats parts[kRows];
    unrolled<kRows>([&](auto r) { parts[r] = splat(0.0F); });
    for_each_piece<kPitch>(
        cell, column, cell.blocks, [&](int64_t block, std::array<Ints, 4>& words) {
          prefetcher.advance<kLanes / 4>();
          Ints dots[kRows];
          unrolled<kQuadsPerBlock>([&](auto quad) {
            const Ints codes = look_up(table, quad % 2 == 0 ? low_nibbles(words[quad / 2])
                                                            : high_nibbles(words[quad / 2]));
            unrolled<kRows>([&](auto r) {
              dots[r] = ByteDot::add(quad == 0 ? splat(0) : dots[r], codes,
                                     splat_word(x[r]->blocks[block].values + quad * 4));
            });
          });
          unrolled<kRows>([&](auto r) {
            parts[r] = add_block(parts[r], dots[r], x[r]->blocks[block],
                                 cell.scales + block * kCellWidth + column);
          });
        });
    unrolled<kRows>([&](auto r) {
      add_part(parts[r], *x[r], cell, column, job.sums + (row + r) * kCellWidth);
    });
  }
  job.prefetcher = prefetcher;
}

void multiply_few(const Multiplication& job) {
  if (job.rows == 1 && job.cell.row_pitch == kRunBytes)
    return multiply_directly<1, kRunBytes>(job, 0);
  for_each_tile<3>(job.rows,
                   [&](int64_t row, auto rows) { multiply_directly<rows(), 0>(job, row); });
}

constexpr int64_t kHeaderBytes = offsetof(PreparedRow, blocks);

}  // namespace

constinit const Product kMxfp4Product{"int8-panels",         kMaxCellBlocks, kHeaderBytes,
                                      sizeof(PreparedBlock), prepare,        multiply};
constinit const Product kFewMxfp4Product{"int8-direct",         kMaxCellBlocks, kHeaderBytes,
                                         sizeof(PreparedBlock), prepare,        multiply_few};

}  // namespace fh::FOOTHILL_ISA
