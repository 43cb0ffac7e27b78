// A row or two of 16-bit activations times 8-bit weights.
#include "kernels/matmul/f32/f32.h"

namespace fh::FOOTHILL_ISA::f32 {
namespace {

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

template <typename Decoder>
FOOTHILL_KERNEL void multiply_along_k(const Multiplication& job, const Decoder decode,
                                      int64_t row) {
  const Cell cell = job.cell;
  Prefetcher prefetcher = job.prefetcher;
  Four x[kMostStretches];  // Vector j has value j of each quad.
  for (int64_t i = 0; i < cell.blocks * kBlock / kStretch; ++i)
    x[i] = transpose_words(job.prepared + row * job.prepared_pitch + i * kStretch * 4, 16);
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
        if (cell.offsets != nullptr)
          unrolled<4>([&](auto j) { weights[j] = hn::Add(weights[j], entries(cell.offsets)); });
        Floats dot = hn::Mul(weights[0], as_floats(x[i][0]));
        unrolled<3>([&](auto j) { dot = hn::MulAdd(weights[j + 1], as_floats(x[i][j + 1]), dot); });
        totals[c] = hn::MulAdd(dot, entries(cell.scales), totals[c]);
      });
    }
    float* sums = job.sums + row * kCellWidth + first;
    store(hn::Add(load(hn::Full128<float>(), sums), sum_each(totals.data())), sums);
  }
  job.prefetcher = prefetcher;
}

void multiply_rows(const Multiplication& job) {
  const Cell& cell = job.cell;
  if (!cell.k_contiguous || cell.blocks * kBlock % kStretch != 0)
    return multiply_quads<Singles>(job);
  with_decoder(cell.type, [&](const auto& decode) {
    for (int64_t row = 0; row < job.rows; ++row) multiply_along_k(job, decode, row);
  });
}

}  // namespace

extern constinit const MatmulKernel direct{
    .takes = [](const Operands& o) { return bits_of(o.x) == 16 && bits_of(o.weight) == 8; },
    .max_blocks = kDirectBlocks,
    .header_bytes = 0,
    .block_bytes = kBlock * 4,
    .prepare = prepare_singles,
    .multiply = multiply_rows,
};

}  // namespace fh::FOOTHILL_ISA::f32
