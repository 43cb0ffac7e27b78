// The W4A8 kernel, in one pass down each strip of an NZ weight.
#include "kernels/matmul/common/strip_sweep.h"
#include "kernels/matmul/w4a8/w4a8.h"

namespace fh::FOOTHILL_ISA::w4a8 {
namespace {

constexpr int kMostRows = kRegisters == 32 ? kTileRows : kDirectRows;
// A dot product that takes full unsigned bytes needs no shift of the odd columns' codes.
constexpr int kOddRise = kInt8WeightsAreUnsigned ? 4 : 0;
static_assert((kMostSweepBlocks * kBlock * 15 * (128 + kSplit) << kOddRise) <= INT32_MAX);

// The even and the odd columns of the first vector, and then of the second.
HWY_INLINE Four weights_of(std::array<Ints, 2> quads) {
  Four weights;
  unrolled<2>([&](auto v) {
    const Ints signs = splat(0x88888888);
    weights[2 * v] = masked_xor(quads[v], signs, splat(0x0F0F0F0F));
    weights[2 * v + 1] = kOddRise != 0 ? masked_xor(quads[v], signs, splat(0xF0F0F0F0))
                                       : high_nibbles(hn::Xor(quads[v], signs));
  });
  return weights;
}

// `dots` has one row's sums for one part of a strip.
template <int kPart>
HWY_INLINE void add_scaled(const Ints* dots, int32_t x_sum, const uint8_t* scales, float* sums) {
  auto even = in_byte_order(dots[0], dots[2]), odd = in_byte_order(dots[1], dots[3]);
  unrolled<4>([&](auto i) {
    const Ints dot = zip(even[i / 2], hn::ShiftRight<kOddRise>(odd[i / 2]))[i % 2];
    const int64_t column = 2 * first_byte(kPart, i / 2) + i % 2 * kLanes;
    store(hn::MulAdd(to_floats(hn::Sub(dot, splat(kLift * x_sum))),
                     load_word_scales(scales, column), load(kFloats, sums + column)),
          sums + column);
  });
}

// Adds one group of each of kStrips strips, which lie `gap` strips apart and take a block in turn.
template <int kRows, int kStrips>
FOOTHILL_KERNEL void multiply_group(const Sweep& job, int64_t row, int64_t strip, int64_t gap,
                                    int64_t group, Prefetcher& fetching) {
  const int64_t first = group * job.group_blocks,
                end = std::min(first + job.group_blocks, job.blocks), pitch = job.prepared_pitch;
  const uint8_t *codes = job.codes + strip * job.pitch, *x = job.prepared + row * pitch;
  const auto block_at = [&](int r, int64_t block) -> const Block& {
    return reinterpret_cast<const Block*>(x + r * pitch)[block];
  };
  const auto scales_of = [&](int64_t i) {
    return job.scales + group * job.scale_pitch + (strip + i * gap) * kCellWidth * sizeof(uint64_t);
  };
  unrolled<kStrips * 8>([&](auto i) { __builtin_prefetch(scales_of(i / 8) + i % 8 * kCacheLine); });

  Prefetcher prefetcher = fetching;
  StripSums<kRows, 4> sums[kStrips];
  for (int64_t block = first; block < end; ++block) {
#pragma GCC unroll 1
    for (int64_t i = 0; i < kStrips; ++i) {
      int32_t has_rests = 0;
      unrolled<kRows>([&](auto r) { has_rests |= block_at(r, block).has_rest; });
      // A second turn takes the rests.
      int64_t x_block = block;
      do {
        add_strip_block(
            sums[i], codes + i * gap * job.pitch + block * kBlock * kRunBytes,
            [](auto quads) { return weights_of(quads); },
            [&](int r) { return block_at(r, x_block).values; },
            [&]([[maybe_unused]] const uint8_t* line, auto lines) {
              if constexpr (kStrips > 1) {
                unrolled<lines>(
                    [&](auto j) { prefetch(line + kStreamLead + j * kCacheLine, true); });
              } else if (HWY_LIKELY(x_block == block)) {
                prefetcher.advance<lines>();
              }
            });
        x_block += job.blocks;
      } while (HWY_UNLIKELY(std::exchange(has_rests, 0) != 0));
    }
  }
  fetching = prefetcher;

#pragma GCC unroll 1
  for (int64_t i = 0; i < kStrips; ++i) {
    unrolled<kRows>([&](auto r) {
      const int32_t x_sum =
          block_at(r, end - 1).sum - (first == 0 ? 0 : block_at(r, first - 1).sum);
      unrolled<kStripParts>([&](auto part) {
        add_scaled<part>(sums[i][part].sums[r], x_sum, scales_of(i),
                         job.sums_at(row + r, (strip + i * gap) * kCellWidth));
      });
    });
  }
}

template <int kStrips>
void multiply_strips(const Sweep& job, int64_t strip, int64_t gap, Prefetcher& weights) {
  for (int64_t group = 0; group * job.group_blocks < job.blocks; ++group) {
    for_each_tile<kMostRows>(job.rows, [&](int64_t row, auto rows) {
      Prefetcher idle;
      multiply_group<rows(), kStrips>(job, row, strip, gap, group, row == 0 ? weights : idle);
    });
  }
}

void sweep_strips(const Sweep& job) {
  const int64_t strips = job.width / kCellWidth;
  const int64_t gap = job.fetching == Fetching::kInStreams ? strips / kStreams : 0;
  Prefetcher weights = gap == 0 ? job.strip_prefetcher(strips) : Prefetcher();
  for (int64_t strip = 0; strip < gap; ++strip) multiply_strips<kStreams>(job, strip, gap, weights);
  for (int64_t strip = gap * kStreams; strip < strips; ++strip)
    multiply_strips<1>(job, strip, 0, weights);
}

}  // namespace

extern constinit const MatmulKernel sweep{
    .takes =
        [](const Operands& o) {
          return takes(o) && o.can_sweep_strips_of_columns() && o.sweep.scales == ACL_UINT64;
        },
    .max_blocks = kMostSweepBlocks,
    .header_bytes = 0,
    .block_bytes = 2 * sizeof(Block),
    .prepare = prepare,
    .sweep = sweep_strips,
};

}  // namespace fh::FOOTHILL_ISA::w4a8
