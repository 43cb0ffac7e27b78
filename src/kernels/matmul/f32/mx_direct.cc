// A row or two of MXFP8 activations times any FP8 or FP4 weight.
#include "kernels/matmul/f32/f32.h"

namespace fh::FOOTHILL_ISA::f32 {
namespace {

// E5M2 is the upper byte of a FLOAT16. E4M3's fields, moved to their places, give 1/256 of it.
template <aclDataType kType>
HWY_INLINE Shorts to_float16(const uint8_t* codes) {
  static_assert(kType == ACL_FLOAT8_E5M2 || kType == ACL_FLOAT8_E4M3FN);
  const Shorts wide = hn::PromoteTo(kShorts, load(hn::Rebind<int8_t, decltype(kShorts)>(), codes));
  if constexpr (kType == ACL_FLOAT8_E5M2) return hn::ShiftLeft<8>(wide);
  // The exponent's top bit is a copy of the sign, and only NaN's code carries into it.
  const Shorts fields = hn::ShiftLeft<7>(wide);
  return hn::Xor(fields,
                 hn::And(hn::Add(fields, hn::Set(kShorts, 0x80)), hn::Set(kShorts, 0x4000)));
}

constexpr int kBlockVectors = kBlock / kLanes;

struct ScaledBlock {
  Floats values[kBlockVectors];  // Times the inner factor, which is exact.
  float outer;
};

// For K-contiguous codes. A vector holds a stretch of one column, so no code is transposed.
template <aclDataType kType, bool kOuter>
FOOTHILL_KERNEL void multiply_columns(const Multiplication& job, const ScaledBlock* row,
                                      float common, float* sums) {
  const Cell cell = job.cell;
  Prefetcher prefetcher = job.prefetcher;
  // Widening from memory takes fewer shuffles than from a register.
  alignas(kCacheLine) uint16_t halves[4][kBlock];
  for (int64_t first = 0; first < kCellWidth; first += 4) {
    std::array<Floats, 4> totals = {splat(0.0F), splat(0.0F), splat(0.0F), splat(0.0F)};
    const uint8_t* codes = cell.address(first, 0);
    const float* scales = cell.scales + first;
    for (const ScaledBlock* x = row; x < row + cell.blocks;
         ++x, codes += cell.run_pitch, scales += kCellWidth) {
      prefetcher.advance<2>();
      unrolled<4 * kBlockVectors / 2>([&](auto i) {
        constexpr int kColumn = i % 4, kFirst = i / 4 * 2 * kLanes;
        store(to_float16<kType>(codes + kColumn * cell.row_pitch + kFirst),
              halves[kColumn] + kFirst);
      });
      const uint8_t* stored = opaque(reinterpret_cast<const uint8_t*>(halves));
      unrolled<4>([&](auto c) {
        const auto weights = [&](int v) {
          return load_floats<ACL_FLOAT16>(stored, c * kBlock + v * kLanes);
        };
        Floats dot = hn::Mul(weights(0), x->values[0]);
        unrolled<kBlockVectors - 1>(
            [&](auto v) { dot = hn::MulAdd(weights(v + 1), x->values[v + 1], dot); });
        if constexpr (kOuter) dot = hn::Mul(dot, splat(scales[c]));
        totals[c] = hn::MulAdd(dot, splat(kOuter ? x->outer : scales[c]), totals[c]);
      });
    }
    const hn::Full128<float> four;
    store(hn::MulAdd(sum_each(totals.data()), hn::Set(four, common), load(four, sums + first)),
          sums + first);
  }
  job.prefetcher = prefetcher;
}

template <aclDataType kType>
void multiply_row(const Multiplication& job, int64_t row) {
  const uint8_t* prepared = job.prepared + row * job.prepared_pitch;
  ScaledBlock x[kDirectBlocks];
  float common = 0;
  for (int64_t block = 0; block < job.cell.blocks; ++block, prepared += MxSingles::kBlockBytes) {
    const float inner =
        load_unaligned<float>(prepared + kBlock * 4) * (kType == ACL_FLOAT8_E5M2 ? 1 : 256);
    for (int v = 0; v < kBlockVectors; ++v)
      x[block].values[v] = hn::Mul(load_floats<ACL_FLOAT>(prepared, v * kLanes), splat(inner));
    x[block].outer = load_unaligned<float>(prepared + kBlock * 4 + 4);
    common = std::max(common, x[block].outer);
  }
  // Where all scales are tiny, the largest waits until the end: subnormal totals are slow.
  if (!(common > 0 && common < 1)) common = 1;
  bool any_outer = false;
  for (int64_t block = 0; block < job.cell.blocks; ++block) {
    x[block].outer /= common;
    any_outer |= x[block].outer != 1;
  }
  (any_outer ? multiply_columns<kType, true>
             : multiply_columns<kType, false>)(job, x, common, job.sums + row * kCellWidth);
}

void multiply_rows(const Multiplication& job) {
  const Cell& cell = job.cell;
  if (!cell.k_contiguous || is_nibble(cell.type)) return multiply_quads<MxSingles>(job);
  for_type<kFp8Types>(cell.type, [&](auto type) {
    for (int64_t row = 0; row < job.rows; ++row) multiply_row<type()>(job, row);
  });
}

}  // namespace

extern constinit const MatmulKernel mx_direct{
    .takes = [](const Operands& o) { return is_fp8(o.x); },
    .max_blocks = kDirectBlocks,
    .header_bytes = 0,
    .block_bytes = MxSingles::kBlockBytes,
    .prepare = prepare_mx,
    .multiply = multiply_rows,
};

}  // namespace fh::FOOTHILL_ISA::f32
