// Any operands, widened to float32 and multiplied with fused multiply-adds.
#pragma once

#include "kernels/matmul/common/float_tiles.h"

namespace fh::FOOTHILL_ISA::f32 {

// The first two follow the order of the weight's quads.
void prepare_singles(const ActivationRun& run, uint8_t* prepared);
void prepare_mx(const ActivationRun& run, uint8_t* prepared);
void prepare_in_order(const ActivationRun& run, uint8_t* prepared);

// With a row or two there is nothing to share a panel with, so codes are used as they are decoded.
inline constexpr int kDirectVectors = 4;
inline constexpr int64_t kDirectBlocks = kMaxCellBlocks;

template <typename Form, bool kOffsets, typename Decoder>
FOOTHILL_KERNEL void multiply_directly(const Multiplication& job, const Decoder decode, int64_t row,
                                       int64_t column, const int32_t* quads) {
  const Cell cell = job.cell;
  const uint8_t* x = job.prepared + row * job.prepared_pitch;
  for (int64_t block = 0; block < cell.blocks; ++block) {
    const int64_t entry = cell.table_row(block) + column;
    Floats dots[kDirectVectors];
    unrolled<kDirectVectors>([&](auto v) { dots[v] = splat(0.0F); });
    for (int quad = 0; quad < kQuadsPerBlock; ++quad, x += 16, quads += kDirectVectors * kLanes) {
      job.prefetcher.advance<kLanes / 4>();
      unrolled<kDirectVectors>([&](auto v) {
        auto values = decode(load(kInts, quads + v * kLanes));
        unrolled<4>([&](auto k) {
          const Floats weight =
              kOffsets ? hn::Add(values[k], load(kFloats, cell.offsets + entry + v * kLanes))
                       : values[k];
          dots[v] = hn::MulAdd(splat(load_unaligned<float>(x + k * 4)), weight, dots[v]);
        });
      });
    }
    unrolled<kDirectVectors>([&](auto v) {
      add_to_sum<Form>(dots[v], load(kFloats, cell.scales + entry + v * kLanes), x,
                       job.sums + row * kCellWidth + column + v * kLanes);
    });
    if constexpr (Form::kMx) x += 8;
  }
}

template <typename Form>
void multiply_quads(const Multiplication& job) {
  for_each_panel<kDirectVectors * kLanes>(
      job, signed_bytes_of(job.cell.type), [&](int64_t column, const int32_t* quads) {
        with_decoder(job.cell.type, [&](const auto& decode) {
          for (int64_t row = 0; row < job.rows; ++row) {
            job.cell.offsets != nullptr
                ? multiply_directly<Form, !Form::kMx>(job, decode, row, column, quads)
                : multiply_directly<Form, false>(job, decode, row, column, quads);
          }
        });
      });
}

}  // namespace fh::FOOTHILL_ISA::f32
