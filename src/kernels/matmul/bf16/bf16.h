// BFLOAT16 activations times weights of 4 or 8 bits. Codes are exact in BFLOAT16 but scaled
// codes are not, so the scale waits for the end of its group.
#pragma once

#include "kernels/matmul/common/nibble_sweep.h"

namespace fh::FOOTHILL_ISA::bf16 {

template <aclDataType kType>
inline constexpr PlaneDecoder::Table kBFloat16Values = [] {
  PlaneDecoder::Table table{};
  for (size_t code = 0; code < table.size(); ++code)
    table[code] = std::bit_cast<uint32_t>(kValues<kType>[code % 16]) >> 16;
  return table;
}();

HWY_INLINE PlaneDecoder decoder_of(aclDataType type) {
  return PlaneDecoder(type == ACL_INT4 ? kBFloat16Values<ACL_INT4>
                                       : kBFloat16Values<ACL_FLOAT4_E2M1>);
}

HWY_INLINE bool takes_nibbles(const Operands& operands) {
  return operands.x == ACL_BF16 && is_nibble(operands.weight);
}

inline constexpr int64_t kBlockBytes = kBlock * 2;

// Of the kernels that decode in registers.
inline constexpr int kMostRows = 6;

// A patch's unscaled sums, in the order of the planes. Calls fetch() for each four lines of codes.
// Unrolling a block makes the sweep faster on Zen 5, and the direct kernel slower.
template <int kRows, bool kUnrolled, typename Fetch>
HWY_INLINE Tile<Floats, kRows, 4> pair_dots(const Patch& patch, const Fetch& fetch) {
  static_assert(kRowVectors == 1, "only AVX-512 has this dot product");
  // Few sums would wait on each other.
  constexpr bool kHasOdd = kRows <= 2;
  const PlaneDecoder decode = decoder_of(patch.type);
  const uint8_t *codes = patch.codes, *x = patch.x;
  Tile<Floats, kRows, 4> even, odd;
  const auto take_eight = [&]() __attribute__((always_inline)) {
    fetch();
    const auto planes_of = [&](auto pair) -> Planes {
      Four four =
          decode(pair_rows(codes + pair * patch.pitch, codes + (pair + 4) * patch.pitch)[0]);
      return {as_floats(four[0]), as_floats(four[1]), as_floats(four[2]), as_floats(four[3])};
    };
    even.template four_steps<BFloat16Dot>(
        planes_of, [&](int r) { return x + r * patch.x_pitch; }, kHasOdd ? odd : even);
    codes += 8 * patch.pitch;
  };
  if constexpr (kUnrolled) {
    for (int64_t block = 0; block < patch.blocks; ++block) {
#pragma GCC unroll 4
      for (int k = 0; k < kBlock; k += 8, x += 16, codes = opaque(codes)) take_eight();
    }
  } else {
#pragma GCC unroll 1
    for (const uint8_t* end = x + patch.blocks * kBlockBytes; x < end; x += 16) take_eight();
  }
  if constexpr (kHasOdd) {
    even.each(
        [&](Floats& dot, int r, int64_t lane) { dot = hn::Add(dot, odd.sums[r][lane / kLanes]); });
  }
  return even;
}

// In the order of the weight's pairs, or for an 8-bit weight in that of k.
void prepare(const ActivationRun& run, uint8_t* prepared);

}  // namespace fh::FOOTHILL_ISA::bf16
