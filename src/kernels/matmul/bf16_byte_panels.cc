// BFLOAT16 activations times 8-bit weights without offsets.
#include "kernels/matmul/float_tiles.h"

namespace fh::FOOTHILL_ISA {
namespace {

// Panels of BFLOAT16 pairs. Codes are exact in them but scaled codes are not, so the scale waits
// for the end of its group.
struct Pairs : BFloat16Dot {
  static constexpr int kStepsPerQuad = 2;
  static constexpr bool kScaled = false, kMx = false;

  static HWY_INLINE void put(const std::array<Floats, 4>& values, int32_t* to) {
    unrolled<2>([&](auto pair) {
      store(hn::Or(shift_in_zeros<16>(as_ints(values[2 * pair])), as_ints(values[2 * pair + 1])),
            to + pair * kTileWidth);
    });
  }
};

FOOTHILL_KERNEL void prepare(const ActivationRun& run, uint8_t* prepared) {
  for (int64_t block = 0; block < run.blocks; ++block)
    order_like_weight(run, block, prepared + block * kBlock * 2);
}

}  // namespace

extern constinit const Product bf16_byte_panels{
    .name = "bf16-pairs",
    .takes =
        [](const Operands& o) { return o.x == ACL_BF16 && !is_nibble(o.weight) && !o.offsets; },
    .max_blocks = kPanelBlocks * 2,
    .header_bytes = 0,
    .block_bytes = kBlock * 2,
    .prepare = prepare,
    .multiply = multiply<Pairs>,
};

}  // namespace fh::FOOTHILL_ISA
