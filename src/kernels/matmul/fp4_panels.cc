// The MXFP4 product for many rows, and the preparing of rows for both kinds.
#include "kernels/matmul/fp4.h"
#include "kernels/matmul/tile.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace fp4;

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

}  // namespace

FOOTHILL_KERNEL void fp4::prepare(const ActivationRun& run, uint8_t* prepared) {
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

extern constinit const Product fp4_panels{
    .name = "int8-panels",
    .takes = [](const Operands& o) { return o.x == ACL_FLOAT4_E2M1; },
    .max_blocks = kMaxCellBlocks,
    .header_bytes = offsetof(PreparedRow, blocks),
    .block_bytes = sizeof(PreparedBlock),
    .prepare = prepare,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA
