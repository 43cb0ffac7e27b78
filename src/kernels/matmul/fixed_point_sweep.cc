// The fixed-point sweep for 256-bit vectors: all rows meet a block of a cell in turn.
#include "kernels/matmul/fixed_point_sweeps.h"
#include "kernels/matmul/row_planes.h"
#include "kernels/matmul/row_sweep.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace fixed_point_sweeps;
using namespace row_planes;

// One block of one cell.
struct Patch {
  const uint8_t *codes, *x;
  int64_t pitch, x_pitch;
  float* sums;  // In the order of the planes.
  bool has_offsets;
  Planes scales, offsets;

  const PreparedBlock& row(int64_t r) const {
    return *reinterpret_cast<const PreparedBlock*>(x + r * x_pitch);
  }
};

// Takes kWords vectors of pair_rows(), from kFirst on.
template <int kRows, int kFirst, int kWords>
HWY_INLINE void multiply_integers(const Patch& patch, int64_t row, Prefetcher& prefetcher) {
  const auto block_of = [&](int r) -> const fixed_point::Block& {
    return patch.row(row + r).fixed;
  };
  Tile<Ints, kRows, 4 * kWords> dots;
  fixed_point::dots_of_rows<ACL_INT4, kRows, kFirst, kWords>(
      dots, patch.codes, patch.pitch, block_of, [&] { fetch_lines<2 * kWords>(prefetcher); });
  dots.each([&](Ints exact, int r, int64_t lane) {
    const int64_t plane = 4 * kFirst + lane / kLanes;
    const fixed_point::Block& x = block_of(r);
    Floats dot = to_floats(exact);
    if (HWY_UNLIKELY(patch.has_offsets)) dot = hn::MulAdd(patch.offsets[plane], splat(x.sum), dot);
    float* sum = patch.sums + (row + r) * kCellWidth + plane * kLanes;
    store(hn::MulAdd(hn::Mul(dot, splat(x.step)), patch.scales[plane], load(kFloats, sum)), sum);
  });
}

template <bool kOffsets>
HWY_INLINE void multiply_loose(const Patch& patch, int64_t row) {
  const PreparedBlock& x = patch.row(row);
  Tile<Floats, 1, 8> dots;
  for (uint32_t rest = x.loose; rest != 0; rest &= rest - 1) {
    const int k = std::countr_zero(rest);
    decode_row(load(kInts, patch.codes + k * patch.pitch), [&](int plane, Floats weights) {
      if constexpr (kOffsets) weights = hn::Add(weights, patch.offsets[plane]);
      dots.sums[0][plane] = hn::MulAdd(weights, splat(x.values[k]), dots.sums[0][plane]);
    });
  }
  dots.scale_into(patch.scales, patch.sums + row * kCellWidth);
}

HWY_INLINE void multiply_patch(const Patch& patch, int64_t rows, Prefetcher& prefetcher) {
  for (int64_t row = 0; row + 1 < rows; row += 2) {
    multiply_integers<2, 0, 1>(patch, row, prefetcher);
    multiply_integers<2, 1, 1>(patch, row, prefetcher);
  }
  if (rows % 2 == 1) multiply_integers<1, 0, 2>(patch, rows - 1, prefetcher);
  for (int64_t row = 0; row < rows; ++row) {
    if (patch.row(row).loose == 0) continue;
    patch.has_offsets ? multiply_loose<true>(patch, row) : multiply_loose<false>(patch, row);
  }
}

FOOTHILL_KERNEL void sweep(const Sweep& job) {
  Patch patch{.pitch = job.pitch, .x_pitch = job.prepared_pitch};
  for_each_fetched_block(job, [&](int64_t block, Prefetcher& weights) {
    const int64_t group = block / job.group_blocks;
    patch.x = job.prepared + block * sizeof(PreparedBlock);
    for (int64_t column = 0; column < job.width; column += kCellWidth) {
      const GroupTables tables(job, group, column);
      patch.codes = job.codes + block * kBlock * job.pitch + column / 2;
      patch.sums = job.sums + column * job.rows;
      patch.scales = load_table_planes(job.scale_type, tables.scales());
      patch.has_offsets = tables.offsets() != nullptr;
      if (patch.has_offsets) patch.offsets = load_table_planes(job.scale_type, tables.offsets());
      multiply_patch(patch, job.rows, weights);
    }
  });
  put_in_order(job);
}

}  // namespace

extern constinit const Product fixed_point_sweep{
    .name = "int16-sweep",
    .takes = sweeps_rows_of_int4,
    .max_blocks = kMostSweepBlocks,
    .header_bytes = 0,
    .block_bytes = sizeof(PreparedBlock),
    .prepare = prepare_blocks,
    .sweep = sweep,
};

}  // namespace fh::FOOTHILL_ISA
