// Copies rows of BFLOAT16 activations.
#include "kernels/matmul/bf16/bf16.h"

namespace fh::FOOTHILL_ISA::bf16 {

FOOTHILL_KERNEL void prepare(const ActivationRun& run, uint8_t* prepared) {
  for (int64_t byte = 0; byte < run.blocks * kBlockBytes; byte += sizeof(Bytes)) {
    const Bytes values = load(kBytes, run.values + byte);
    store(is_nibble(run.weight_type) ? in_pair_order(values) : values, prepared + byte);
  }
}

}  // namespace fh::FOOTHILL_ISA::bf16
