// The INT8 kernel for a few rows and an NZ weight, without a dot product of full bytes. It reads a
// strip as a few streams, which share their sums, since those are exact in any order.
#include "kernels/matmul/int8/int8.h"

namespace fh::FOOTHILL_ISA::int8 {
namespace {

static_assert(sizeof(Ints) == kRunBytes, "a vector is a row of a strip");
// Longer turns would be read more slowly.
constexpr int64_t kTurnRows = 8;
static_assert(kBlock % (kStreams * kTurnRows) == 0);

FOOTHILL_KERNEL void widen_row(const ActivationRun& run, uint8_t* prepared) {
  const hn::Rebind<int8_t, hn::ScalableTag<int16_t>> bytes;
  for (int64_t k = 0; k < run.blocks * kBlock; k += 2 * kLanes)
    store(hn::PromoteTo(kShorts, load(bytes, run.values + k)), prepared + 2 * k);
}

// Interleaving two rows gives two halves, each with the even and the odd ones of 16 columns. This
// takes kCount of them, from kFirst on.
template <int kRows, int kFirst, int kCount>
FOOTHILL_KERNEL void multiply_strip(const Sweep& job, int64_t row, int64_t strip) {
  const int64_t x_pitch = job.prepared_pitch, depth = job.blocks * kBlock / kStreams;
  Tile<Ints, kRows, 2 * kCount> tile;
  for (int64_t first = 0; first < depth; first += kTurnRows) {
    const bool is_ending = first + kStreamLead / kRunBytes >= depth;
    const int64_t lead = kStreamLead + (is_ending ? job.pitch - depth * kRunBytes : 0);
    const uint8_t* codes = job.codes + strip * job.pitch + first * kRunBytes;
    const uint8_t* x = job.prepared + row * x_pitch + 2 * first;
#pragma GCC unroll 1
    for (int stream = 0; stream < kStreams; ++stream, codes += depth * kRunBytes, x += 2 * depth) {
      const auto weights_of = [&](auto pair) {
        const uint8_t* line = codes + 2 * pair * kRunBytes;
        __builtin_prefetch(line + lead);
        auto halves = interleave<uint16_t>(load(kInts, line), load(kInts, line + kRunBytes));
        std::array<Ints, 2 * kCount> weights;
        unrolled<2 * kCount>([&](auto v) { weights[v] = step_of(halves[kFirst + v / 2], v % 2); });
        return weights;
      };
      tile.template four_steps<ShortDot>(weights_of, [&](int r) { return x + r * x_pitch; });
    }
  }
  unrolled<kRows * kCount>([&](auto i) {
    constexpr int kRow = i / kCount, kHalf = i % kCount;
    auto columns = zip(tile.sums[kRow][2 * kHalf], tile.sums[kRow][2 * kHalf + 1]);
    float* sums = job.sums_at(row + kRow, strip * kRunBytes) + (kFirst + kHalf) * kLanes;
    unrolled<2>([&](auto v) { store(columns[v], sums + v * 2 * kLanes); });
  });
}

void sweep_strips(const Sweep& job) {
  for (int64_t strip = 0; strip < job.width / kRunBytes; ++strip) {
    for_each_tile<kTileRows>(job.rows, [&](int64_t row, auto rows) {
      if constexpr (rows <= kDirectRows) {
        multiply_strip<rows(), 0, 2>(job, row, strip);
      } else {
        unrolled<2>(
            [&](auto half) { multiply_strip<decltype(rows)::value, half, 1>(job, row, strip); });
      }
    });
  }
}

}  // namespace

extern constinit const MatmulKernel pair_sweep{
    .takes = [](const Operands& o) { return takes(o) && o.can_sweep_strips_of_columns(); },
    .max_blocks = kMostSweepBlocks,
    .header_bytes = 0,
    .block_bytes = 2 * kBlock,
    .prepare = widen_row,
    .sweep = sweep_strips,
};

}  // namespace fh::FOOTHILL_ISA::int8
