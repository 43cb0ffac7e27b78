// Sweeps an N-contiguous NZ weight for INT8 rows: down one strip after another, which is address
// order. Byte dot products take the codes unsigned, so each has its sign bit flipped.
#pragma once

#include "kernels/matmul/decoders.h"
#include "kernels/matmul/swept_operands.h"
#include "kernels/matmul/tile.h"

namespace fh::FOOTHILL_ISA::strip_sweep {

struct PreparedBlock {
  uint8_t values[kBlock];
  int32_t sum;
};

HWY_INLINE void prepare_blocks(const ActivationRun& run, uint8_t* prepared) {
  auto* blocks = reinterpret_cast<PreparedBlock*>(prepared);
  for (int64_t block = 0; block < run.blocks; ++block) {
    const auto values = load(hn::Full256<int8_t>(), run.values + block * kBlock);
    store(values, blocks[block].values);
    blocks[block].sum = sum_of_bytes(values);
  }
}

// Four rows of a strip. Word b, counted through both vectors, has their bytes b.
HWY_INLINE std::array<Ints, 2> quads_of_strip(const uint8_t* codes) {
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
  const auto half = [&](int64_t lane) {
    const Ints words = permute_words(first, second, load(kInts, kWordOrder.data() + lane));
    return as_ints(hn::TableLookupBytes(hn::BitCast(kBytes, words), byte_order));
  };
  return {half(0), half(kLanes)};
}

// Calls step(quads, x_of) for each four k of some blocks of a strip, with x_of(r) where row r's
// values for them lie. Returns the sum of each row's values.
template <int kRows, typename Step>
HWY_INLINE std::array<int32_t, kRows> walk_strip(const Sweep& job, int64_t row, int64_t strip,
                                                 int64_t first, int64_t end, Prefetcher& fetching,
                                                 const Step& step) {
  const int64_t pitch = job.prepared_pitch;
  const uint8_t* codes = job.codes + strip * job.pitch + first * kBlock * kRunBytes;
  const uint8_t* x = job.prepared + row * pitch + first * sizeof(PreparedBlock);
  const auto block_of = [&](int r) {
    return reinterpret_cast<const PreparedBlock*>(x + r * pitch);
  };
  Prefetcher prefetcher = fetching;
  std::array<int32_t, kRows> sums{};
  for (int64_t block = first; block < end; ++block, x += sizeof(PreparedBlock)) {
#pragma GCC unroll 1
    for (int k = 0; k < kBlock; k += 8, codes += 8 * kRunBytes) {
      prefetcher.advance<4>();
      unrolled<2>([&](auto quad) {
        step(quads_of_strip(codes + 4 * quad * kRunBytes),
             [&](int r) { return block_of(r)->values + k + 4 * quad; });
      });
    }
    unrolled<kRows>([&](auto r) { sums[r] += block_of(r)->sum; });
  }
  fetching = prefetcher;
  return sums;
}

// One that is already some way ahead.
HWY_INLINE Prefetcher prefetcher_of(const Sweep& job, int64_t strips) {
  constexpr int64_t kLookahead = 8192;
  return job.prefetcher(job.blocks * kBlock * kRunBytes, strips, kLookahead);
}

}  // namespace fh::FOOTHILL_ISA::strip_sweep
