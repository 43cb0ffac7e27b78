// The INT8 product for many rows, and the preparing of rows for both kinds.
#include "kernels/matmul/tile.h"
#include "kernels/matmul/w8a8.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace w8a8;

constexpr int64_t kBlocks = kMaxCellBlocks / kSteps;
static_assert(kQuadsBytes + kBlocks * kBlock * kTileWidth * kSteps <= kProductScratchBytes);

FOOTHILL_KERNEL void fill_panel(const int32_t* quads, int64_t count, int32_t* panel) {
  for (int64_t quad = 0; quad < count; ++quad, quads += kTileWidth, panel += kSteps * kTileWidth) {
    unrolled<kTileVectors>([&](auto v) {
      const Ints codes = load(kInts, quads + v * kLanes);
      unrolled<kSteps>([&](auto step) {
        store(weight_step(codes, step), panel + step * kTileWidth + v * kLanes);
      });
    });
  }
}

template <int kRows>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row, int64_t column,
                                   const int32_t* panel) {
  const uint8_t* x = job.prepared + row * job.prepared_pitch + kHeaderBytes;
  unrolled<kRows>([&](auto r) { __builtin_prefetch(job.sums + (row + r) * kCellWidth + column); });
  Tile<Ints, kRows> tile;
  for (int64_t block = 0; block < job.cell.blocks; ++block) {
    job.prefetcher.advance<2>();
    tile.template accumulate<Int8Dot, kQuadsPerBlock * kSteps>(x, job.prepared_pitch, panel);
  }
  tile.each([&](Ints dot, int r, int64_t lane) { add_to_sums(dot, job, row + r, column + lane); });
}

void multiply(const Multiplication& job) {
  auto* panel = reinterpret_cast<int32_t*>(job.scratch + kQuadsBytes);
  for_each_panel<kTileWidth>(job, kSignedInt4, [&](int64_t column, const int32_t* quads) {
    fill_panel(quads, job.cell.blocks * kQuadsPerBlock, panel);
    for_each_tile<kTileRows>(
        job.rows, [&](int64_t row, auto rows) { multiply_tile<rows()>(job, row, column, panel); });
  });
}

}  // namespace

FOOTHILL_KERNEL void w8a8::prepare(const ActivationRun& run, uint8_t* prepared) {
  Ints sum = splat(0);
  for_each_vector(run.blocks * kQuadsPerBlock, [&](int64_t i, auto lanes) {
    const Ints quads = load(kInts, run.values + i * 4, lanes);
    uint8_t* to = prepared + kHeaderBytes + i * 4 * kSteps;
    if constexpr (kInt8WeightsAreUnsigned) sum = Int8Dot::add(sum, splat(0x80808080), quads);
    if constexpr (kSteps == 1) {
      store(quads, to, lanes);
    } else {
      auto both = zip(step_of(quads, 0), step_of(quads, 1));
      store(both[0], to);
      // A block is eight quads, so a tail is half a vector.
      if (lanes == kLanes) store(both[1], to + sizeof(Ints));
    }
  });
  store_unaligned(prepared, -hn::GetLane(hn::SumOfLanes(kInts, sum)));
}

extern constinit const Product w8a8_panels{
    .name = "w8a8-panels",
    .takes = [](const Operands& o) { return o.x == ACL_INT8; },
    .max_blocks = kBlocks,
    .header_bytes = kHeaderBytes,
    .block_bytes = kBlock * kSteps,
    .prepare = prepare,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA
