// The INT8 product for a few rows, straight from the caller's bytes.
#include "kernels/matmul/w8a8.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace w8a8;

HWY_INLINE Ints add_quad(Ints dot, Ints quad, const uint8_t* x, int64_t index) {
  unrolled<kSteps>([&](auto step) {
    dot = Int8Dot::add(dot, weight_step(quad, step), splat_word(x + (index * kSteps + step) * 4));
  });
  return dot;
}

// One row, straight from the caller's bytes.
FOOTHILL_KERNEL void multiply_directly(const Multiplication& job, int64_t row) {
  const Cell cell = job.cell;
  const uint8_t* x = job.prepared + row * job.prepared_pitch + kHeaderBytes;
  Prefetcher prefetcher = job.prefetcher;
  for (int64_t column = 0; column < kCellWidth; column += cell.k_contiguous ? kLanes : kRunBytes) {
    if (cell.k_contiguous) {
      Ints dots[2] = {splat(0), splat(0)};
      for_each_piece(cell, column, cell.blocks * 2, [&](int64_t piece, std::array<Ints, 4>& words) {
        prefetcher.advance<kLanes / 4>();
        unrolled<4>(
            [&](auto w) { dots[w % 2] = add_quad(dots[w % 2], words[w], x, piece * 4 + w); });
      });
      add_to_sums(hn::Add(dots[0], dots[1]), job, row, column);
      continue;
    }
    RunWords dots;
    unrolled<kRunVectors>([&](auto v) { dots[v] = splat(0); });
    const uint8_t* rows = cell.address(0, column);
    for (int64_t quad = 0; quad < cell.blocks * kQuadsPerBlock;
         ++quad, rows += 4 * cell.row_pitch) {
      prefetcher.advance<2>();
      RunWords words = interleave_runs(rows, cell.row_pitch);
      unrolled<kRunVectors>([&](auto v) { dots[v] = add_quad(dots[v], words[v], x, quad); });
    }
    unrolled<kRunVectors>([&](auto v) { add_to_sums(dots[v], job, row, column + v * kLanes); });
  }
  job.prefetcher = prefetcher;
}

void multiply(const Multiplication& job) {
  for (int64_t row = 0; row < job.rows; ++row) multiply_directly(job, row);
}

}  // namespace

extern constinit const Product w8a8_direct{
    .name = "w8a8-direct",
    .takes = [](const Operands& o) { return o.x == ACL_INT8; },
    .max_blocks = kMaxCellBlocks,
    .header_bytes = kHeaderBytes,
    .block_bytes = kBlock * kSteps,
    .prepare = prepare,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA
