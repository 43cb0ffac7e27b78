// 16-bit activations times INT4 for a few rows, in floats, in one pass over an N-contiguous weight.
// Unlike the fixed-point product, it is as fast on values of any range, such as a SwiGLU's.
// It needs AVX-512's look-up of floats to keep up with that product on other values.
//
// A lane takes 16 bits of a row, so vector j of a tile has the columns 4 * lane + j.
#include "kernels/matmul/decoders.h"
#include "kernels/matmul/row_sweep.h"

namespace fh::FOOTHILL_ISA {
namespace {

using Planes = std::array<Floats, 4>;

HWY_INLINE Planes decode_row(const uint8_t* codes) {
  const Ints words = hn::PromoteTo(kInts, load(kHalves, codes));
  Planes planes;
  unrolled<4>([&](auto j) {
    const Ints indices = j == 0 ? words : hn::ShiftRight<4 * j>(words);
    planes[j] = as_floats(permute_words(load(kInts, kValues<ACL_INT4>.data()), indices));
  });
  return planes;
}

HWY_INLINE Planes load_table_planes(aclDataType type, const uint8_t* table) {
  Planes columns;
  unrolled<4>([&](auto v) {
    columns[v] = type == ACL_BF16 ? load_floats<ACL_BF16>(table, v * kLanes)
                                  : load_floats<ACL_FLOAT16>(table, v * kLanes);
  });
  const auto deal = [](Planes v) -> Planes {
    return {hn::ConcatEven(kFloats, v[1], v[0]), hn::ConcatEven(kFloats, v[3], v[2]),
            hn::ConcatOdd(kFloats, v[1], v[0]), hn::ConcatOdd(kFloats, v[3], v[2])};
  };
  return deal(deal(columns));
}

// Keeps the sums in the order of the planes.
template <int kRows>
FOOTHILL_KERNEL void multiply_block(const Sweep job, int64_t row, int64_t block,
                                    Prefetcher& fetching) {
  const int64_t group = block / job.group_blocks;
  Prefetcher prefetcher = fetching;
  for (int64_t column = 0; column < job.width; column += kCellWidth) {
    const uint8_t* x = job.prepared + row * job.prepared_pitch + block * kBlock * sizeof(float);
    const uint8_t* codes = job.codes + block * kBlock * job.pitch + column / 2;
    Tile<Floats, kRows, 4> dots;
    const auto multiply = [&](const auto& adjust) {
#pragma GCC unroll 1
      for (const uint8_t* end = x + kBlock * sizeof(float); x < end; x += 4 * sizeof(float)) {
        fetch_lines<2>(prefetcher);
        dots.template four_steps<FloatDot>(
            [&](auto k) { return adjust(decode_row(codes + k * job.pitch)); },
            [&](int r) { return x + r * job.prepared_pitch; });
        codes += 4 * job.pitch;
      }
    };
    const GroupTables tables(job, group, column);
    if (tables.offsets() == nullptr) {
      multiply([](Planes weights) { return weights; });
    } else {
      Planes offsets = load_table_planes(job.scale_type, tables.offsets());
      multiply([&](Planes weights) {
        unrolled<4>([&](auto j) { weights[j] = hn::Add(weights[j], offsets[j]); });
        return weights;
      });
    }
    dots.scale_into(load_table_planes(job.scale_type, tables.scales()), job.sums_at(row, column));
  }
  fetching = prefetcher;
}

FOOTHILL_KERNEL void put_in_order(float* sums, int64_t count) {
  for (const float* end = sums + count; sums < end; sums += kCellWidth) {
    auto even = zip(load(kInts, sums), load(kInts, sums + 2 * kLanes)),
         odd = zip(load(kInts, sums + kLanes), load(kInts, sums + 3 * kLanes));
    unrolled<4>([&](auto v) { store(zip(even[v / 2], odd[v / 2])[v % 2], sums + v * kLanes); });
  }
}

void sweep(const Sweep& job) {
  for_each_block<kDirectRows>(job, [&](int64_t row, auto rows, int64_t block, Prefetcher& weights) {
    multiply_block<rows()>(job, row, block, weights);
  });
  put_in_order(job.sums, job.rows * job.width);
}

FOOTHILL_KERNEL void prepare_floats(const ActivationRun& run, uint8_t* prepared) {
  for (int64_t i = 0; i < run.blocks * kBlock; i += kLanes)
    store_floats<ACL_FLOAT>(load_activations(run.type, run.values, i), prepared, i);
}

}  // namespace

extern constinit const Product float_sweep{
    .name = "f32-sweep",
    .takes = sweeps_rows_of_int4,
    .max_blocks = kMostSweepBlocks,
    .header_bytes = 0,
    .block_bytes = kBlock * sizeof(float),
    .prepare = prepare_floats,
    .sweep = sweep,
};

}  // namespace fh::FOOTHILL_ISA
