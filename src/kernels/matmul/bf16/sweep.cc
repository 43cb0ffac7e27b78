// The BFLOAT16 kernel of 4-bit weights for a few rows, in one pass over an N-contiguous weight.
#include "kernels/matmul/bf16/bf16.h"

namespace fh::FOOTHILL_ISA::bf16 {
namespace {

struct Kernel {
  static constexpr int64_t kBlockBytes = bf16::kBlockBytes;
  static constexpr int kMostRows = bf16::kMostRows;

  template <int kRows>
  static HWY_INLINE void multiply(const Patch& patch, Prefetcher& prefetcher) {
    if (patch.offsets == nullptr)
      return pair_dots<kRows, true>(patch, [&] { prefetcher.advance_exactly<4>(); })
          .scale_into(load_planes(ACL_BF16, patch.scales).data(), patch.sums);
    // A code plus its offset is not exact in BFLOAT16.
    multiply_as_floats<kRows>(patch, prefetcher, [&](int r, int64_t first, int i) {
      const Ints pair = splat_word(patch.x + r * patch.x_pitch + 2 * first + i % 4 * 4);
      return as_floats(i < 4 ? hn::ShiftLeft<16>(pair) : hn::And(pair, splat(0xFFFF0000)));
    });
  }
};

}  // namespace

extern constinit const MatmulKernel sweep{
    .takes =
        [](const Operands& o) {
          return takes_nibbles(o) && can_sweep_nibbles(o) && (o.weight == ACL_INT4 || !o.offsets);
        },
    .max_blocks = kMostSweepBlocks,
    .header_bytes = 0,
    .block_bytes = kBlockBytes,
    .prepare = prepare,
    .sweep = sweep_nibbles<Kernel>,
};

}  // namespace fh::FOOTHILL_ISA::bf16
