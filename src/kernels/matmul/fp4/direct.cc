// The MXFP4 kernel for a few rows, straight from the caller's K-contiguous bytes.
#include "kernels/matmul/fp4/fp4.h"

namespace fh::FOOTHILL_ISA::fp4 {
namespace {

constexpr int kMostRows = kLanes == 16 ? 8 : 4;

// A lane is a column, as in the panels.
template <int kRows>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row) {
  const Cell cell = job.cell;
  const Bytes table = load_table(kLiftedE2M1);
  Prefetcher prefetcher = job.prefetcher;
  const PreparedRow* x = &row_of(job, row);
  for (int64_t column = 0; column < kCellWidth; column += kLanes) {
    Tile<Floats, kRows, 1> parts;
    for_each_piece(cell, column, cell.blocks, [&](int64_t block, Four& words) {
      prefetcher.advance<kLanes / 4>();
      Tile<Ints, kRows, 1> dots;
      unrolled<kRows>([&](auto r) { dots.sums[r][0] = start_of(x[r].blocks[block]); });
      unrolled<2>([&](auto half) {
        dots.template four_steps<ByteDot>(
            [&](auto quad) -> std::array<Ints, 1> {
              const Ints word = words[2 * half + quad / 2];
              return {look_up(table, quad % 2 == 0 ? low_nibbles(word) : high_nibbles(word))};
            },
            [&](int r) { return x[r].blocks[block].values + 16 * half; });
      });
      const Floats scales = load(kFloats, cell.scales + block * kCellWidth + column);
      parts.each([&](Floats& part, int r, int64_t /*lane*/) {
        part = hn::MulAdd(Anchor(x[r].blocks[block]).scaled(dots.sums[r][0]), scales, part);
      });
    });
    add_parts(parts, x, cell, column, job.sums + row * kCellWidth);
  }
  job.prefetcher = prefetcher;
}

void multiply(const Multiplication& job) {
  for_each_tile<kMostRows>(job.rows,
                           [&](int64_t row, auto rows) { multiply_tile<rows()>(job, row); });
}

}  // namespace

extern constinit const MatmulKernel direct{
    .takes = [](const Operands& o) { return o.x == ACL_FLOAT4_E2M1 && o.k_contiguous; },
    .max_blocks = kMaxCellBlocks,
    .header_bytes = sizeof(PreparedRow),
    .block_bytes = 0,
    .prepare = prepare,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA::fp4
