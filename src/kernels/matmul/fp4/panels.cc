// The MXFP4 kernel for many rows.
#include "kernels/matmul/fp4/fp4.h"

namespace fh::FOOTHILL_ISA::fp4 {
namespace {

template <int kRows>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row, int64_t column,
                                   const int32_t* slice) {
  constexpr int kVectors = kScaledTileVectors;
  const Cell& cell = job.cell;
  const auto* x = reinterpret_cast<const uint8_t*>(row_of(job, row).blocks);
  const auto block_of = [&](int r) -> const PreparedBlock& {
    return *reinterpret_cast<const PreparedBlock*>(x + r * sizeof(PreparedRow));
  };
  unrolled<kRows>([&](auto r) {
    prefetch_bytes<4 * kScaledTileWidth>(job.sums + (row + r) * kCellWidth + column);
  });
  const auto* next_rows = reinterpret_cast<const uint8_t*>(&row_of(job, row + kRows));
  Prefetcher prefetcher = job.prefetcher;
  Tile<Floats, kRows, kVectors> parts;
  const float* scales = cell.scales + column;
  for (const float* end = scales + cell.blocks * kCellWidth; scales < end;
       scales += kCellWidth, x += sizeof(PreparedBlock)) {
    prefetcher.advance<ceil_div(kVectors * kLanes, 16)>();
    prefetch_bytes<kRows * sizeof(PreparedBlock)>(next_rows);
    next_rows += kRows * sizeof(PreparedBlock);
    Tile<Ints, kRows, kVectors> dots;
    dots.each([&](Ints& dot, int r, int64_t /*lane*/) { dot = start_of(block_of(r)); });
    dots.template accumulate<ByteDot, kQuadsPerBlock>([&](int r) { return block_of(r).values; },
                                                      slice);
    std::array<Floats, kVectors> scale;
    unrolled<kVectors>([&](auto v) { scale[v] = load(kFloats, scales + v * kLanes); });
    parts.each([&](Floats& part, int r, int64_t lane) {
      // AVX-512 broadcasts a value within the instruction, if g++ sees only one use of it.
      if constexpr (kLanes == 16 && !ByteDot::kIsWide) x = opaque(x);
      const Floats dot = Anchor(block_of(r)).scaled(dots.sums[r][lane / kLanes]);
      part = hn::MulAdd(dot, scale[lane / kLanes], part);
    });
  }
  job.prefetcher = prefetcher;
  add_parts(parts, &row_of(job, row), cell, column, job.sums + row * kCellWidth);
}

void multiply(const Multiplication& job) {
  for_each_panel<kScaledTileWidth>(job, kLiftedE2M1, [&](int64_t column, const int32_t* slice) {
    for_each_tile<kScaledTileRows>(
        job.rows, [&](int64_t row, auto rows) { multiply_tile<rows()>(job, row, column, slice); });
  });
}

}  // namespace

extern constinit const MatmulKernel panels{
    .takes = [](const Operands& o) { return o.x == ACL_FLOAT4_E2M1; },
    .max_blocks = kMaxCellBlocks,
    .header_bytes = sizeof(PreparedRow),
    .block_bytes = 0,
    .prepare = prepare,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA::fp4
