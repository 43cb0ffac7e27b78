// The MXFP4 product for a few rows, in one pass over a K-contiguous weight. A pair of vectors holds
// a stretch of one column, with two lanes to a block; the lanes are summed at the column's end.
#include "kernels/matmul/fp4.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace fp4;

constexpr int kColumns = 4;
// With 256-bit vectors a tile's columns lie far apart, for the reason that stream_sweep.h gives.
constexpr bool kInStreams = kLanes == 8;
constexpr int64_t kLookahead = kInStreams ? 1024 : 4096;  // In a stream, or beyond the next tile.
constexpr int64_t kStepBlocks = kLanes / 2, kStepBytes = kStepBlocks * kBlock / 2;

// As PreparedBlock, with a lane's share of each field.
struct PreparedStep {
  uint8_t values[4][sizeof(Ints)];
  int32_t start[kLanes];
  float anchor[kLanes];
};

// The row's headroom comes first, and leaves the steps aligned.
constexpr int64_t kHeaderBytes = sizeof(Ints);

// Each 16-byte piece gets two lanes of a block from each of the two vectors.
HWY_INLINE Four decode_step(const uint8_t* codes, Bytes table) {
  auto words = interleave<uint64_t>(load(kInts, codes), load(kInts, codes + sizeof(Ints)));
  return {look_up(table, low_nibbles(words[0])), look_up(table, high_nibbles(words[0])),
          look_up(table, low_nibbles(words[1])), look_up(table, high_nibbles(words[1]))};
}

// The E8M0 code of each lane's block.
HWY_INLINE Ints exponents_of_step(const uint8_t* exponents) {
  alignas(kCacheLine) static constexpr auto kOrder = [] {
    std::array<uint32_t, kLanes> order{};
    for (int lane = 0; lane < kLanes; ++lane)
      order[lane] = 0x80808000 | (lane / 4 + lane % 4 / 2 * (kLanes / 4));
    return order;
  }();
  using Codes = hwy::UnsignedFromSize<kStepBlocks>;
  const auto codes = hn::Set(hn::ScalableTag<Codes>(), load_unaligned<Codes>(exponents));
  return as_ints(hn::TableLookupBytesOr0(hn::BitCast(kBytes, codes), load(kBytes, kOrder.data())));
}

// As widen_e8m0(), with any NaN for code 255.
HWY_INLINE Floats scales_of_step(const uint8_t* exponents) {
  const Floats powers = as_floats(hn::ShiftLeft<23>(exponents_of_step(exponents)));
  const auto bits = hn::BitCast(kWords, hn::MulAdd(powers, splat(0.0F), powers));
  return hn::BitCast(kFloats, hn::Max(bits, hn::Set(kWords, 0x00400000)));
}

HWY_INLINE Ints dot_of(Four codes, const PreparedStep& x, Ints start) {
  Ints dot = ByteDot::kIsWide ? start : splat(0);
  unrolled<4>([&](auto j) { dot = ByteDot::add(dot, codes[j], load(kInts, x.values[j])); });
  if constexpr (ByteDot::kIsWide) return dot;
  return hn::Add(ByteDot::finish(dot), start);
}

FOOTHILL_KERNEL void prepare_steps(const ActivationRun& run, uint8_t* prepared) {
  const int headroom = headroom_of(run);
  store_unaligned(prepared, power_of_two(headroom));
  auto* step = reinterpret_cast<PreparedStep*>(prepared + kHeaderBytes);
  const Ints lifts = as_ints(hn::Set(kBytes, kE2M1Lift));
  for (int64_t block = 0; block < run.blocks; block += kStepBlocks, ++step) {
    const Ints exponents = exponents_of_step(run.exponents + block);
    const Ints field = hn::Add(exponents, splat(kAnchorRise - headroom));
    // The highest scale of all doubles its values instead.
    const auto doubles = hn::Gt(field, splat(254));
    Four values = decode_step(run.values + block * kBlock / 2, load_table(kSignedE2M1));
    unrolled<4>([&](auto j) {
      store(hn::Add(hn::BitCast(kBytes, values[j]),
                    hn::BitCast(kBytes, hn::IfThenElseZero(doubles, values[j]))),
            step->values[j]);
    });
    const Ints anchor = hn::Or(hn::ShiftLeft<23>(hn::Min(field, splat(254))), splat(1 << 22));
    store(hn::Sub(anchor, dot_of({lifts, lifts, lifts, lifts}, *step, splat(0))), step->start);
    store(hn::Or(anchor, hn::VecFromMask(kInts, hn::Eq(exponents, splat(0xFF)))), step->anchor);
  }
}

template <int kRows>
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
      if constexpr (kInStreams) __builtin_prefetch(codes + c * pitch + kLookahead);
      Four weights = decode_step(codes + c * pitch, table);
      const Floats scales = scales_of_step(exponents + c * scale_pitch);
      unrolled<kRows>([&](auto r) {
        const auto& step = *reinterpret_cast<const PreparedStep*>(opaque(x) + r * x_pitch);
        const Floats dot = as_floats(dot_of(weights, step, load(kInts, step.start)));
        parts.sums[r][c] =
            hn::MulAdd(hn::Sub(dot, load(kFloats, step.anchor)), scales, parts.sums[r][c]);
      });
    });
  }
  fetching = prefetcher;

  unrolled<kRows>([&](auto r) {
    const auto headroom = load_unaligned<float>(job.prepared + (row + r) * x_pitch);
    float sums[kColumns];
    store(hn::Mul(sum_each(parts.sums[r]), hn::Set(hn::Full128<float>(), headroom)),
          kInStreams ? sums : job.sums_at(row + r, column));
    if constexpr (kInStreams)
      unrolled<kColumns>([&](auto c) { *job.sums_at(row + r, column + c * gap) = sums[c]; });
  });
}

[[maybe_unused]] void sweep_in_streams(const Sweep& job) {
  const int64_t gap = job.width / kColumns;
  for (int64_t column = 0; column < gap; ++column) {
    unrolled<kColumns>(
        [&](auto c) { __builtin_prefetch(job.scales + (column + c * gap + 4) * job.scale_pitch); });
    for_each_tile<kDirectRows>(job.rows, [&](int64_t row, auto rows) {
      Prefetcher idle;
      multiply_tile<rows()>(job, row, column, idle);
    });
  }
}

[[maybe_unused]] void sweep_in_order(const Sweep& job) {
  const int64_t column_lines = job.blocks * kBlock / 2 / kCacheLine;
  const int64_t tile_scale_lines = ceil_div(kColumns * job.scale_pitch, kCacheLine);
  Prefetcher weights(job.codes, column_lines * kCacheLine, job.pitch, job.width, job.prefetch_near);
  weights.advance(kColumns * column_lines + kLookahead / kCacheLine);
  for (int64_t column = 0; column < job.width; column += kColumns) {
    const uint8_t* next_scales = job.scales + (column + 4 * kColumns) * job.scale_pitch;
    for (int64_t line = 0; line < tile_scale_lines; ++line)
      __builtin_prefetch(next_scales + line * kCacheLine);
    for_each_tile<kDirectRows>(job.rows, [&](int64_t row, auto rows) {
      Prefetcher idle;
      multiply_tile<rows()>(job, row, column, row == 0 ? weights : idle);
    });
  }
}

}  // namespace

extern constinit const Product fp4_sweep{
    .name = "int8-sweep",
    .takes =
        [](const Operands& o) {
          // The same depths on every width.
          return o.sweep.x == ACL_FLOAT4_E2M1 && o.k_contiguous &&
                 o.sweep.scales == ACL_FLOAT8_E8M0 && o.sweep.depth % 256 == 0;
        },
    .max_blocks = kMostSweepBlocks,
    .header_bytes = kHeaderBytes,
    .block_bytes = sizeof(PreparedStep) / kStepBlocks,
    .prepare = prepare_steps,
    .sweep = kInStreams ? sweep_in_streams : sweep_in_order,
};

}  // namespace fh::FOOTHILL_ISA
