// A row or two of MXFP8 activations times any FP8 or FP4 weight.
#include "kernels/matmul/float_direct.h"

namespace fh::FOOTHILL_ISA {

extern constinit const Product mxfp8_direct{
    .name = "f32-mx-direct",
    .takes = [](const Operands& o) { return is_fp8(o.x); },
    .max_blocks = kDirectBlocks,
    .header_bytes = 0,
    .block_bytes = MxSingles::kBlockBytes,
    .prepare = prepare_mx,
    .multiply = multiply_few<MxSingles>,
};

}  // namespace fh::FOOTHILL_ISA
