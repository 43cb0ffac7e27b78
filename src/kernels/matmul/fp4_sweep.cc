// The MXFP4 product for a few rows, in one pass over a K-contiguous weight. A step takes eight
// blocks of one column, with one or two lanes to a block; the lanes are summed at the column's end.
#include "kernels/matmul/fp4.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace fp4;

constexpr int kMostRows = 4, kColumns = 4;
// With 256-bit vectors a tile's columns lie far apart, for the reason that stream_sweep.h gives.
constexpr bool kInStreams = kLanes == 8;
constexpr int64_t kLookahead = kInStreams ? 1024 : 4096;  // In a stream, or beyond the next tile.
constexpr int64_t kStepBlocks = 8, kStepBytes = kStepBlocks * kBlock / 2;
constexpr int kStepVectors = kStepBytes / sizeof(Ints);

// As PreparedBlock, with a lane's share of each field.
struct PreparedStep {
  uint8_t values[2 * kStepVectors][sizeof(Ints)];
  int32_t start[kLanes];
  float anchor[kLanes];
};

// The row's headroom comes first, and leaves the steps aligned.
constexpr int64_t kHeaderBytes = sizeof(Ints);

// Calls use(j, values) for each of a step's vectors of decoded bytes. A block stays in its 16-byte
// piece, whose lanes it shares with the same piece of the other vectors.
template <typename Use>
HWY_INLINE void decode_step(const uint8_t* codes, Bytes table, const Use& use) {
  const auto at = [&](int v) { return load(kInts, codes + v * sizeof(Ints)); };
  auto words = [&] {
    if constexpr (kStepVectors == 2) {
      return interleave<uint64_t>(at(0), at(1));
    } else {
      return interleave_four<uint32_t, uint64_t>(at(0), at(1), at(2), at(3));
    }
  }();
  unrolled<2 * kStepVectors>([&](auto j) {
    use(j, look_up(table, j % 2 == 0 ? low_nibbles(words[j / 2]) : high_nibbles(words[j / 2])));
  });
}

// The E8M0 code of each lane's block.
HWY_INLINE Ints exponents_of_step(const uint8_t* exponents) {
  alignas(kCacheLine) static constexpr auto kOrder = [] {
    std::array<uint32_t, kLanes> order{};
    for (int lane = 0; lane < kLanes; ++lane)
      order[lane] = 0x80808000 | (lane / 4 + lane % 4 * kStepVectors / 4 * (kLanes / 4));
    return order;
  }();
  const auto codes = hn::Set(hn::ScalableTag<uint64_t>(), load_unaligned<uint64_t>(exponents));
  return as_ints(hn::TableLookupBytesOr0(hn::BitCast(kBytes, codes), load(kBytes, kOrder.data())));
}

// As widen_e8m0(), with any NaN for code 255.
HWY_INLINE Floats scales_of_step(const uint8_t* exponents) {
  const Floats powers = as_floats(hn::ShiftLeft<23>(exponents_of_step(exponents)));
  const auto bits = hn::BitCast(kWords, hn::MulAdd(powers, splat(0.0F), powers));
  return hn::BitCast(kFloats, hn::Max(bits, hn::Set(kWords, 0x00400000)));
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
    Ints lifted = splat(0);
    decode_step(run.values + block * kBlock / 2, load_table(kSignedE2M1), [&](auto j, Ints v) {
      v = as_ints(
          hn::Add(hn::BitCast(kBytes, v), hn::BitCast(kBytes, hn::IfThenElseZero(doubles, v))));
      store(v, step->values[j]);
      lifted = ByteDot::add(lifted, lifts, v);
    });
    const Ints anchor = hn::Or(hn::ShiftLeft<23>(hn::Min(field, splat(254))), splat(1 << 22));
    store(hn::Sub(anchor, ByteDot::finish(lifted)), step->start);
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
      if constexpr (kInStreams) {
        unrolled<kStepBytes / kCacheLine>([&](auto line) {
          __builtin_prefetch(codes + c * pitch + kLookahead + line * kCacheLine);
        });
        // The columns would else share their loads of x, through the stack.
        x = opaque(x);
      }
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

[[maybe_unused]] void sweep_in_streams(const Sweep& job) {
  const int64_t gap = job.width / kColumns;
  for (int64_t column = 0; column < gap; ++column) {
    unrolled<kColumns>(
        [&](auto c) { __builtin_prefetch(job.scales + (column + c * gap + 4) * job.scale_pitch); });
    for_each_tile<kMostRows>(job.rows, [&](int64_t row, auto rows) {
      Prefetcher idle;
      multiply_tile<rows()>(job, row, column, idle);
    });
  }
}

[[maybe_unused]] void sweep_in_order(const Sweep& job) {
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
      multiply_tile<rows()>(job, row, column, row == 0 ? weights : idle);
    });
  }
}

}  // namespace

extern constinit const Product fp4_sweep{
    .name = "int8-sweep",
    .takes =
        [](const Operands& o) {
          return o.sweep.x == ACL_FLOAT4_E2M1 && o.k_contiguous &&
                 o.sweep.scales == ACL_FLOAT8_E8M0 && o.sweep.depth % (kStepBlocks * kBlock) == 0;
        },
    .max_blocks = kMostSweepBlocks,
    .header_bytes = kHeaderBytes,
    .block_bytes = sizeof(PreparedStep) / kStepBlocks,
    .prepare = prepare_steps,
    .sweep = kInStreams ? sweep_in_streams : sweep_in_order,
};

}  // namespace fh::FOOTHILL_ISA
