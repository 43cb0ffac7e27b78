// A row or two of 16-bit activations times 8-bit weights.
#include "kernels/matmul/float_direct.h"

namespace fh::FOOTHILL_ISA {

extern constinit const Product float_direct{
    .name = "f32-direct",
    .takes = [](const Operands& o) { return bits_of(o.x) == 16 && bits_of(o.weight) == 8; },
    .max_blocks = kDirectBlocks,
    .header_bytes = 0,
    .block_bytes = kBlock * 4,
    .prepare = prepare_singles,
    .multiply = multiply_few<Singles>,
};

}  // namespace fh::FOOTHILL_ISA
