#include "kernels/simd/entries.h"
#include "kernels/simd/vector.h"

namespace fh::FOOTHILL_ISA {

constinit const Kernels kKernels = {
    .isa = HWY_STR(FOOTHILL_ISA),
    .convert = convert,
    .quantize = quantize,
    .swiglu = swiglu,
    .pack_nibbles = pack_nibbles,
    .load_row = load_row,
    .mx_quantize = mx_quantize,
    .dual_level_quantize = dual_level_quantize,
    .raise_peaks = raise_peaks,
    .mx_exponents = mx_exponents,
    .try_mx_columns = try_mx_columns,
    .matmul =
        {
            .floats = &kFloatProduct,
            .bfloat16_pairs = std::is_void_v<BFloat16Dot> ? nullptr : &kBFloat16Product,
            .few_floats = &kFewFloatsProduct,
            .few_fixed = &kFewFixedProduct,
            .mxfp4 = &kMxfp4Product,
            .few_mxfp4 = &kFewMxfp4Product,
            .mxfp8 = &kMxfp8Product,
            .few_mxfp8 = &kFewMxfp8Product,
            .int8 = &kInt8Product,
            .few_int8 = &kFewInt8Product,
            .join_strips = join_strips,
            .load_scales = load_scales,
            .finish = finish,
        },
};

}  // namespace fh::FOOTHILL_ISA
