// FLOAT activations times a K-contiguous weight of 16 bits, which has no scales.
#include "kernels/matmul/common/column_dots.h"
#include "kernels/matmul/f32/f32.h"

namespace fh::FOOTHILL_ISA::f32 {
namespace {

template <aclDataType kType>
struct WidenedColumns : FloatDot {
  static constexpr int64_t kStepBytes = kLanes * 2;

  static HWY_INLINE Floats weights(const uint8_t* from, int64_t /*run_pitch*/) {
    return load_floats<kType>(from, 0);
  }
};

void multiply_widened_columns(const Multiplication& job) {
  for_type<kHalfTypes>(job.cell.type,
                       [&](auto type) { multiply_columns<WidenedColumns<type()>>(job); });
}

}  // namespace

extern constinit const MatmulKernel wide_direct{
    .takes =
        [](const Operands& o) {
          return o.x == ACL_FLOAT && kHalfTypes.contains(o.weight) && o.k_contiguous;
        },
    .max_blocks = kDeepCellBlocks,
    .header_bytes = kCacheLine,  // Unused; it keeps the rows in different cache sets.
    .block_bytes = kBlock * 4,
    .prepare = prepare_in_order,
    .multiply = multiply_widened_columns,
};

}  // namespace fh::FOOTHILL_ISA::f32
