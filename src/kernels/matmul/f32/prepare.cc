// Widens rows of activations to floats.
#include "kernels/matmul/f32/f32.h"

namespace fh::FOOTHILL_ISA::f32 {
namespace {

// One block of 16-bit activations, in the order of the weight's quads.
HWY_INLINE void widen_like_weight(const ActivationRun& run, int64_t block, void* floats) {
  alignas(16) static constexpr ByteTable kQuadOrder = {0, 1, 4, 5, 8,  9,  12, 13,
                                                       2, 3, 6, 7, 10, 11, 14, 15};
  alignas(kCacheLine) uint8_t ordered[kBlock * 2];
  for (int64_t byte = 0; byte < kBlock * 2; byte += sizeof(Bytes)) {
    const Bytes values = load(kBytes, run.values + block * kBlock * 2 + byte);
    store(
        is_nibble(run.weight_type) ? hn::TableLookupBytes(values, load_table(kQuadOrder)) : values,
        ordered + byte);
  }
  for (int64_t i = 0; i < kBlock; i += kLanes)
    store_floats<ACL_FLOAT>(load_activations(run.type, ordered, i), floats, i);
}

}  // namespace

FOOTHILL_KERNEL void prepare_singles(const ActivationRun& run, uint8_t* prepared) {
  for (int64_t block = 0; block < run.blocks; ++block)
    widen_like_weight(run, block, prepared + block * kBlock * 4);
}

FOOTHILL_KERNEL void prepare_mx(const ActivationRun& run, uint8_t* prepared) {
  uint16_t halves[kMaxCellBlocks * kBlock];
  for_type<kFp8Types>(run.type, [&](auto type) {
    // Every 8-bit float is a BFLOAT16 value.
    for (int64_t i = 0; i < run.blocks * kBlock; i += kLanes) {
      const Ints bits = as_ints(load_floats<type()>(run.values, i));
      store(hn::DemoteTo(kHalves, shift_in_zeros<16>(bits)), halves + i);
    }
  });
  const ActivationRun widened{.type = ACL_BF16,
                              .values = reinterpret_cast<const uint8_t*>(halves),
                              .weight_type = run.weight_type};
  for (int64_t block = 0; block < run.blocks; ++block, prepared += MxSingles::kBlockBytes) {
    widen_like_weight(widened, block, prepared);
    const int exponent = run.exponents[block] - 127,
              inner = std::clamp(exponent, -MxSingles::kInnerRange, MxSingles::kInnerRange);
    store_unaligned(prepared + kBlock * 4, power_of_two(inner) * unit_of(run.weight_type));
    store_unaligned(prepared + kBlock * 4 + 4,
                    exponent == 128 ? kNan : power_of_two(exponent - inner));
  }
}

FOOTHILL_KERNEL void prepare_in_order(const ActivationRun& run, uint8_t* prepared) {
  for (int64_t i = 0; i < run.blocks * kBlock; i += kLanes) {
    store_floats<ACL_FLOAT>(run.type == ACL_FLOAT ? load_floats<ACL_FLOAT>(run.values, i)
                                                  : load_activations(run.type, run.values, i),
                            prepared, i);
  }
}

}  // namespace fh::FOOTHILL_ISA::f32
