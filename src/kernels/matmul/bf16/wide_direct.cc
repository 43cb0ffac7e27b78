// Activations times a K-contiguous BFLOAT16 weight, which has no scales.
#include "kernels/matmul/bf16/bf16.h"
#include "kernels/matmul/common/column_dots.h"

namespace fh::FOOTHILL_ISA::bf16 {
namespace {

struct PairedColumns : BFloat16Dot {
  static constexpr int64_t kStepBytes = kBlockBytes;

  static HWY_INLINE Floats weights(const uint8_t* from, int64_t run_pitch) {
    return as_floats(load_runs(from, run_pitch));
  }
};

// The driver widens x for any float weight. It had the weight's type, so this loses nothing.
FOOTHILL_KERNEL void prepare_narrowed(const ActivationRun& run, uint8_t* prepared) {
  for (int64_t i = 0; i < run.blocks * kBlock; i += kLanes)
    store_floats<ACL_BF16>(load_floats<ACL_FLOAT>(run.values, i), prepared, i);
}

}  // namespace

extern constinit const MatmulKernel wide_direct{
    .takes = [](const Operands& o) { return o.weight == ACL_BF16 && o.k_contiguous; },
    .max_blocks = kDeepCellBlocks,
    .header_bytes = kCacheLine,  // Unused; it keeps the rows in different cache sets.
    .block_bytes = kBlockBytes,
    .prepare = prepare_narrowed,
    .multiply = multiply_columns<PairedColumns>,
};

}  // namespace fh::FOOTHILL_ISA::bf16
