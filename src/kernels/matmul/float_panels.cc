// 16-bit activations times any weight, dequantized a panel at a time.
#include "kernels/matmul/float_tiles.h"

namespace fh::FOOTHILL_ISA {

FOOTHILL_KERNEL void prepare_singles(const ActivationRun& run, uint8_t* prepared) {
  for (int64_t block = 0; block < run.blocks; ++block)
    widen_like_weight(run, block, prepared + block * kBlock * 4);
}

extern constinit const Product float_panels{
    .name = "f32-panels",
    .takes = [](const Operands& o) { return bits_of(o.x) == 16; },
    .max_blocks = kPanelBlocks,
    .header_bytes = 0,
    .block_bytes = kBlock * 4,
    .prepare = prepare_singles,
    .multiply = multiply<Singles>,
};

}  // namespace fh::FOOTHILL_ISA
