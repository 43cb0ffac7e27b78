// The W4A8 kernel for many rows. With lifted codes u, the sum of (x - 8)(u - 8) is that of x u,
// less a term for each column and one for each row.
#include "kernels/matmul/common/reader.h"
#include "kernels/matmul/common/tile.h"
#include "kernels/matmul/w4a8/w4a8.h"

namespace fh::FOOTHILL_ISA::w4a8 {
namespace {

constexpr int64_t kBlocks = 16, kRowBytes = kBlocks * sizeof(QuadBlock);
static_assert(kBlocks * kBlock * 15 * (128 + kSplit) < kAnchor / 3, "a sum stays in its binade");
alignas(16) constexpr ByteTable kLiftedInt4 = nibble_table<ACL_INT4>(1, kLift);

// The blocks of a cell that share their scales, and what kTileWidth columns' sums start from.
struct Group {
  std::array<Ints, kTileVectors> starts;
  int64_t end;
};

FOOTHILL_KERNEL void find_groups(const Cell& cell, const int32_t* slice, Group* groups) {
  alignas(16) static constexpr auto kLessSplit = [] {
    std::array<int8_t, kBlock> row{};
    row.fill(-kSplit);
    return row;
  }();
  for (int64_t block = 0; block < cell.blocks; ++block) {
    Tile<Ints, 1> dots;
    dots.accumulate<ByteDot, kQuadsPerBlock>([](int /*row*/) { return kLessSplit.data(); }, slice);
    Group& group = groups[cell.group_of_block[block]];
    const bool is_first =
        block == 0 || cell.group_of_block[block] != cell.group_of_block[block - 1];
    unrolled<kTileVectors>([&](auto v) {
      const Ints dot = ByteDot::finish(dots.sums[0][v]);
      group.starts[v] = hn::Add(is_first ? as_ints(splat(kAnchor)) : group.starts[v], dot);
    });
    group.end = block + 1;
  }
}

template <int kRows>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row, int64_t column,
                                   const int32_t* slice, const Group* group) {
  const uint8_t* x = job.prepared + row * kRowBytes;
  const auto block_at = [](const uint8_t* first, int r) -> const QuadBlock& {
    return *reinterpret_cast<const QuadBlock*>(first + r * kRowBytes);
  };
  const auto values_of = [&](int r) { return block_at(x, r).values; };
  float* sums = job.sums + row * kCellWidth + column;
  unrolled<kRows>([&](auto r) { __builtin_prefetch(sums + r * kCellWidth); });
  const float* scales = job.cell.scales + column;
  const uint8_t* const row_start = x;
  Prefetcher prefetcher = job.prefetcher;
  for (const uint8_t* end = x + job.cell.blocks * sizeof(QuadBlock); x < end;
       ++group, scales += kCellWidth) {
    const uint8_t *first = x, *last = row_start + (group->end - 1) * sizeof(QuadBlock);
    Tile<Ints, kRows> dots;
    if constexpr (ByteDot::kIsWide) {
      dots.each([&](Ints& dot, int, int64_t lane) { dot = group->starts[lane / kLanes]; });
      for (; x <= last; x += sizeof(QuadBlock)) {
        prefetcher.advance<ceil_div(kTileWidth, 16)>();
        dots.template accumulate<ByteDot, kQuadsPerBlock>(values_of, slice);
      }
    } else {
      // The sums so far wait in memory. At first, all rows share theirs.
      Ints waiting[kRows][kTileVectors];
      const Ints* so_far = group->starts.data();
      for (int64_t pitch = 0;; so_far = waiting[0], pitch = kTileVectors) {
        prefetcher.advance<ceil_div(kTileWidth, 16)>();
        dots = {};
        dots.template accumulate<ByteDot, kQuadsPerBlock>(values_of, slice);
        dots.each([&](Ints& dot, int r, int64_t lane) {
          dot = hn::Add(ByteDot::finish(dot), so_far[r * pitch + lane / kLanes]);
        });
        if ((x += sizeof(QuadBlock)) > last) break;
        dots.each([&](Ints dot, int r, int64_t lane) { waiting[r][lane / kLanes] = dot; });
      }
    }
    unrolled<kRows>([&](auto r) {
      const Floats anchor =
          hn::Sub(splat(block_at(last, r).anchored_after), splat(block_at(first, r).before));
      unrolled<kTileVectors>([&](auto v) {
        float* sum = sums + r * kCellWidth + v * kLanes;
        store(hn::MulAdd(hn::Sub(as_floats(dots.sums[r][v]), anchor),
                         load(kFloats, scales + v * kLanes), load(kFloats, sum)),
              sum);
      });
    });
  }
  job.prefetcher = prefetcher;
}

void multiply(const Multiplication& job) {
  for_each_panel<kTileWidth>(job, kLiftedInt4, [&](int64_t column, const int32_t* slice) {
    Group groups[kBlocks];
    find_groups(job.cell, slice, groups);
    for_each_tile<kTileRows>(job.rows, [&](int64_t row, auto rows) {
      multiply_tile<rows()>(job, row, column, slice, groups);
    });
  });
}

}  // namespace

// A row has room for a whole cell however short K is, so that one pointer reaches a tile's rows.
extern constinit const MatmulKernel panels{
    .takes = [](const Operands& o) { return takes(o); },
    .max_blocks = kBlocks,
    .header_bytes = kRowBytes,
    .block_bytes = 0,
    .prepare = prepare_quads,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA::w4a8
