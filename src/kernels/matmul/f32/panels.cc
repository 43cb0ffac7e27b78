// 16-bit activations times any weight, dequantized a panel at a time.
#include "kernels/matmul/f32/f32.h"

namespace fh::FOOTHILL_ISA::f32 {

extern constinit const MatmulKernel panels{
    .takes = [](const Operands& o) { return bits_of(o.x) == 16; },
    .max_blocks = kPanelBlocks,
    .header_bytes = 0,
    .block_bytes = kBlock * 4,
    .prepare = prepare_singles,
    .multiply = multiply<Singles>,
};

}  // namespace fh::FOOTHILL_ISA::f32
