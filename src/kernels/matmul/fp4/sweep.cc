// The MXFP4 kernel for a few rows, in one pass over a K-contiguous weight. A tile takes four
// columns down all of K, and sums each one's lanes at the end.
#include "kernels/matmul/fp4/steps.h"

namespace fh::FOOTHILL_ISA::fp4 {
namespace {

constexpr int kMostRows = 4, kColumns = 4;
static_assert(kColumns == kStreams);
constexpr int64_t kLookahead = 4096;  // Beyond the next tile.

// As widen_e8m0(), with any NaN for code 255.
HWY_INLINE Floats scales_of_step(const uint8_t* exponents) {
  const Floats powers = as_floats(hn::ShiftLeft<23>(exponents_of_step(exponents)));
  const auto bits = hn::BitCast(kWords, hn::MulAdd(powers, splat(0.0F), powers));
  return hn::BitCast(kFloats, hn::Max(bits, hn::Set(kWords, 0x00400000)));
}

// In streams, the tile's columns lie far apart.
template <int kRows, bool kInStreams>
FOOTHILL_KERNEL void multiply_tile(const Sweep& job, int64_t row, int64_t column,
                                   Prefetcher& fetching) {
  const Bytes table = load_table(kLiftedE2M1);
  const int64_t gap = kInStreams ? job.width / kColumns : 1;
  const int64_t pitch = gap * job.pitch, scale_pitch = gap * job.scale_pitch,
                x_pitch = job.prepared_pitch;
  const uint8_t *codes = job.codes + column * job.pitch,
                *exponents = job.scales + column * job.scale_pitch;
  const uint8_t* x = job.prepared + row * x_pitch + kHeaderBytes;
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
      std::array<const PreparedStep*, kRows> steps;
      std::array<Ints, kRows> dots;
      unrolled<kRows>([&](auto r) {
        steps[r] = reinterpret_cast<const PreparedStep*>(opaque(x + r * x_pitch));
        dots[r] = ByteDot::kIsWide ? load(kInts, steps[r]->start) : splat(0);
      });
      decode_step(codes + c * pitch, table, [&](auto j, Ints weights) {
        unrolled<kRows>([&](auto r) {
          dots[r] = ByteDot::add(dots[r], weights, load(kInts, steps[r]->values[j]));
        });
      });
      const Floats scales = scales_of_step(exponents + c * scale_pitch);
      unrolled<kRows>([&](auto r) {
        if constexpr (!ByteDot::kIsWide)
          dots[r] = hn::Add(ByteDot::finish(dots[r]), load(kInts, steps[r]->start));
        const Floats dot = hn::Sub(as_floats(dots[r]), load(kFloats, steps[r]->anchor));
        parts.sums[r][c] = hn::MulAdd(dot, scales, parts.sums[r][c]);
      });
    });
  }
  if constexpr (!kInStreams) fetching = prefetcher;

  unrolled<kRows>([&](auto r) {
    const auto headroom = load_unaligned<float>(job.prepared + (row + r) * x_pitch);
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
    .takes =
        [](const Operands& o) {
          return o.x == ACL_FLOAT4_E2M1 && o.can_sweep() && o.k_contiguous &&
                 o.sweep.scales == ACL_FLOAT8_E8M0 && o.sweep.depth % (kStepBlocks * kBlock) == 0;
        },
    .max_blocks = kMostSweepBlocks,
    .header_bytes = kHeaderBytes,
    .block_bytes = sizeof(PreparedStep) / kStepBlocks,
    .prepare = prepare_steps,
    .sweep =
        [](const Sweep& job) {
          job.fetching == Fetching::kInStreams ? sweep_in_streams(job) : sweep_in_order(job);
        },
};

}  // namespace fh::FOOTHILL_ISA::fp4
