// 16-bit activations times any weight, in floating point.
#include "kernels/simd/decoders.h"
#include "kernels/simd/entries.h"

namespace fh::FOOTHILL_ISA {
namespace {

constexpr int kVectors = kFloatTileVectors;
constexpr int kWidth = kVectors * kLanes;
// Keeps a panel in the first-level cache, and a chain of additions short enough to stay accurate.
constexpr int64_t kPanelBlocks = 4;
static_assert(kQuadsBytes + kPanelBlocks * kBlock * kWidth * 4 <= kProductScratchBytes);

// Panels of dequantized weights, and fused multiply-adds.
struct Singles {
  static constexpr int kStepsPerQuad = 4;
  static constexpr bool kScaled = true;

  static HWY_INLINE void put(const std::array<Floats, 4>& values, float* to) {
    unrolled<4>([&](auto k) { store(values[k], to + k * kWidth); });
  }
  static HWY_INLINE Floats add(Floats sum, Floats a, Floats b) { return hn::MulAdd(a, b, sum); }
};

// Panels of BFLOAT16 pairs. Codes are exact in them but scaled codes are not, so the scale waits
// for the end of its group.
template <typename Dot>
struct Pairs {
  static constexpr int kStepsPerQuad = 2;
  static constexpr bool kScaled = false;

  static HWY_INLINE void put(const std::array<Floats, 4>& values, float* to) {
    unrolled<2>([&](auto pair) {
      store(hn::Or(shift_in_zeros<16>(as_ints(values[2 * pair])), as_ints(values[2 * pair + 1])),
            to + pair * kWidth);
    });
  }
  static HWY_INLINE Floats add(Floats sum, Floats a, Floats b) {
    return Dot::add(sum, as_ints(a), as_ints(b));
  }
};

template <typename Form, bool kOffsets, typename Decoder>
FOOTHILL_KERNEL void fill_panel(const Cell cell, const Decoder decode, int64_t column,
                                const int32_t* quads, float* panel) {
  const Floats unit = splat(unit_of(cell.type)), per_unit = splat(1 / unit_of(cell.type));
  for (int64_t block = 0; block < cell.blocks; ++block) {
    for (int lane = 0; lane < kWidth; lane += kLanes) {
      const int64_t entry = cell.table_row(block) + column + lane;
      const Floats scale = hn::Mul(load(kFloats, cell.scales + entry), unit);
      const Floats offset =
          kOffsets ? hn::Mul(load(kFloats, cell.offsets + entry), per_unit) : splat(0.0F);
      for (int64_t quad = block * kQuadsPerBlock; quad < (block + 1) * kQuadsPerBlock; ++quad) {
        auto values = decode(load(kInts, quads + quad * kWidth + lane));
        if constexpr (Form::kScaled) {
          unrolled<4>([&](auto k) {
            values[k] = hn::Mul(kOffsets ? hn::Add(values[k], offset) : values[k], scale);
          });
        }
        Form::put(values, panel + quad * Form::kStepsPerQuad * kWidth + lane);
      }
    }
  }
}

template <typename Form, int kRows>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row, int64_t column,
                                   const float* panel) {
  constexpr int kSteps = kQuadsPerBlock * Form::kStepsPerQuad;
  const Cell& cell = job.cell;
  const int64_t pitch = job.prepared_pitch;
  const uint8_t* x = job.prepared + row * pitch;
  float* sums = job.sums + row * kCellWidth + column;
  unrolled<kRows>([&](auto r) { __builtin_prefetch(sums + r * kCellWidth); });

  for (int64_t block = 0; block < cell.blocks;) {
    const int64_t group = cell.table_row(block);
    Floats tile[kRows][kVectors];
    unrolled<kRows * kVectors>([&](auto i) { tile[i / kVectors][i % kVectors] = splat(0.0F); });
    do {
      job.prefetcher.advance<2>();
#pragma GCC unroll 4
      for (int step = 0; step < kSteps; ++step, x += 4, panel += kWidth) {
        Floats weights[kVectors];
        unrolled<kVectors>([&](auto v) { weights[v] = load(kFloats, panel + v * kLanes); });
        unrolled<kRows>([&](auto r) {
          const Floats value = splat(load_unaligned<float>(x + r * pitch));
          unrolled<kVectors>(
              [&](auto v) { tile[r][v] = Form::add(tile[r][v], value, weights[v]); });
        });
      }
    } while (++block < cell.blocks && (Form::kScaled || cell.table_row(block) == group));

    unrolled<kVectors>([&](auto v) {
      const Floats scale = hn::Mul(load(kFloats, cell.scales + group + column + v * kLanes),
                                   splat(unit_of(cell.type)));
      unrolled<kRows>([&](auto r) {
        float* sum = sums + r * kCellWidth + v * kLanes;
        store(Form::kScaled ? hn::Add(tile[r][v], load(kFloats, sum))
                            : hn::MulAdd(tile[r][v], scale, load(kFloats, sum)),
              sum);
      });
    });
  }
}

template <typename Form>
void multiply(const Multiplication& job) {
  auto* panel = reinterpret_cast<float*>(job.scratch + kQuadsBytes);
  for_each_panel<kWidth>(
      job, signed_bytes_of(job.cell.type), [&](int64_t column, const int32_t* quads) {
        with_decoder(job.cell.type, [&](const auto& decode) {
          if (job.cell.offsets != nullptr)
            return fill_panel<Form, true>(job.cell, decode, column, quads, panel);
          fill_panel<Form, false>(job.cell, decode, column, quads, panel);
        });
        for_each_tile<kFloatTileRows>(job.rows, [&](int64_t row, auto rows) {
          multiply_tile<Form, rows()>(job, row, column, panel);
        });
      });
}

// With a row or two there is nothing to share a panel with, so codes are used as they are decoded.
constexpr int kDirectVectors = 4;

template <bool kOffsets, typename Decoder>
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
      float* sum = job.sums + row * kCellWidth + column + v * kLanes;
      store(
          hn::MulAdd(dots[v], load(kFloats, cell.scales + entry + v * kLanes), load(kFloats, sum)),
          sum);
    });
  }
}

void multiply_few(const Multiplication& job) {
  for_each_panel<kDirectVectors * kLanes>(
      job, kSignedInt4, [&](int64_t column, const int32_t* quads) {
        with_decoder(job.cell.type, [&](const auto& decode) {
          for (int64_t row = 0; row < job.rows; ++row) {
            job.cell.offsets != nullptr ? multiply_directly<true>(job, decode, row, column, quads)
                                        : multiply_directly<false>(job, decode, row, column, quads);
          }
        });
      });
}

FOOTHILL_KERNEL void prepare_singles(const ActivationRun& run, uint8_t* prepared) {
  for (int64_t block = 0; block < run.blocks; ++block)
    widen_like_weight(run, block, prepared + block * kBlock * 4);
}

FOOTHILL_KERNEL void prepare_pairs(const ActivationRun& run, uint8_t* prepared) {
  for (int64_t block = 0; block < run.blocks; ++block)
    order_like_weight(run, block, prepared + block * kBlock * 2);
}

template <typename Dot>
constexpr Product pairs_product() {
  Product product{"bf16-pairs", kPanelBlocks * 2, 0, kBlock * 2, prepare_pairs, nullptr};
  if constexpr (!std::is_void_v<Dot>) product.multiply = multiply<Pairs<Dot>>;
  return product;
}

}  // namespace

constinit const Product kFloatProduct{"f32-panels", kPanelBlocks,    0,
                                      kBlock * 4,   prepare_singles, multiply<Singles>};
constinit const Product kBFloat16Product = pairs_product<BFloat16Dot>();
constinit const Product kFewFloatsProduct{"f32-direct", kPanelBlocks * 2, 0,
                                          kBlock * 4,   prepare_singles,  multiply_few};

}  // namespace fh::FOOTHILL_ISA
