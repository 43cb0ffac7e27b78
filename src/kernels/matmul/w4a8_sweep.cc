// INT8 less 8 times INT4 for a few rows, in one pass down each strip of an NZ weight. x - 8 does
// not fit a byte, so the sums of the weight's columns are taken as one more row, and subtracted.
#include "kernels/matmul/decoders.h"
#include "kernels/matmul/tile.h"

namespace fh::FOOTHILL_ISA {
namespace {

constexpr int kMostRows = 5;
// What x loses, and what a code gains as its sign bit is flipped.
constexpr int kSplit = 8, kLift = 8;
constexpr int64_t kLookahead = 8192;

struct PreparedBlock {
  uint8_t values[kBlock];
  int32_t sum;  // Of x - 8.
};

FOOTHILL_KERNEL void prepare_blocks(const ActivationRun& run, uint8_t* prepared) {
  const hn::Full256<uint8_t> bytes;
  const hn::Full256<uint64_t> sums;
  auto* blocks = reinterpret_cast<PreparedBlock*>(prepared);
  for (int64_t block = 0; block < run.blocks; ++block) {
    const auto values = load(bytes, run.values + block * kBlock);
    store(values, blocks[block].values);
    const auto raised = hn::SumOfLanes(sums, hn::SumsOf8(hn::Xor(values, hn::Set(bytes, 128))));
    blocks[block].sum = static_cast<int32_t>(hn::GetLane(raised) - kBlock * (128 + kSplit));
  }
}

// Four rows of a strip, lifted. Vectors 0 and 1 have the even and the odd of the first 32 columns,
// a column to a lane, and the odd ones are left 16 times too large.
HWY_INLINE Four decode_quads(const uint8_t* codes) {
  alignas(kCacheLine) static constexpr auto kWordOrder = [] {
    std::array<int32_t, 2 * kLanes> order{};
    for (int i = 0; i < 2 * kLanes; ++i) order[i] = i % 4 * 8 + i / 4;
    return order;
  }();
  alignas(16) static constexpr ByteTable kByteOrder = {0, 4, 8,  12, 1, 5, 9,  13,
                                                       2, 6, 10, 14, 3, 7, 11, 15};
  const Bytes byte_order = load_table(kByteOrder);
  const Ints first = in_register(load(kInts, codes)),
             second = in_register(load(kInts, codes + sizeof(Ints)));
  Four quads;
  unrolled<2>([&](auto half) {
    const Ints words = permute_words(first, second, load(kInts, kWordOrder.data() + half * kLanes));
    const Ints lifted = hn::Xor(
        as_ints(hn::TableLookupBytes(hn::BitCast(kBytes, words), byte_order)), splat(0x88888888));
    quads[2 * half] = hn::And(lifted, splat(0x0F0F0F0F));
    quads[2 * half + 1] = hn::And(lifted, splat(0xF0F0F0F0));
  });
  return quads;
}

// Adds one group of the strip that starts at `column`.
template <int kRows>
FOOTHILL_KERNEL void multiply_group(const Sweep& job, int64_t row, int64_t column, int64_t group,
                                    Prefetcher& fetching) {
  const int64_t first = group * job.group_blocks, pitch = job.prepared_pitch;
  const uint8_t* codes = job.codes + column / kCellWidth * job.pitch + first * kBlock * kRunBytes;
  const uint8_t* x = job.prepared + row * pitch + first * sizeof(PreparedBlock);
  const auto block_of = [&](int r) {
    return reinterpret_cast<const PreparedBlock*>(x + r * pitch);
  };
  Prefetcher prefetcher = fetching;
  Tile<Ints, kRows, 4> dots;
  Tile<Ints, 1, 4> splits;
  std::array<int32_t, kRows> x_sums{};
  for (int64_t left = std::min(job.group_blocks, job.blocks - first); left > 0; --left) {
#pragma GCC unroll 1
    for (int k = 0; k < kBlock; k += 8) {
      prefetcher.advance<4>();
      unrolled<2>([&](auto quad) {
        Four weights = decode_quads(codes);
        codes += 4 * kRunBytes;
        dots.template step<ByteDot>(weights,
                                    [&](int r) { return block_of(r)->values + k + 4 * quad; });
        unrolled<4>([&](auto v) {
          splits.sums[0][v] =
              ByteDot::add(splits.sums[0][v], weights[v], as_ints(hn::Set(kBytes, kSplit)));
        });
      });
    }
    unrolled<kRows>([&](auto r) { x_sums[r] += block_of(r)->sum; });
    x += sizeof(PreparedBlock);
  }
  fetching = prefetcher;

  const uint8_t* scales = job.scales + group * job.scale_pitch + column * sizeof(uint64_t);
  unrolled<2 * kRows>([&](auto i) {
    constexpr int kRow = i / 2, kEven = i % 2 * 2;
    const auto dot = [&](int v) { return hn::Sub(dots.sums[kRow][v], splits.sums[0][v]); };
    auto columns = zip(dot(kEven), hn::ShiftRight<4>(dot(kEven + 1)));
    unrolled<2>([&](auto v) {
      const int64_t lane = (kEven + v) * kLanes;
      float* sum = job.sums_at(row + kRow, column) + lane;
      const Floats exact = to_floats(hn::Sub(columns[v], splat(kLift * x_sums[kRow])));
      store(hn::MulAdd(exact, load_word_scales(scales, lane), load(kFloats, sum)), sum);
    });
  });
}

void sweep(const Sweep& job) {
  Prefetcher weights(job.codes, job.blocks * kBlock * kRunBytes, job.pitch, job.width / kCellWidth,
                     job.prefetch_near);
  weights.advance(kLookahead / kCacheLine);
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
    .takes =
        [](const Operands& o) {
          return o.sweep.x == ACL_INT8 && o.x == ACL_BF16 && o.weight == ACL_INT4 && o.sweep.nz &&
                 o.sweep.scales == ACL_UINT64;
        },
    .max_blocks = kMostSweepBlocks,
    .header_bytes = 0,
    .block_bytes = sizeof(PreparedBlock),
    .prepare = prepare_blocks,
    .sweep = sweep,
};

}  // namespace fh::FOOTHILL_ISA
