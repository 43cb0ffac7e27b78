// The fixed-point product of INT4 for a few rows, in one pass over an N-contiguous weight. Each
// block keeps its own loose values, so no row is a floating one.
#pragma once

#include "kernels/matmul/fixed_point_planes.h"
#include "kernels/matmul/fixed_point_rows.h"

namespace fh::FOOTHILL_ISA::fixed_point_sweeps {

struct PreparedBlock {
  fixed_point::Block fixed;
  uint32_t loose;  // A bit for each k.
  float values[kBlock];
};

FOOTHILL_KERNEL inline void prepare_blocks(const ActivationRun& run, uint8_t* prepared) {
  auto* out = reinterpret_cast<PreparedBlock*>(prepared);
  for (int64_t block = 0; block < run.blocks; ++block, ++out) {
    for (int64_t i = 0; i < kBlock; i += kLanes)
      store(load_activations(run.type, run.values, block * kBlock + i), out->values + i);
    out->loose = fixed_point::write_block(out->values, run.weight_type, out->fixed);
  }
}

// The sums are kept in the order of the planes until the end.
FOOTHILL_KERNEL inline void put_in_order(const Sweep& job) {
  for (int64_t i = 0; i < job.rows * job.width; i += kCellWidth) {
    float planes[kCellWidth];
    std::memcpy(planes, job.sums + i, sizeof planes);
    fixed_point::from_plane_order(planes, job.sums + i);
  }
}

}  // namespace fh::FOOTHILL_ISA::fixed_point_sweeps
