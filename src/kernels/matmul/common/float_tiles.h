// Panels and tiles for the kernels whose sums are floats from the start.
#pragma once

#include "kernels/matmul/common/decoders.h"
#include "kernels/matmul/common/tile.h"

namespace fh::FOOTHILL_ISA {

// Keeps a panel in the first-level cache, and a chain of additions short enough to stay accurate.
inline constexpr int64_t kPanelBlocks = 4;
static_assert(kQuadsBytes + kPanelBlocks * kBlock * kTileWidth * 4 <= kKernelScratchBytes);

// Panels of dequantized weights, and fused multiply-adds.
struct Singles : FloatDot {
  static constexpr int kStepsPerQuad = 4;
  static constexpr bool kScaled = true, kMx = false;
  static constexpr int64_t kBlockBytes = kBlock * 4;

  static HWY_INLINE void put(const std::array<Floats, 4>& values, int32_t* to) {
    unrolled<4>([&](auto k) { store(values[k], to + k * kTileWidth); });
  }
};

// Unscaled panels for MX activations. Each prepared block ends in its scale as two factors, one
// applied before the weight's scale and one after, so that no step overflows unless the result
// does.
struct MxSingles : Singles {
  static constexpr bool kScaled = false, kMx = true;
  static constexpr int kInnerRange = 90;
  static constexpr int64_t kBlockBytes = (kBlock + 2) * 4;
};

// `factors` follows the prepared block.
template <typename Form>
HWY_INLINE void add_to_sum(Floats dot, Floats scale, const uint8_t* factors, float* sum) {
  if constexpr (Form::kMx) {
    dot = hn::Mul(hn::Mul(dot, splat(load_unaligned<float>(factors))), scale);
    scale = splat(load_unaligned<float>(factors + 4));
  }
  store(hn::MulAdd(dot, scale, load(kFloats, sum)), sum);
}

template <typename Form, typename Decoder>
FOOTHILL_KERNEL void fill_panel(const Cell cell, const Decoder decode, int64_t column,
                                const int32_t* quads, int32_t* panel) {
  const Floats unit = splat(unit_of(cell.type));
  for (int64_t block = 0; block < cell.blocks; ++block) {
    for (int lane = 0; lane < kTileWidth; lane += kLanes) {
      const int64_t entry = cell.table_row(block) + column + lane;
      const Floats scale = load(kFloats, cell.scales + entry);
      const Floats offset =
          cell.offsets != nullptr ? load(kFloats, cell.offsets + entry) : splat(0.0F);
      for (int64_t quad = block * kQuadsPerBlock; quad < (block + 1) * kQuadsPerBlock; ++quad) {
        auto values = decode(load(kInts, quads + quad * kTileWidth + lane));
        if constexpr (Form::kScaled) {
          unrolled<4>(
              [&](auto k) { values[k] = hn::Mul(hn::MulAdd(values[k], unit, offset), scale); });
        }
        Form::put(values, panel + quad * Form::kStepsPerQuad * kTileWidth + lane);
      }
    }
  }
}

template <typename Form, int kRows>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row, int64_t column,
                                   const int32_t* panel) {
  constexpr int kSteps = kQuadsPerBlock * Form::kStepsPerQuad;
  const Cell& cell = job.cell;
  const int64_t pitch = job.prepared_pitch;
  const uint8_t* x = job.prepared + row * pitch;
  float* sums = job.sums + row * kCellWidth + column;

  for (int64_t block = 0; block < cell.blocks;) {
    const int64_t group = cell.table_row(block);
    Tile<Floats, kRows> tile;
    do {
      job.prefetcher.advance<2>();
      tile.template accumulate<Form, kSteps>([&](int r) { return x + r * pitch; }, panel);
      x += kSteps * 4;
    } while (++block < cell.blocks && (Form::kScaled || cell.table_row(block) == group));

    tile.each([&](Floats dot, int r, int64_t lane) {
      float* sum = sums + r * kCellWidth + lane;
      if constexpr (Form::kScaled) return store(hn::Add(dot, load(kFloats, sum)), sum);
      const Floats scale = load(kFloats, cell.scales + group + column + lane);
      add_to_sum<Form>(dot, scale, x + r * pitch, sum);
    });
    if constexpr (Form::kMx) x += 8;
  }
}

template <typename Form>
void multiply(const Multiplication& job) {
  auto* panel = reinterpret_cast<int32_t*>(job.scratch + kQuadsBytes);
  for_each_panel<kTileWidth>(job, signed_bytes_of(job.cell.type),
                             [&](int64_t column, const int32_t* quads) {
                               with_decoder(job.cell.type, [&](const auto& decode) {
                                 fill_panel<Form>(job.cell, decode, column, quads, panel);
                               });
                               for_each_tile<kTileRows>(job.rows, [&](int64_t row, auto rows) {
                                 multiply_tile<Form, rows()>(job, row, column, panel);
                               });
                             });
}

}  // namespace fh::FOOTHILL_ISA
