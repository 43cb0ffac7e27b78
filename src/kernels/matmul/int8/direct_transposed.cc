// The INT8 kernel for a few rows and a K-contiguous weight. A vector holds a stretch of one
// column, so nothing is transposed; its lanes are summed once, at the end of a deep cell.
#include "kernels/matmul/int8/int8.h"

namespace fh::FOOTHILL_ISA::int8 {
namespace {

constexpr int kColumns = 4, kMostRows = kSteps == 1 && kRegisters == 32 ? 6 : kDirectRows;

template <int kRows>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row, int64_t column) {
  const Cell& cell = job.cell;
  const int64_t pitch = job.prepared_pitch, row_pitch = cell.row_pitch, run_pitch = cell.run_pitch;
  const uint8_t* x = job.prepared + row * pitch + kLeadBytes;
  const uint8_t* codes = cell.codes + column * row_pitch;
  Prefetcher prefetcher = job.prefetcher;
  Tile<Ints, kRows, kColumns> tile;
  const auto take = [&](const uint8_t* from, int64_t next_run) {
    // A tall tile is usually one of several, which share the fetching.
    prefetcher.advance<ceil_div(kLanes, kRows <= kDirectRows ? 4 : 8)>();
    Four quads;
    unrolled<kColumns>([&](auto c) { quads[c] = load_runs(from + c * row_pitch, next_run); });
    unrolled<kSteps>([&](auto step) {
      Four weights;
      unrolled<kColumns>([&](auto c) { weights[c] = weight_step(quads[c], step); });
      unrolled<kRows>([&](auto r) {
        const Ints values = in_register(load(kInts, x + r * pitch));
        unrolled<kColumns>(
            [&](auto c) { tile.sums[r][c] = Int8Dot::add(tile.sums[r][c], weights[c], values); });
      });
      x += kVectorBytes;
    });
  };
  constexpr int64_t kRuns = ceil_div(kVectorBytes, kRunBytes);
  // An odd last run is loaded twice, and its second copy meets zeros.
  for (int64_t left = cell.blocks; left > 0; left -= kRuns, codes += kRuns * run_pitch) {
    unrolled<ceil_div(kRunBytes, kVectorBytes)>(
        [&](auto part) { take(codes + part * kVectorBytes, left < kRuns ? 0 : run_pitch); });
  }
  job.prefetcher = prefetcher;

  const hn::Full128<int32_t> four;
  unrolled<kRows>([&](auto r) {
    float* sums = job.sums + (row + r) * kCellWidth + column;
    const auto header = hn::Set(four, load_unaligned<int32_t>(job.prepared + (row + r) * pitch));
    store(hn::Add(hn::Add(load(four, sums), header), sum_each(tile.sums[r])), sums);
  });
}

void multiply(const Multiplication& job) {
  for (int64_t column = 0; column < kCellWidth; column += kColumns) {
    for_each_tile<kMostRows>(
        job.rows, [&](int64_t row, auto rows) { multiply_tile<rows()>(job, row, column); });
  }
}

}  // namespace

extern constinit const MatmulKernel direct_transposed{
    .takes = [](const Operands& o) { return takes(o) && o.k_contiguous; },
    .max_blocks = kDeepCellBlocks,
    .header_bytes = kSpareBytes,
    .block_bytes = kBlock * kSteps,
    .prepare = prepare_vectors,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA::int8
