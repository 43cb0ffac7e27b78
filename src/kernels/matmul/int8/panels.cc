// The INT8 kernel for many rows.
#include "kernels/matmul/int8/int8.h"

namespace fh::FOOTHILL_ISA::int8 {
namespace {

constexpr int64_t kBlocks = kMaxCellBlocks / kSteps;
constexpr int64_t kRowBytes = kHeaderBytes + kBlocks * kBlock * kSteps;
static_assert(kBlocks * kBlock * kCellWidth * kSteps <= kKernelScratchBytes);

FOOTHILL_KERNEL void fill_panel(const Cell cell, const Panel<kTileWidth> panel,
                                Prefetcher& fetching) {
  Prefetcher prefetcher = fetching;
  const auto put = [](Ints quad, int32_t* to) {
    unrolled<kSteps>([&](auto step) { store(weight_step(quad, step), to + step * kTileWidth); });
  };
  if (cell.k_contiguous) {
    for (int64_t column = 0; column < kCellWidth; column += kLanes) {
      int32_t* to = panel.at(column);
      for_each_piece(cell, column, cell.blocks * 2, [&](int64_t /*piece*/, Four& quads) {
        prefetcher.advance();
        unrolled<4>([&](auto w) { put(quads[w], to + w * kSteps * kTileWidth); });
        to += 4 * kSteps * kTileWidth;
      });
    }
  } else {
    for (int64_t quad = 0; quad < cell.blocks * kQuadsPerBlock; ++quad) {
      prefetcher.advance();
      unrolled<kCellVectors / 4>([&](auto part) {
        Four quads = quads_of_rows(cell, cell.address(quad * 4, part * 4 * kLanes));
        unrolled<4>(
            [&](auto v) { put(quads[v], panel.at((part * 4 + v) * kLanes, quad * kSteps)); });
      });
    }
  }
  fetching = prefetcher;
}

template <int kRows>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row, int64_t column,
                                   const int32_t* slice) {
  const uint8_t* x = job.prepared + row * kRowBytes;
  const uint8_t* next_rows = x + kRows * kRowBytes;
  float* sums = job.sums + row * kCellWidth + column;
  Prefetcher prefetcher = job.prefetcher;
  Tile<Ints, kRows> tile;
  if constexpr (kInt8WeightsAreUnsigned)
    tile.each([&](Ints& dot, int r, int64_t /*lane*/) { dot = splat_word(x + r * kRowBytes); });
  x += kHeaderBytes;
  for (int64_t block = 0; block < job.cell.blocks; ++block, x += kBlock * kSteps) {
    prefetcher.advance<kTileWidth / 8>();
    if (block < kRows) prefetch_bytes<4 * kTileWidth>(sums + block * kCellWidth);
    prefetch_bytes<kRows * kBlock * kSteps>(next_rows + block * kRows * kBlock * kSteps);
    tile.template accumulate<Int8Dot, kQuadsPerBlock * kSteps>(
        [&](int r) { return x + r * kRowBytes; }, slice);
  }
  job.prefetcher = prefetcher;
  tile.add_to([&](int r) { return sums + r * kCellWidth; });
}

void multiply(const Multiplication& job) {
  const Panel<kTileWidth> panel{reinterpret_cast<int32_t*>(job.scratch),
                                job.cell.blocks * kQuadsPerBlock * kSteps};
  fill_panel(job.cell, panel, job.prefetcher);
  for (int64_t column = 0; column < kCellWidth; column += kTileWidth) {
    for_each_tile<kTileRows>(job.rows, [&](int64_t row, auto rows) {
      multiply_tile<rows()>(job, row, column, panel.at(column));
    });
  }
}

}  // namespace

extern constinit const MatmulKernel panels{
    .takes = [](const Operands& o) { return takes(o); },
    .max_blocks = kBlocks,
    .header_bytes = kRowBytes,
    .block_bytes = 0,
    .prepare = prepare,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA::int8
