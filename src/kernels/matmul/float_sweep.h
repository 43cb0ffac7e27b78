// 16-bit activations times INT4 for a few rows, in floats, in one pass over an N-contiguous weight.
// Unlike the fixed-point product, it is as fast on values of any range, such as a SwiGLU's.
#pragma once

#include "kernels/matmul/decoders.h"
#include "kernels/matmul/row_sweep.h"

namespace fh::FOOTHILL_ISA {

FOOTHILL_KERNEL inline void prepare_swept_floats(const ActivationRun& run, uint8_t* prepared) {
  for (int64_t i = 0; i < run.blocks * kBlock; i += kLanes)
    store_floats<ACL_FLOAT>(load_activations(run.type, run.values, i), prepared, i);
}

constexpr Product sweep_in_floats(void (*sweep)(const Sweep& job)) {
  return {
      .name = "f32-sweep",
      .takes =
          [](const Operands& o) {
            return bits_of(o.x) == 16 && o.sweep.x == o.x && o.sweep.scales == o.x &&
                   o.weight == ACL_INT4 && !o.k_contiguous && !o.sweep.nz;
          },
      .max_blocks = kMostSweepBlocks,
      .header_bytes = 0,
      .block_bytes = kBlock * sizeof(float),
      .prepare = prepare_swept_floats,
      .sweep = sweep,
  };
}

}  // namespace fh::FOOTHILL_ISA
