// The BFLOAT16 kernel of 4-bit weights for many rows.
#include "kernels/matmul/bf16/bf16.h"

namespace fh::FOOTHILL_ISA::bf16 {
namespace {

constexpr int64_t kPanelBlocks = 8;

// One FMA scales a vector, which is little enough to repay the wide tile and its sums in memory.
template <int kRows>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row, const int32_t* slice) {
  static_assert(kTileWidth == kCellWidth);
  const Cell cell = job.cell;
  const int64_t pitch = job.prepared_pitch;
  const uint8_t* x = job.prepared + row * pitch;
  float* sums = job.sums + row * kCellWidth;
  for (int64_t block = 0; block < cell.blocks;) {
    const int64_t group = cell.table_row(block);
    Tile<Floats, kRows> tile;
    do {
      job.prefetcher.advance<4>();
      tile.template accumulate<BFloat16Dot, kPairsPerBlock>([&](int r) { return x + r * pitch; },
                                                            slice);
      x += kBlockBytes;
    } while (++block < cell.blocks && cell.table_row(block) == group);
    std::array<Floats, kTileVectors> scales;
    unrolled<kTileVectors>(
        [&](auto v) { scales[v] = load(kFloats, cell.scales + group + v * kLanes); });
    tile.scale_into(scales.data(), sums);
  }
}

void multiply(const Multiplication& job) {
  const Panel<kTileWidth> panel{reinterpret_cast<int32_t*>(job.scratch),
                                job.cell.blocks * kPairsPerBlock};
  fill_with_pairs(job.cell, 0, decoder_of(job.cell.type), panel, job.prefetcher);
  for_each_tile<kTileRows>(
      job.rows, [&](int64_t row, auto rows) { multiply_tile<rows()>(job, row, panel.words); });
}

}  // namespace

extern constinit const MatmulKernel panels{
    .takes = [](const Operands& o) { return takes_nibbles(o) && !o.offsets; },
    .max_blocks = kPanelBlocks,
    .header_bytes = 0,
    .block_bytes = kBlockBytes,
    .prepare = prepare,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA::bf16
