// BFLOAT16 activations times 4-bit weights. Codes are exact in BFLOAT16 but scaled
// codes are not, so the scale waits for the end of its group.
#pragma once

#include "kernels/matmul/pairs.h"

namespace fh::FOOTHILL_ISA::bf16_nibbles {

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

HWY_INLINE bool takes(const Operands& operands) {
  return operands.x == ACL_BF16 && is_nibble(operands.weight);
}

inline constexpr int64_t kBlockBytes = kBlock * 2;

// Of the products that decode in registers.
inline constexpr int kMostRows = 6;

using Planes = std::array<Floats, 4>;

HWY_INLINE Planes as_planes(Four four) {
  return {as_floats(four[0]), as_floats(four[1]), as_floats(four[2]), as_floats(four[3])};
}

// Turns 64 floats from the order of the columns to that of the planes, or back.
HWY_INLINE Planes load_transposed(const float* values) {
  static_assert(kRowVectors == 1);
  Four four;
  unrolled<4>([&](auto j) { four[j] = load(kInts, values + j * kLanes); });
  return as_planes(transpose(four));
}

// The unscaled sums of 64 columns of an N-contiguous weight, in the order of the planes.
template <int kRows>
class PlaneDots {
 public:
  // Calls fetch() for each four lines of codes.
  template <typename Fetch>
  HWY_INLINE void add_block(const PlaneDecoder& decode, const uint8_t* codes, int64_t pitch,
                            const uint8_t* x, int64_t x_pitch, const Fetch& fetch) {
#pragma GCC unroll 1
    for (const uint8_t* end = x + kBlockBytes; x < end; x += 16, codes += 8 * pitch) {
      fetch();
      const auto planes_of = [&](auto pair) {
        return as_planes(decode(pair_rows(codes + pair * pitch, codes + (pair + 4) * pitch)[0]));
      };
      even_.template four_steps<BFloat16Dot>(
          planes_of, [&](int r) { return x + r * x_pitch; }, kHasOdd ? odd_ : even_);
    }
  }

  HWY_INLINE void scale_into(Planes scales, float* totals) {
    if constexpr (kHasOdd) {
      even_.each([&](Floats& dot, int r, int64_t lane) {
        dot = hn::Add(dot, odd_.sums[r][lane / kLanes]);
      });
    }
    even_.scale_into(scales, totals);
  }

 private:
  // Few sums would wait on each other.
  static constexpr bool kHasOdd = kRows <= 2;

  Tile<Floats, kRows, 4> even_, odd_;
};

// Defined with the panels.
void prepare(const ActivationRun& run, uint8_t* prepared);

}  // namespace fh::FOOTHILL_ISA::bf16_nibbles
