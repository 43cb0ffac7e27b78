// The floating-point products for a row or two.
#pragma once

#include "kernels/matmul/float_tiles.h"

namespace fh::FOOTHILL_ISA {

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

// For K-contiguous bytes. A vector holds a stretch of one column, so no code is transposed.
inline constexpr int64_t kStretch = 4 * kLanes, kMostStretches = kDirectBlocks * kBlock / kStretch;

// value_of(block) in each lane of a stretch.
template <typename ValueOf>
HWY_INLINE Floats by_block(int64_t stretch, const ValueOf& value_of) {
  const int64_t block = stretch * kStretch / kBlock;
  if constexpr (kStretch <= kBlock) return splat(value_of(block));
  return hn::IfThenElse(hn::FirstN(kFloats, kQuadsPerBlock), splat(value_of(block)),
                        splat(value_of(block + 1)));
}

struct RowAlongK {
  Four values[kMostStretches];  // Vector j has value j of each quad.
  Floats factors[kMostStretches][2];

  template <typename Form>
  HWY_INLINE void fill(const uint8_t* x, int64_t blocks) {
    alignas(kCacheLine) uint8_t dense[kDirectBlocks * kBlock * 4];
    for (int64_t block = 0; block < blocks; ++block)
      std::memcpy(dense + block * kBlock * 4, x + block * Form::kBlockBytes, kBlock * 4);
    for (int64_t i = 0; i < blocks * kBlock / kStretch; ++i) {
      values[i] = transpose_words(dense + i * kStretch * 4, 16);
      for (int f = 0; Form::kMx && f < 2; ++f) {
        factors[i][f] = by_block(i, [&](int64_t block) {
          return load_unaligned<float>(x + block * Form::kBlockBytes + (kBlock + f) * 4);
        });
      }
    }
  }
};

template <typename Form, typename Decoder>
FOOTHILL_KERNEL void multiply_along_k(const Multiplication& job, const Decoder decode,
                                      int64_t row) {
  const Cell cell = job.cell;
  Prefetcher prefetcher = job.prefetcher;
  RowAlongK x;
  x.fill<Form>(job.prepared + row * job.prepared_pitch, cell.blocks);
  for (int64_t first = 0; first < kCellWidth; first += 4) {
    std::array<Floats, 4> totals = {splat(0.0F), splat(0.0F), splat(0.0F), splat(0.0F)};
    for (int64_t i = 0; i < cell.blocks * kBlock / kStretch; ++i) {
      prefetcher.advance<kLanes / 4>();
      const uint8_t* codes = cell.address(first, i * kStretch);
      unrolled<4>([&](auto c) {
        const auto entries = [&](const float* table) {
          return by_block(i,
                          [&](int64_t block) { return table[cell.table_row(block) + first + c]; });
        };
        auto weights = decode(load_runs(codes + c * cell.row_pitch, cell.run_pitch));
        if (!Form::kMx && cell.offsets != nullptr)
          unrolled<4>([&](auto j) { weights[j] = hn::Add(weights[j], entries(cell.offsets)); });
        Floats dot = hn::Mul(weights[0], as_floats(x.values[i][0]));
        unrolled<3>(
            [&](auto j) { dot = hn::MulAdd(weights[j + 1], as_floats(x.values[i][j + 1]), dot); });
        if constexpr (Form::kMx) dot = hn::Mul(hn::Mul(dot, x.factors[i][0]), entries(cell.scales));
        totals[c] = hn::MulAdd(dot, Form::kMx ? x.factors[i][1] : entries(cell.scales), totals[c]);
      });
    }
    float* sums = job.sums + row * kCellWidth + first;
    store(hn::Add(load(hn::Full128<float>(), sums), sum_each(totals.data())), sums);
  }
  job.prefetcher = prefetcher;
}

template <typename Form>
void multiply_few(const Multiplication& job) {
  const Cell& cell = job.cell;
  if (cell.k_contiguous && !is_nibble(cell.type) && cell.blocks * kBlock % kStretch == 0) {
    return with_decoder(cell.type, [&](const auto& decode) {
      for (int64_t row = 0; row < job.rows; ++row) multiply_along_k<Form>(job, decode, row);
    });
  }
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

}  // namespace fh::FOOTHILL_ISA
