// INT8 less 8 times INT4 in one pass down each strip of an NZ weight. x - 8 does
// not fit a byte, so the sums of the weight's columns are taken as one more row, and subtracted.
#include "kernels/matmul/strip_sweep.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace strip_sweep;

constexpr int kMostRows = 5;
// What x loses, and what a code gains as its sign bit is flipped.
constexpr int kSplit = 8, kLift = 8;

// Adds one group of the strip that starts at `column`.
template <int kRows>
FOOTHILL_KERNEL void multiply_group(const Sweep& job, int64_t row, int64_t column, int64_t group,
                                    Prefetcher& prefetcher) {
  // Vectors 0 and 1 have the even and the odd of the first 32 columns, the odd 16 times too large.
  Tile<Ints, kRows, 4> dots;
  Tile<Ints, 1, 4> splits;
  const auto step = [&](std::array<Ints, 2> quads, const auto& x_of) {
    Four weights;
    unrolled<4>([&](auto v) {
      weights[v] = hn::And(hn::Xor(quads[v / 2], splat(0x88888888)),
                           splat(v % 2 == 0 ? 0x0F0F0F0FU : 0xF0F0F0F0U));
      splits.sums[0][v] =
          ByteDot::add(splits.sums[0][v], weights[v], as_ints(hn::Set(kBytes, kSplit)));
    });
    dots.template step<ByteDot>(weights, x_of);
  };
  const int64_t first = group * job.group_blocks,
                end = std::min(first + job.group_blocks, job.blocks);
  const auto x_sums =
      walk_strip<kRows>(job, row, column / kCellWidth, first, end, prefetcher, step);
  const auto lost = static_cast<int32_t>(kSplit * (end - first) * kBlock);

  const uint8_t* scales = job.scales + group * job.scale_pitch + column * sizeof(uint64_t);
  unrolled<2 * kRows>([&](auto i) {
    constexpr int kRow = i / 2, kEven = i % 2 * 2;
    const auto dot = [&](int v) { return hn::Sub(dots.sums[kRow][v], splits.sums[0][v]); };
    auto columns = zip(dot(kEven), hn::ShiftRight<4>(dot(kEven + 1)));
    unrolled<2>([&](auto v) {
      const int64_t lane = (kEven + v) * kLanes;
      float* sum = job.sums_at(row + kRow, column) + lane;
      const Floats exact = to_floats(hn::Sub(columns[v], splat(kLift * (x_sums[kRow] - lost))));
      store(hn::MulAdd(exact, load_word_scales(scales, lane), load(kFloats, sum)), sum);
    });
  });
}

void sweep(const Sweep& job) {
  Prefetcher weights = prefetcher_of(job, job.width / kCellWidth);
  for (int64_t column = 0; column < job.width; column += kCellWidth) {
    for (int64_t group = 0; group * job.group_blocks < job.blocks; ++group) {
      const uint8_t* scales = job.scales + group * job.scale_pitch + column * sizeof(uint64_t);
      for (size_t byte = 0; byte < kCellWidth * sizeof(uint64_t); byte += kCacheLine)
        __builtin_prefetch(scales + byte);
      for_each_tile<kMostRows>(job.rows, [&](int64_t row, auto rows) {
        Prefetcher idle;
        multiply_group<rows()>(job, row, column, group, row == 0 ? weights : idle);
      });
    }
  }
}

}  // namespace

// An odd column's sum, 16 times too large, has to fit.
static_assert(kMostSweepBlocks * kBlock * 240 * (128 + kSplit) <= INT32_MAX);

extern constinit const Product w4a8_sweep{
    .name = "w4a8-sweep",
    .takes = sweeps_strips_of_w4a8,
    .max_blocks = kMostSweepBlocks,
    .header_bytes = 0,
    .block_bytes = sizeof(PreparedBlock),
    .prepare = prepare_blocks,
    .sweep = sweep,
};

}  // namespace fh::FOOTHILL_ISA
