// FLOAT activations times a weight of 16 or 32 bits, which has no scales.
#include "kernels/matmul/f32/f32.h"

namespace fh::FOOTHILL_ISA::f32 {
namespace {

static_assert(kPanelBlocks * kBlock * kCellWidth * 4 <= kKernelScratchBytes);

template <aclDataType kType>
FOOTHILL_KERNEL void fill_wide_panel(const Cell cell, const Panel<kTileWidth> panel) {
  constexpr int64_t kBytes = bits_of(kType) / 8;
  alignas(kCacheLine) uint8_t row[kCellWidth * kBytes];
  for (int64_t k = 0; k < cell.blocks * kBlock; ++k) {
    if (cell.k_contiguous) {
      const uint8_t* first = cell.address(0, k * kBytes);
      for (int64_t column = 0; column < kCellWidth; ++column)
        std::memcpy(row + column * kBytes, first + column * cell.row_pitch, kBytes);
    } else {
      for (int64_t byte = 0; byte < kCellWidth * kBytes; byte += kRunBytes)
        std::memcpy(row + byte, cell.address(k, byte), kRunBytes);
    }
    for (int64_t column = 0; column < kCellWidth; column += kLanes)
      store(load_floats<kType>(row, column, Whole()), panel.at(column, k));
  }
}

void multiply_wide(const Multiplication& job) {
  const Panel<kTileWidth> panel{reinterpret_cast<int32_t*>(job.scratch), job.cell.blocks * kBlock};
  for_type<kFloatTypes>(job.cell.type,
                        [&](auto type) { fill_wide_panel<type()>(job.cell, panel); });
  for (int64_t column = 0; column < kCellWidth; column += kTileWidth) {
    for_each_tile<kTileRows>(job.rows, [&](int64_t row, auto rows) {
      multiply_tile<Singles, rows()>(job, row, column, panel.at(column));
    });
  }
}

}  // namespace

extern constinit const MatmulKernel wide_panels{
    .takes = [](const Operands& o) { return o.x == ACL_FLOAT; },
    .max_blocks = kPanelBlocks,
    .header_bytes = 0,
    .block_bytes = kBlock * 4,
    .prepare = prepare_in_order,
    .multiply = multiply_wide,
};

}  // namespace fh::FOOTHILL_ISA::f32
