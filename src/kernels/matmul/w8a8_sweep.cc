// The INT8 product for a few rows, in one pass down each strip of an NZ weight.
#include "kernels/matmul/strip_sweep.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace strip_sweep;

constexpr int kMostRows = 8, kLift = 128;
static_assert(kMostSweepBlocks * kBlock * 255 * 128 <= INT32_MAX);

template <int kRows>
FOOTHILL_KERNEL void multiply_strip(const Sweep& job, int64_t row, int64_t strip,
                                    Prefetcher& prefetcher) {
  Tile<Ints, kRows, 2> dots;
  const auto step = [&](std::array<Ints, 2> quads, const auto& x_of) {
    unrolled<2>([&](auto v) { quads[v] = hn::Xor(quads[v], splat(0x80808080)); });
    dots.template step<ByteDot>(quads, x_of);
  };
  const auto x_sums = walk_strip<kRows>(job, row, strip, 0, job.blocks, prefetcher, step);
  dots.each([&](Ints dot, int r, int64_t lane) {
    store(hn::Sub(dot, splat(kLift * x_sums[r])), job.sums_at(row + r, strip * kRunBytes) + lane);
  });
}

void sweep(const Sweep& job) {
  Prefetcher weights = prefetcher_of(job, job.width / kRunBytes);
  for (int64_t strip = 0; strip < job.width / kRunBytes; ++strip) {
    for_each_tile<kMostRows>(job.rows, [&](int64_t row, auto rows) {
      Prefetcher idle;
      multiply_strip<rows()>(job, row, strip, row == 0 ? weights : idle);
    });
  }
}

}  // namespace

extern constinit const Product w8a8_sweep{
    .name = "w8a8-sweep",
    .takes = sweeps_strips_of_w8a8,
    .max_blocks = kMostSweepBlocks,
    .header_bytes = 0,
    .block_bytes = sizeof(PreparedBlock),
    .prepare = prepare_blocks,
    .sweep = sweep,
};

}  // namespace fh::FOOTHILL_ISA
