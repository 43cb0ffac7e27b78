// 16-bit activations times INT4 for a few rows, in floats, in one pass over an N-contiguous weight.
// Unlike int16/sweep, it is as fast on values of any range, such as a SwiGLU's. It needs AVX-512's
// look-up of floats to keep up with that kernel on other values.
#include "kernels/matmul/common/nibble_sweep.h"
#include "kernels/matmul/f32/f32.h"

namespace fh::FOOTHILL_ISA::f32 {
namespace {

struct Kernel {
  static constexpr int64_t kBlockBytes = kBlock * sizeof(float);
  static constexpr int kMostRows = kRegisters / 2 / kCellVectors;

  template <int kRows>
  static HWY_INLINE void multiply(const Patch& patch, Prefetcher& prefetcher) {
    multiply_as_floats<kRows>(patch, prefetcher, [&](int r, int64_t first, int i) {
      return splat(load_unaligned<float>(patch.x + r * patch.x_pitch + (first + i) * 4));
    });
  }
};

}  // namespace

extern constinit const MatmulKernel sweep{
    .takes = [](const Operands& o) { return can_sweep_nibbles(o) && o.weight == ACL_INT4; },
    .max_blocks = kMostSweepBlocks,
    .header_bytes = 0,
    .block_bytes = Kernel::kBlockBytes,
    .prepare = prepare_in_order,
    .sweep = sweep_nibbles<Kernel>,
};

}  // namespace fh::FOOTHILL_ISA::f32
