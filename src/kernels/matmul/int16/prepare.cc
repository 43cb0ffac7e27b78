// Writes rows of activations in the form that int16.h describes.
#include "kernels/matmul/int16/int16.h"

namespace fh::FOOTHILL_ISA::int16 {
namespace {

// With more than this in the average block, a row is multiplied faster as floats.
constexpr int64_t kMostLoose = 6;
static_assert(sizeof(Block) + kMostLoose * sizeof(Loose) <= kBlockBytes);

using BlockValues = std::array<Floats, kBlock / kLanes>;

struct Fit {
  Ints integers[kBlock / kLanes];
  uint32_t loose = 0;  // A bit for each k.
  float step;

  // Fits magnitudes up to `peak`, which is given as float bits.
  HWY_INLINE Fit(BlockValues x, int32_t peak) {
    const int field = std::max((peak >> 23) - 14, 2);
    step = std::bit_cast<float>(field << 23);
    const Floats inverse = as_floats(splat((254 - field) << 23)), anchor = splat(0x1.8p23F);
    unrolled<kBlock / kLanes>([&](auto v) {
      const Floats anchored = hn::MulAdd(x[v], inverse, anchor), whole = hn::Sub(anchored, anchor);
      const auto exact = hn::And(hn::Eq(hn::Mul(whole, splat(step)), x[v]),
                                 hn::Lt(hn::Abs(whole), splat(0x1p15F)));
      integers[v] = hn::Sub(as_ints(hn::IfThenElse(exact, anchored, anchor)), as_ints(anchor));
      uint8_t mask[8] = {};
      hn::StoreMaskBits(kFloats, hn::Not(exact), mask);
      loose |= load_unaligned<uint32_t>(mask) << v * kLanes;
    });
  }
};

HWY_INLINE int32_t peak_below(BlockValues x, int32_t limit) {
  Ints peak = splat(0);
  unrolled<kBlock / kLanes>([&](auto v) {
    const Ints magnitude = magnitude_bits(x[v]);
    peak = hn::Max(peak, hn::IfThenElseZero(hn::Lt(magnitude, splat(limit)), magnitude));
  });
  return largest_lane(peak);
}

// Returns a bit for each loose value.
HWY_INLINE uint32_t write_block(const float* values, aclDataType weight_type, Block& out) {
  BlockValues x;
  unrolled<kBlock / kLanes>([&](auto v) { x[v] = load(kFloats, values + v * kLanes); });
  const int32_t peak = peak_below(x, 0x7F800000);
  Fit best(x, peak);
  if (std::popcount(best.loose) > 1) {
    // An outlier may be better left loose itself than push the smallest values out.
    const Fit without_outliers(x, peak_below(x, peak & 0x7F800000));
    if (std::popcount(without_outliers.loose) < std::popcount(best.loose)) best = without_outliers;
  }

  Ints sums = splat(0);
  unrolled<kBlock / kLanes / 2>([&](auto half) {
    const Ints low = best.integers[2 * half], high = best.integers[2 * half + 1];
    const Shorts both =
        hn::ConcatEven(kShorts, hn::BitCast(kShorts, high), hn::BitCast(kShorts, low));
    store(in_pair_order(hn::BitCast(kBytes, both)), out.integers + 2 * half * kLanes);
    sums = hn::Add(sums, hn::Add(low, high));
  });
  const int32_t sum = hn::GetLane(hn::SumOfLanes(kInts, sums));
  out.step = best.step * unit_of(weight_type);
  out.sum = static_cast<float>(sum) * (weight_type == ACL_INT4 ? 1 : 1 / unit_of(ACL_FLOAT4_E2M1));
  out.correction = -(weight_type == ACL_INT4 ? kInt4Lift : kE2M1Lift) * sum;
  return best.loose;
}

}  // namespace

FOOTHILL_KERNEL void prepare(const ActivationRun& run, uint8_t* prepared) {
  Row& row = *reinterpret_cast<Row*>(prepared);
  alignas(kCacheLine) float values[kMaxCellBlocks * kBlock];
  for (int64_t i = 0; i < run.blocks * kBlock; i += kLanes)
    store(load_activations(run.type, run.values, i), values + i);

  row = {.floating = false, .block_count = static_cast<int32_t>(run.blocks)};
  auto* blocks = reinterpret_cast<Block*>(&row + 1);
  uint32_t loose_bits[kMaxCellBlocks];
  int32_t count = 0;
  for (int64_t block = 0; block < run.blocks; ++block) {
    loose_bits[block] = write_block(values + block * kBlock, run.weight_type, blocks[block]);
    blocks[block].loose_end = count += std::popcount(loose_bits[block]);
  }
  if (count > kMostLoose * run.blocks) {
    row.floating = true;
    std::memcpy(blocks, values, run.blocks * kBlockBytes);
    return;
  }
  auto* loose = reinterpret_cast<Loose*>(blocks + run.blocks);
  for (int64_t block = 0; block < run.blocks; ++block) {
    for (uint32_t rest = loose_bits[block]; rest != 0; rest &= rest - 1) {
      const auto k = static_cast<uint32_t>(block * kBlock + std::countr_zero(rest));
      *loose++ = {values[k], k};
    }
  }
}

FOOTHILL_KERNEL void prepare_swept(const ActivationRun& run, uint8_t* prepared) {
  auto* out = reinterpret_cast<SweptBlock*>(prepared);
  for (int64_t block = 0; block < run.blocks; ++block, ++out) {
    for (int64_t i = 0; i < kBlock; i += kLanes)
      store(load_activations(run.type, run.values, block * kBlock + i), out->values + i);
    out->loose = write_block(out->values, run.weight_type, out->fixed);
  }
}

}  // namespace fh::FOOTHILL_ISA::int16
