#include "kernels/entries.h"

namespace fh::FOOTHILL_ISA {

constinit const Kernels kKernels = {
    .convert = convert,
    .quantize = quantize,
    .swiglu = swiglu,
    .pack_nibbles = pack_nibbles,
    .load_row = load_row,
    .affine = affine,
    .narrowing_affine = narrowing_affine,
    .add_rows = add_rows,
    .copy_past_cache = copy_past_cache,
    .sum_squares = sum_squares,
    .widen_ranges = widen_ranges,
    .round_to_whole = round_to_whole,
    .sigmoid = sigmoid,
    .softmax = softmax,
    .widen_int4 = widen_int4,
    .rotate = rotate,
    .partition = partition,
    .sum_exponentials = sum_exponentials,
    .drop_below = drop_below,
    .mx_quantize = mx_quantize,
    .dual_level_quantize = dual_level_quantize,
    .raise_peaks = raise_peaks,
    .mx_exponents = mx_exponents,
    .try_mx_columns = try_mx_columns,
    .matmul = {.join_strips = join_strips, .load_scales = load_scales, .finish = finish},
};

}  // namespace fh::FOOTHILL_ISA
