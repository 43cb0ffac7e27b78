// The MXFP4 kernel for a few rows, in one pass over an ND weight stored [N, K]. A tile takes
// four columns down all of K, and sums each one's lanes at the end.
#include "kernels/matmul/fp4/steps.h"

namespace fh::FOOTHILL_ISA::fp4 {
namespace {

constexpr int kMostRows = 4, kColumns = 4;
static_assert(kColumns == kStreams);
constexpr int64_t kLookahead = 4096;  // Beyond the next tile.

// In streams, the tile's columns lie far apart.
template <int kRows, bool kInStreams>
FOOTHILL_KERNEL void multiply_tile(const Sweep& job, int64_t row, int64_t column,
                                   Prefetcher& fetching) {
  const int64_t gap = kInStreams ? job.width / kColumns : 1;
  const int64_t pitch = gap * job.pitch, scale_pitch = gap * job.scale_pitch,
                x_pitch = job.prepared_pitch;
  const uint8_t *codes = job.codes + column * job.pitch,
                *exponents = job.scales + column * job.scale_pitch;
  const uint8_t* x = job.prepared + row * x_pitch + sizeof(StepsHeader);
  Prefetcher prefetcher = fetching;
  Tile<Floats, kRows, kColumns> parts;
  for (const uint8_t* end = exponents + job.blocks; exponents < end;
       exponents += kStepBlocks, codes += kStepBytes, x += sizeof(PreparedStep)) {
    if constexpr (!kInStreams) prefetcher.advance<kColumns * kStepBytes / kCacheLine>();
    unrolled<kColumns>([&](auto c) {
      if constexpr (kInStreams) {
        unrolled<kStepBytes / kCacheLine>([&](auto line) {
          __builtin_prefetch(codes + c * pitch + kStreamLead + line * kCacheLine);
        });
      }
      // The columns would else share their loads of x, through the stack.
      if constexpr (kLanes < 16) x = opaque(x);
      add_step<kRows>(codes + c * pitch, Adjacent(), exponents + c * scale_pitch, x, x_pitch,
                      [&](int r) -> Floats& { return parts.sums[r][c]; });
    });
  }
  if constexpr (!kInStreams) fetching = prefetcher;

  unrolled<kRows>([&](auto r) {
    const float headroom =
        reinterpret_cast<const StepsHeader*>(job.prepared + (row + r) * x_pitch)->headroom;
    float sums[kColumns];
    store(hn::Mul(sum_each(parts.sums[r]), hn::Set(hn::Full128<float>(), headroom)),
          kInStreams ? sums : job.sums_at(row + r, column));
    if constexpr (kInStreams)
      unrolled<kColumns>([&](auto c) { *job.sums_at(row + r, column + c * gap) = sums[c]; });
  });
}

void sweep_in_streams(const Sweep& job) {
  const int64_t gap = job.width / kColumns;
  for (int64_t column = 0; column < gap; ++column) {
    unrolled<kColumns>(
        [&](auto c) { __builtin_prefetch(job.scales + (column + c * gap + 4) * job.scale_pitch); });
    for_each_tile<kMostRows>(job.rows, [&](int64_t row, auto rows) {
      Prefetcher idle;
      multiply_tile<rows(), true>(job, row, column, idle);
    });
  }
}

void sweep_in_order(const Sweep& job) {
  const int64_t column_lines = job.blocks * kBlock / 2 / kCacheLine;
  const int64_t tile_scale_lines = ceil_div(kColumns * job.scale_pitch, kCacheLine);
  const int64_t column_bytes = column_lines * kCacheLine;
  Prefetcher weights =
      job.prefetcher(column_bytes, job.width, kColumns * column_bytes + kLookahead);
  for (int64_t column = 0; column < job.width; column += kColumns) {
    const uint8_t* next_scales = job.scales + (column + 4 * kColumns) * job.scale_pitch;
    for (int64_t line = 0; line < tile_scale_lines; ++line)
      __builtin_prefetch(next_scales + line * kCacheLine);
    for_each_tile<kMostRows>(job.rows, [&](int64_t row, auto rows) {
      Prefetcher idle;
      multiply_tile<rows(), false>(job, row, column, row == 0 ? weights : idle);
    });
  }
}

}  // namespace

extern constinit const MatmulKernel sweep{
    .takes = [](const Operands& o) { return can_take_steps(o) && !o.sweep.nz; },
    .max_blocks = kMostSweepBlocks,
    .header_bytes = sizeof(StepsHeader),
    .block_bytes = sizeof(PreparedStep) / kStepBlocks,
    .prepare = prepare_steps,
    .sweep =
        [](const Sweep& job) {
          job.fetching == Fetching::kInStreams ? sweep_in_streams(job) : sweep_in_order(job);
        },
};

}  // namespace fh::FOOTHILL_ISA::fp4
