// The BFLOAT16 kernel of 4-bit weights for a few rows, for the N-contiguous cells that cannot be
// swept: those of narrow NZ tiles, of E8M0 scales or of ragged shapes.
#include "kernels/matmul/bf16/bf16.h"

namespace fh::FOOTHILL_ISA::bf16 {
namespace {

template <int kRows>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row) {
  const Cell cell = job.cell;
  Prefetcher prefetcher = job.prefetcher;
  alignas(kCacheLine) float totals[kRows * kCellWidth];
  to_plane_order(job.sums + row * kCellWidth, kRows * kCellWidth, totals);
  for (int64_t first = 0, end = 0; first < cell.blocks; first = end) {
    while (end < cell.blocks && cell.table_row(end) == cell.table_row(first)) ++end;
    const Patch patch{.codes = cell.address(first * kBlock, 0),
                      .x = job.prepared + row * job.prepared_pitch + first * kBlockBytes,
                      .pitch = cell.row_pitch,
                      .x_pitch = job.prepared_pitch,
                      .blocks = end - first,
                      .type = cell.type};
    const float* table = cell.scales + cell.table_row(first);
    const auto columns = [&](int v) { return load(kFloats, table + v * kLanes); };
    Planes scales =
        interleave_four<uint32_t, uint64_t>(columns(0), columns(1), columns(2), columns(3));
    pair_dots<kRows, false>(patch, [&] {
      prefetcher.advance<4>();
    }).scale_into(scales.data(), totals);
  }
  job.prefetcher = prefetcher;
  for (int r = 0; r < kRows; ++r)
    from_plane_order(totals + r * kCellWidth, job.sums + (row + r) * kCellWidth);
}

void multiply(const Multiplication& job) {
  for_each_tile<kMostRows>(job.rows,
                           [&](int64_t row, auto rows) { multiply_tile<rows()>(job, row); });
}

}  // namespace

extern constinit const MatmulKernel direct{
    .takes = [](const Operands& o) { return takes_nibbles(o) && !o.k_contiguous && !o.offsets; },
    .max_blocks = kMaxCellBlocks,
    .header_bytes = 0,
    .block_bytes = kBlockBytes,
    .prepare = prepare,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA::bf16
