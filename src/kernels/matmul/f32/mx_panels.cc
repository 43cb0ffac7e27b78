// MXFP8 activations times any FP8 or FP4 weight, widened a panel at a time.
#include "kernels/matmul/f32/f32.h"

namespace fh::FOOTHILL_ISA::f32 {

extern constinit const MatmulKernel mx_panels{
    .takes = [](const Operands& o) { return is_fp8(o.x); },
    .max_blocks = kPanelBlocks,
    .header_bytes = 0,
    .block_bytes = MxSingles::kBlockBytes,
    .prepare = prepare_mx,
    .multiply = multiply<MxSingles>,
};

}  // namespace fh::FOOTHILL_ISA::f32
