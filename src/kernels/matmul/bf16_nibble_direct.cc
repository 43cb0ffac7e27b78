// The BFLOAT16 product of 4-bit weights for a few rows, straight from the caller's bytes.
#include "kernels/matmul/bf16_nibbles.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace bf16_nibbles;

template <int kRows>
FOOTHILL_KERNEL void multiply_rows(const Multiplication& job, int64_t row) {
  const Cell cell = job.cell;
  const PlaneDecoder decode = decoder_of(cell.type);
  const int64_t pitch = job.prepared_pitch;
  const uint8_t* x = job.prepared + row * pitch;
  Prefetcher prefetcher = job.prefetcher;
  alignas(kCacheLine) float totals[kRows * kCellWidth];
  unrolled<4 * kRows>([&](auto i) { store(splat(0.0F), totals + i * kLanes); });
  for (int64_t block = 0; block < cell.blocks;) {
    const int64_t group = cell.table_row(block);
    PlaneDots<kRows> dots;
    do {
      dots.add_block(decode, cell.address(block * kBlock, 0), cell.row_pitch,
                     x + block * kBlockBytes, pitch, [&] { prefetcher.advance<4>(); });
    } while (++block < cell.blocks && cell.table_row(block) == group);
    dots.scale_into(load_transposed(cell.scales + group), totals);
  }
  job.prefetcher = prefetcher;
  for (int r = 0; r < kRows; ++r) {
    Planes columns = load_transposed(totals + r * kCellWidth);
    unrolled<4>([&](auto j) {
      float* sum = job.sums + (row + r) * kCellWidth + j * kLanes;
      store(hn::Add(columns[j], load(kFloats, sum)), sum);
    });
  }
}

void multiply(const Multiplication& job) {
  for_each_tile<kMostRows>(job.rows,
                           [&](int64_t row, auto rows) { multiply_rows<rows()>(job, row); });
}

}  // namespace

extern constinit const Product bf16_nibble_direct{
    .name = "bf16-direct",
    .takes = [](const Operands& o) { return takes(o) && !o.k_contiguous && !o.offsets; },
    .max_blocks = kMaxCellBlocks,
    .header_bytes = 0,
    .block_bytes = kBlockBytes,
    .prepare = prepare,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA
