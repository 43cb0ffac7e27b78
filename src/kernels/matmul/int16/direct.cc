// The int16 kernel for a few rows, straight from the caller's bytes.
#include "kernels/matmul/int16/dots.h"
#include "kernels/matmul/int16/pair_panels.h"

namespace fh::FOOTHILL_ISA::int16 {
namespace {

// The value of each lane's top nibble, doubled for E2M1.
HWY_INLINE Ints top_nibble(aclDataType type, Ints top) {
  if (type == ACL_INT4) return hn::ShiftRight<28>(top);
  return hn::ShiftRight<24>(look_up(load_table(kSignedE2M1), high_nibbles(top)));
}

// An N-contiguous cell is multiplied with its tables and sums in the order of the planes.

struct InPlaneOrder {
  float scales[kMaxCellBlocks * kCellWidth], offsets[kMaxCellBlocks * kCellWidth];
  float sums[kDirectRows * kCellWidth];
};

template <aclDataType kType, int kRows>
FOOTHILL_KERNEL void multiply_rows(const Multiplication& job, const Cell cell, const int16_t* list,
                                   float* sums) {
  constexpr int kWords = words_for(kRows);
  const TileRows<kRows> rows(job, list);
  Prefetcher prefetcher = job.prefetcher;
  // g++ would not inline it by itself.
  unrolled<kRowVectors / kWords>([&](auto part) __attribute__((always_inline)) {
    constexpr int64_t kColumn = part * kWords * 4 * kLanes;
    Tile<Floats, kRows, 4 * kWords> totals;
    for (int64_t block = 0; block < cell.blocks; ++block) {
      const auto block_of = [&](int r) -> const Block& { return rows.x[r]->blocks()[block]; };
      Tile<Ints, kRows, 4 * kWords> dots;
      dots_of_rows<kType, kRows, part * kWords, kWords>(
          dots, cell.codes + block * kBlock * cell.row_pitch, cell.row_pitch, block_of,
          [&] { prefetcher.advance<4 * kWords / kRowVectors>(); });
      add_block(dots, cell, block, kColumn, block_of, totals);
    }
    totals.add_to([&](int r) { return sums + r * kCellWidth + kColumn; });
  });
  job.prefetcher = prefetcher;
}

FOOTHILL_KERNEL void finish_rows(const Cell cell, const Row& x, float* in_plane_order,
                                 float* sums) {
  const auto weights_at = [&](uint32_t k) {
    auto words = pair_rows(cell.codes + k * cell.row_pitch, cell.codes + k * cell.row_pitch);
    CellCodes codes;
    unrolled<kCellVectors>([&](auto i) {
      codes[i] = top_nibble(cell.type, hn::ShiftLeft<12 - i % 4 * 4>(words[i / 4]));
    });
    return dequantize(cell, k, codes);
  };
  add_loose(x.loose_in(0, cell.blocks), weights_at, in_plane_order);
  from_plane_order(in_plane_order, sums);
}

void multiply_n_contiguous(const Multiplication& job, const RowList& fixed) {
  auto& reordered = *reinterpret_cast<InPlaneOrder*>(job.scratch);
  Cell cell = job.cell;
  const int64_t entries = cell.table_row(cell.blocks - 1) + kCellWidth;
  to_plane_order(std::exchange(cell.scales, reordered.scales), entries, reordered.scales);
  if (cell.offsets != nullptr)
    to_plane_order(std::exchange(cell.offsets, reordered.offsets), entries, reordered.offsets);
  for_each_tile<kDirectRows>(fixed.count, [&](int64_t i, auto rows) {
    const TileRows<rows()> tile(job, fixed.rows + i);
    for (int r = 0; r < rows; ++r)
      to_plane_order(tile.sums[r], kCellWidth, reordered.sums + r * kCellWidth);
    (cell.type == ACL_INT4
         ? multiply_rows<ACL_INT4, rows()>
         : multiply_rows<ACL_FLOAT4_E2M1, rows()>)(job, cell, fixed.rows + i, reordered.sums);
    for (int r = 0; r < rows; ++r)
      finish_rows(cell, *tile.x[r], reordered.sums + r * kCellWidth, tile.sums[r]);
  });
}

// In a K-contiguous cell a lane is a column, and each of a block's four words has eight k.

template <aclDataType kType, int kRows, typename BlockOf>
HWY_INLINE void dots_of_columns(Tile<Ints, kRows, 1>& even, Four& words, const BlockOf& block_of) {
  Tile<Ints, kRows, 1> odd;
  unrolled<kRows>([&](auto r) { even.sums[r][0] = splat(block_of(r).correction); });
  unrolled<4>([&](auto w) {
    Four planes;
    if constexpr (kType == ACL_INT4) {
      // The odd planes are multiplied where they stand, and shifted down once at the end.
      const Ints low = hn::Xor(words[w], splat(0x88888888)), high = shift_halves<8>(low);
      planes = {hn::And(low, splat(0x000F000F)), hn::And(low, splat(0x00F000F0)),
                hn::And(high, splat(0x000F000F)), hn::And(high, splat(0x00F000F0))};
    } else {
      planes = e2m1_planes(words[w]);
    }
    even.template four_steps<ShortDot>([&](auto j) { return std::array{planes[j]}; },
                                       [&](int r) { return block_of(r).integers + 8 * w; }, odd);
  });
  unrolled<kRows>([&](auto r) {
    const Ints rest = odd.sums[r][0];
    even.sums[r][0] = hn::Add(even.sums[r][0], kType == ACL_INT4 ? hn::ShiftRight<4>(rest) : rest);
  });
}

// Leaves the transposed words in the scratch, for the loose values.
template <aclDataType kType, int kRows>
FOOTHILL_KERNEL void multiply_columns(const Multiplication& job, const int16_t* list) {
  const Cell cell = job.cell;
  const TileRows<kRows> rows(job, list);
  auto* kept = reinterpret_cast<int32_t*>(job.scratch);
  Prefetcher prefetcher = job.prefetcher;
  for (int64_t column = 0; column < kCellWidth; column += kLanes) {
    Tile<Floats, kRows, 1> totals;
    for_each_piece(cell, column, cell.blocks, [&](int64_t block, Four& words) {
      prefetcher.advance<kLanes / 4>();
      unrolled<4>([&](auto w) { store(words[w], kept + (block * 4 + w) * kCellWidth + column); });
      const auto block_of = [&](int r) -> const Block& { return rows.x[r]->blocks()[block]; };
      Tile<Ints, kRows, 1> dots;
      dots_of_columns<kType>(dots, words, block_of);
      add_block(dots, cell, block, column, block_of, totals);
    });
    totals.add_to([&](int r) { return job.sums + list[r] * kCellWidth + column; });
  }
  job.prefetcher = prefetcher;
}

FOOTHILL_KERNEL void finish_columns(const Multiplication& job, const RowList& fixed) {
  const Cell cell = job.cell;
  const auto* kept = reinterpret_cast<const int32_t*>(job.scratch);
  const auto weights_at = [&](uint32_t k) {
    const Ints shift = splat(28 - k % 8 * 4);
    CellCodes codes;
    unrolled<kCellVectors>([&](auto v) {
      codes[v] = top_nibble(cell.type,
                            hn::Shl(load(kInts, kept + k / 8 * kCellWidth + v * kLanes), shift));
    });
    return dequantize(cell, k, codes);
  };
  for (const int64_t row : std::span(fixed.rows, fixed.count))
    add_loose(row_of(job, row).loose_in(0, cell.blocks), weights_at, job.sums + row * kCellWidth);
}

void multiply(const Multiplication& job) {
  const RowList fixed(job, false);
  if (fixed.count < job.rows) multiply_floating_rows(job, RowList(job, true));
  if (fixed.count == 0) return;
  if (!job.cell.k_contiguous) return multiply_n_contiguous(job, fixed);
  for_each_tile<kDirectRows>(fixed.count, [&](int64_t i, auto rows) {
    (job.cell.type == ACL_INT4 ? multiply_columns<ACL_INT4, rows()>
                               : multiply_columns<ACL_FLOAT4_E2M1, rows()>)(job, fixed.rows + i);
  });
  finish_columns(job, fixed);
}

}  // namespace

extern constinit const MatmulKernel direct{
    .takes = [](const Operands& o) { return takes(o); },
    .max_blocks = kMaxCellBlocks,
    .header_bytes = sizeof(Row),
    .block_bytes = kBlockBytes,
    .prepare = prepare,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA::int16
