// The INT8 kernel for a few rows, straight from the caller's N-contiguous bytes.
#include "kernels/matmul/int8/int8.h"

namespace fh::FOOTHILL_ISA::int8 {
namespace {

HWY_INLINE void add_to_sums(Ints dot, const Multiplication& job, int64_t row, int64_t column) {
  if constexpr (kInt8WeightsAreUnsigned)
    dot = hn::Add(dot, splat_word(job.prepared + row * job.prepared_pitch));
  float* sum = job.sums + row * kCellWidth + column;
  store(hn::Add(load(kInts, sum), dot), sum);
}

template <int kRows>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row) {
  const Cell cell = job.cell;
  const int64_t pitch = job.prepared_pitch;
  Prefetcher prefetcher = job.prefetcher;
  for (int64_t column = 0; column < kCellWidth; column += 4 * kLanes) {
    const uint8_t* x = job.prepared + row * pitch + kHeaderBytes;
    const uint8_t* codes = cell.address(0, column);
    Tile<Ints, kRows, 4> tile;
    for (const uint8_t* end = x + cell.blocks * kBlock * kSteps; x < end; x += 16) {
      Four quads;
      const auto weights_of = [&](auto word) {
        if constexpr (word % kSteps == 0) {
          prefetcher.advance<kLanes / 4>();
          quads = quads_of_rows(cell, codes);
          codes += 4 * cell.row_pitch;
        }
        Four weights;
        unrolled<4>([&](auto v) { weights[v] = weight_step(quads[v], word % kSteps); });
        return weights;
      };
      tile.template four_steps<Int8Dot>(weights_of, [&](int r) { return x + r * pitch; });
    }
    tile.each(
        [&](Ints dot, int r, int64_t lane) { add_to_sums(dot, job, row + r, column + lane); });
  }
  job.prefetcher = prefetcher;
}

void multiply(const Multiplication& job) {
  for_each_tile<kDirectRows>(job.rows,
                             [&](int64_t row, auto rows) { multiply_tile<rows()>(job, row); });
}

}  // namespace

extern constinit const MatmulKernel direct{
    .takes = [](const Operands& o) { return takes(o) && !o.k_contiguous; },
    .max_blocks = kMaxCellBlocks,
    .header_bytes = kHeaderBytes,
    .block_bytes = kBlock * kSteps,
    .prepare = prepare,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA::int8
