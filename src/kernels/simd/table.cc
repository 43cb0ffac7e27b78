#include "kernels/simd/entries.h"
#include "kernels/simd/vector.h"

namespace fh::FOOTHILL_ISA {

constinit const Kernels kKernels = {
    .isa = HWY_STR(FOOTHILL_ISA),
    .convert = convert,
    .quantize = quantize,
    .swiglu = swiglu,
    .pack_nibbles = pack_nibbles,
    .matmul =
        {
            .floats = &kFloatProduct,
            .bfloat16_pairs = std::is_void_v<BFloat16Dot> ? nullptr : &kBFloat16Product,
            .few_floats = &kFewFloatsProduct,
            .few_fixed = &kFewFixedProduct,
            .mxfp4 = &kMxfp4Product,
            .few_mxfp4 = &kFewMxfp4Product,
            .load_scales = load_scales,
            .finish = finish,
        },
};

}  // namespace fh::FOOTHILL_ISA
