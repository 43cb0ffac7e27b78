// BFLOAT16 activations times 8-bit weights without offsets.
#include "kernels/matmul/bf16/bf16.h"
#include "kernels/matmul/common/float_tiles.h"

namespace fh::FOOTHILL_ISA::bf16 {
namespace {

// Panels of BFLOAT16 pairs.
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

}  // namespace

extern constinit const MatmulKernel byte_panels{
    .takes =
        [](const Operands& o) { return o.x == ACL_BF16 && !is_nibble(o.weight) && !o.offsets; },
    .max_blocks = kPanelBlocks * 2,
    .header_bytes = 0,
    .block_bytes = kBlockBytes,
    .prepare = prepare,
    .multiply = multiply<Pairs>,
};

}  // namespace fh::FOOTHILL_ISA::bf16
