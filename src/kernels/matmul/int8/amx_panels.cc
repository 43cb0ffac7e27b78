// The INT8 kernel for many rows, on the matrix unit.
#include "kernels/isa/amx.h"
#include "kernels/matmul/int8/int8.h"

namespace fh::FOOTHILL_ISA::int8 {
namespace {

// An odd number of lines, so that a tile's rows fall into different sets of the cache.
constexpr int64_t kRowBytes = kMaxCellBlocks * kBlock + kCacheLine;

// A step takes two blocks. The zeros after an odd last one meet whatever follows the slice.
void copy_row(const ActivationRun& run, uint8_t* prepared) {
  std::memcpy(prepared, run.values, run.blocks * kBlock);
  std::memset(prepared + run.blocks * kBlock, 0, kBlock);
}

void multiply(const Multiplication& job) {
  constexpr int64_t kSumsPitch = kCellWidth * sizeof(float);
  const int64_t steps = ceil_div(job.cell.blocks * kBlock, MatrixUnit::kStepBytes);
  const int64_t lines = ceil_div(job.cell.blocks * MatrixUnit::kWidth * kBlock / kCacheLine,
                                 ceil_div(job.rows, MatrixUnit::kRows));
  MatrixUnit unit;
  for_each_panel<MatrixUnit::kWidth>(job, {}, [&](int64_t column, const int32_t* slice) {
    unit.for_each_tile(job.rows, [&](int64_t row, int64_t /*rows*/) {
      float* sums = job.sums + row * kCellWidth + column;
      unit.load_sums(sums, kSumsPitch);
      unit.multiply(job.prepared + row * kRowBytes, kRowBytes, slice, steps);
      job.prefetcher.advance(lines / 2);  // Filling the slice asks for about as many.
      unit.store_sums(sums, kSumsPitch);
    });
  });
}

}  // namespace

extern constinit const MatmulKernel amx_panels{
    .takes = [](const Operands& o) { return takes(o); },
    .max_blocks = kMaxCellBlocks,
    .header_bytes = kRowBytes,
    .block_bytes = 0,
    .prepare = copy_row,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA::int8
