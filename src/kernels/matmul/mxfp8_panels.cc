// MXFP8 activations times any FP8 or FP4 weight, widened a panel at a time.
#include "kernels/entries.h"
#include "kernels/matmul/float_tiles.h"

namespace fh::FOOTHILL_ISA {

FOOTHILL_KERNEL void prepare_mx(const ActivationRun& run, uint8_t* prepared) {
  uint16_t halves[kMaxCellBlocks * kBlock];
  convert(run.type, run.values, ACL_BF16, halves, run.blocks * kBlock);
  const ActivationRun widened{.type = ACL_BF16,
                              .values = reinterpret_cast<const uint8_t*>(halves),
                              .weight_type = run.weight_type};
  for (int64_t block = 0; block < run.blocks; ++block, prepared += MxSingles::kBlockBytes) {
    widen_like_weight(widened, block, prepared);
    const int exponent = run.exponents[block] - 127,
              inner = std::clamp(exponent, -MxSingles::kInnerRange, MxSingles::kInnerRange);
    store_unaligned(prepared + kBlock * 4, power_of_two(inner) * unit_of(run.weight_type));
    store_unaligned(prepared + kBlock * 4 + 4,
                    exponent == 128 ? kNan : power_of_two(exponent - inner));
  }
}

extern constinit const Product mxfp8_panels{
    .name = "f32-mx-panels",
    .takes = [](const Operands& o) { return is_fp8(o.x); },
    .max_blocks = kPanelBlocks,
    .header_bytes = 0,
    .block_bytes = MxSingles::kBlockBytes,
    .prepare = prepare_mx,
    .multiply = multiply<MxSingles>,
};

}  // namespace fh::FOOTHILL_ISA
