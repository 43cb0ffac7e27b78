// The fixed-point product of INT4 for a few rows, in one pass over an N-contiguous weight. Each
// block keeps its own loose values, so no row is a floating one.
#include "kernels/matmul/fixed_point_rows.h"
#include "kernels/matmul/row_planes.h"
#include "kernels/matmul/row_sweep.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace row_planes;

struct PreparedBlock {
  fixed_point::Block fixed;
  uint32_t loose;  // A bit for each k.
  float values[kBlock];
};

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

// Masks leave three codes of a 16-bit word lifted and in place, and so this many bits too high.
constexpr int rise_of(int column) { return column == 3 ? 0 : 4 * column; }
static_assert((kBlock * 8 * INT16_MAX << rise_of(2)) <= INT32_MAX);

HWY_INLINE Four split_words(Ints words) {
  const Ints lifted = hn::Xor(words, splat(0x08880888));
  return {hn::And(lifted, splat(0x000F000F)), hn::And(lifted, splat(0x00F000F0)),
          hn::And(lifted, splat(0x0F000F00)),
          as_ints(hn::ShiftRight<12>(hn::BitCast(kShorts, words)))};
}

// Takes kCount halves of the planes, from kFirst on.
template <int kRows, int kFirst, int kCount>
HWY_INLINE void multiply_integers(const Patch& patch, int64_t row, Prefetcher& prefetcher) {
  const int64_t pitch = patch.pitch;
  Tile<Ints, kRows, 4> dots[kCount];
  unrolled<kCount * kRows * 3>([&](auto i) {
    constexpr int kColumn = i % 3, kRow = i / 3 % kRows;
    dots[i / 3 / kRows].sums[kRow][kColumn] =
        hn::ShiftLeft<rise_of(kColumn)>(splat(patch.row(row + kRow).fixed.correction));
  });
  const uint8_t* codes = patch.codes;
#pragma GCC unroll 1
  for (int64_t k = 0; k < kBlock; k += 8, codes += 8 * pitch) {
    fetch_lines<2 * kCount>(prefetcher);
    unrolled<4>([&](auto pair) {
      auto words = interleave<uint16_t>(in_register(load(kInts, codes + pair * pitch)),
                                        in_register(load(kInts, codes + (pair + 4) * pitch)));
      unrolled<kCount>([&](auto half) {
        dots[half].template step<ShortDot>(split_words(words[kFirst + half]), [&](int r) {
          return patch.row(row + r).fixed.integers + k + 2 * pair;
        });
      });
    });
  }
  unrolled<kCount * kRows * 4>([&](auto i) {
    constexpr int kColumn = i % 4, kRow = i / 4 % kRows, kHalf = i / 4 / kRows;
    constexpr int kPlane = 4 * (kFirst + kHalf) + kColumn;
    const fixed_point::Block& x = patch.row(row + kRow).fixed;
    Floats dot = to_floats(hn::ShiftRight<rise_of(kColumn)>(dots[kHalf].sums[kRow][kColumn]));
    if (HWY_UNLIKELY(patch.has_offsets)) dot = hn::MulAdd(patch.offsets[kPlane], splat(x.sum), dot);
    float* sum = patch.sums + (row + kRow) * kCellWidth + kPlane * kLanes;
    store(hn::MulAdd(hn::Mul(dot, splat(x.step)), patch.scales[kPlane], load(kFloats, sum)), sum);
  });
}

template <bool kOffsets>
HWY_INLINE void multiply_loose(const Patch& patch, int64_t row) {
  const PreparedBlock& x = patch.row(row);
  Tile<Floats, 1, 8> dots;
  for (uint32_t rest = x.loose; rest != 0; rest &= rest - 1) {
    const int k = std::countr_zero(rest);
    Planes weights = decode_row(load(kInts, patch.codes + k * patch.pitch));
    if constexpr (kOffsets)
      unrolled<8>([&](auto j) { weights[j] = hn::Add(weights[j], patch.offsets[j]); });
    dots.step<FloatDot>(weights, [&](int /*row*/) { return x.values + k; });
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
  for (int64_t i = 0; i < job.rows * job.width; i += kCellWidth) put_in_order(job.sums + i);
}

FOOTHILL_KERNEL void prepare_blocks(const ActivationRun& run, uint8_t* prepared) {
  auto* out = reinterpret_cast<PreparedBlock*>(prepared);
  for (int64_t block = 0; block < run.blocks; ++block, ++out) {
    for (int64_t i = 0; i < kBlock; i += kLanes)
      store(load_activations(run.type, run.values, block * kBlock + i), out->values + i);
    out->loose = fixed_point::write_block(out->values, run.weight_type, out->fixed);
  }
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
