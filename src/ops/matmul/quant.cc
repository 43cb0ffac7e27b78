#include "ops/matmul/quant.h"

#include "ops/common/lacking.h"
#include "ops/common/no_work.h"
#include "ops/matmul/driver/dense.h"
#include "ops/matmul/experts.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr int64_t kHighestQuantRank = 6;
constexpr TypeSet kInt4Forms{ACL_INT4, ACL_INT32};

Tensor swapped_if(bool swap, const Tensor& tensor) {
  const int64_t last = tensor.rank() - 1;
  return swap ? tensor.with_axes_swapped(last - 1, last) : tensor;
}

Shape broadcast_batch(const Tensor& x1, const Tensor& x2) {
  Shape longer = without_last(x1.shape, 2), shorter = without_last(x2.shape, 2);
  if (longer.size() < shorter.size()) std::swap(longer, shorter);
  for (size_t back = 1; back <= shorter.size(); ++back) {
    int64_t& size = longer[longer.size() - back];
    const int64_t other = shorter[shorter.size() - back];
    require(size == other || size == 1 || other == 1,
            "x2 has batch axes {}; from the right, each must be 1 or equal x1's, {}",
            without_last(x2.shape, 2), without_last(x1.shape, 2));
    if (size == 1) size = other;
  }
  return longer;
}

ScaleTable checked_bias(const Tensor& bias, const TypeSet& types, std::string_view why,
                        const Tensor& out) {
  const int64_t n = out.size(-1);
  require_dtype(bias, types, why);
  require_nd(bias);
  require_shape(bias, {{n},
                       out.rank() == 2   ? Shape{1, n}
                       : out.rank() == 3 ? Shape{out.size(0), 1, n}
                                         : Shape{n}});
  return bias.rank() == 3 ? ScaleTable::of_groups(bias) : ScaleTable::of_columns(bias, n);
}

void check_int8_scales(const QuantMatmulArguments& arguments) {
  const Tensor &scale = arguments.x2_scale, &out = arguments.out;
  switch (out.dtype) {
    case ACL_INT32: require_dtype(scale, {ACL_FLOAT, ACL_BF16}, "when out is INT32"); break;
    case ACL_INT8:
      require_dtype(scale, {ACL_UINT64, ACL_INT64},
                    "when out is INT8; aclnnTransQuantParamV2 makes those");
      break;
    case ACL_BF16:
      require_dtype(scale, {ACL_FLOAT, ACL_BF16, ACL_UINT64, ACL_INT64}, "when out is BFLOAT16");
      break;
    case ACL_FLOAT16:
      require_dtype(scale, {ACL_FLOAT, ACL_UINT64, ACL_INT64}, "when out is FLOAT16");
      break;
    default: report_unhandled(out.dtype);
  }
  if (out.dtype == ACL_INT32 || scale.bits() == 64) {
    require_absent(arguments.x1_scale, "when out is INT32 or the weight's scale has 64 bits");
  } else if (out.dtype == ACL_FLOAT16 && !arguments.x1_scale) {
    refuse(
        "{} has dtype FLOAT; for a FLOAT16 out it must be UINT64 or INT64, from "
        "aclnnTransQuantParamV2, unless {} is given",
        scale.name,
        arguments.x1_scale_name != nullptr ? arguments.x1_scale_name
                                           : "aclnnQuantMatmulV4's pertokenScaleOptional");
  }
}

void describe_integers(const QuantMatmulArguments& arguments, MatmulProblem& problem) {
  const Tensor &scale = arguments.x2_scale, &out = arguments.out;
  const int64_t m = problem.m(), n = problem.n();
  require(arguments.group_size == 0, "groupSize is {}; it must be 0 for {} operands",
          arguments.group_size, problem.x.type);
  require_dtype(out, {ACL_INT32, ACL_INT8, ACL_FLOAT16, ACL_BF16}, "for integer operands");
  check_int8_scales(arguments);
  require_plain(scale, {scale.dtype}, {{1}, {n}}, "(per tensor or per channel)");
  if (arguments.x1_scale) require_plain(*arguments.x1_scale, {ACL_FLOAT}, {{m}}, "(per token)");
  // The 64-bit scale already holds the offset; frameworks pass it both ways.
  if (arguments.x2_offset) require_plain(*arguments.x2_offset, {ACL_FLOAT}, {{1}, {n}});

  if (arguments.bias) {
    const bool only_integer = out.dtype == ACL_INT32 || scale.bits() == 64;
    problem.bias =
        only_integer
            ? checked_bias(*arguments.bias, {ACL_INT32},
                           "when out is INT32 or the weight's scale has 64 bits", out)
            : checked_bias(*arguments.bias, {ACL_INT32, ACL_FLOAT, ACL_FLOAT16, ACL_BF16}, "", out);
  }
  if (out.dtype == ACL_INT32) return;
  (out.dtype == ACL_INT8 ? problem.quant_params : problem.column_scales) =
      ScaleTable::of_columns(scale, n);
  problem.row_scales = ScaleTable::of_columns(arguments.x1_scale, m);
}

// The operand is as the caller gave it; `k_axis` is -1 or -2 before the flag swaps the two.
ScaleTable checked_mx_scale(const Tensor& scale, const Tensor& operand, int64_t k_axis,
                            bool transpose) {
  const int64_t given_axis = operand.rank() + (transpose ? -3 - k_axis : k_axis);
  require_plain(scale, {ACL_FLOAT8_E8M0}, {mx_scale_shape(operand.shape, given_axis, kBlock)},
                "(its operand's, with K as ceil(K/64) pairs, and then 2)");
  return ScaleTable::of_pairs(scale, given_axis == operand.rank() - 1);
}

void describe_mx(const QuantMatmulArguments& arguments, MatmulProblem& problem) {
  const Tensor &x1 = arguments.x1, &x2 = arguments.x2, &out = arguments.out;
  constexpr int64_t kMxGroups = int64_t{1} << 32 | 1 << 16 | kBlock;
  // Each of the three fields is its value or 0, and each value is a single bit.
  require((arguments.group_size & ~kMxGroups) == 0,
          "groupSize is {}; for MX operands it must be {}, which is [1, 1, 32], or that with "
          "fields left 0",
          arguments.group_size, kMxGroups);
  if (!arguments.x1_scale)
    fail(ACLNN_ERR_PARAM_NULLPTR, "x1Scale is null; it is required for {} operands", x1.dtype);
  const bool mixed = x1.bits() != x2.bits();
  for (const Tensor* operand : {&x1, &x2}) {
    if (!is_fp4(operand->dtype)) continue;
    const int64_t innermost = operand->size(is_stored_transposed(*operand) ? -2 : -1);
    require(innermost % 2 == 0 && problem.k() > 2,
            "{} has shape {}; as it is FP4, its innermost axis must be even and K above 2",
            operand->name, operand->shape);
  }
  require(!x2.is_nz() || (x1.dtype != ACL_FLOAT8_E5M2 && x2.dtype != ACL_FLOAT8_E5M2),
          "x2 has format {}; it must be ND (2) when an operand is FLOAT8_E5M2", x2.format);
  if (mixed) require_dtype(out, {ACL_FLOAT16, ACL_BF16}, "for FP8 times FP4");
  require_dtype(out, {ACL_FLOAT16, ACL_BF16, ACL_FLOAT}, "for MX operands");

  problem.group_size = kBlock;
  problem.x_exponents = checked_mx_scale(*arguments.x1_scale, x1, -1, arguments.transpose_x1);
  problem.scales = checked_mx_scale(arguments.x2_scale, x2, -2, arguments.transpose_x2);
  if (arguments.bias)
    problem.bias = checked_bias(*arguments.bias, {mixed ? out.dtype : ACL_FLOAT},
                                mixed ? "like out, for FP8 times FP4" : "for MX operands", out);
}

void describe_byte_floats(const QuantMatmulArguments& arguments, MatmulProblem& problem) {
  const Tensor &scale = arguments.x2_scale, &out = arguments.out;
  require(arguments.group_size == 0, "groupSize is {}; it must be 0 without MX scales",
          arguments.group_size);
  require_dtype(out, {kFloatTypes, ACL_INT8}, "for 8-bit floats");
  require_plain(scale,
                out.dtype == ACL_INT8 ? TypeSet(ACL_UINT64, ACL_INT64)
                                      : TypeSet(ACL_FLOAT, ACL_BF16, ACL_UINT64, ACL_INT64),
                {{1}, {problem.n()}}, "(per tensor or per channel)");
  if (scale.bits() == 64) require_absent(arguments.x1_scale, "when the weight's scale has 64 bits");
  if (arguments.x1_scale)
    require_plain(*arguments.x1_scale, {ACL_FLOAT}, {{1}, {problem.m()}},
                  "(per tensor or per token)");
  if (arguments.x2_offset) require_plain(*arguments.x2_offset, {ACL_FLOAT}, {{1}, {problem.n()}});
  if (arguments.bias) {
    if (scale.bits() == 64) lack("a bias with 8-bit floats and a 64-bit scale");
    problem.bias = checked_bias(*arguments.bias, kFloatTypes, "for 8-bit floats", out);
  }
  problem.x_as = ACL_BF16;
  (out.dtype == ACL_INT8 ? problem.quant_params : problem.column_scales) =
      ScaleTable::of_columns(scale, problem.n());
  problem.row_scales = ScaleTable::of_columns(arguments.x1_scale, problem.m());
}

// It is a grouped matmul's, for one expert.
PlanPointer plan_int8_by_int4(const QuantMatmulArguments& arguments) {
  const Tensor x2 = swapped_if(arguments.transpose_x2, arguments.x2);
  require(!arguments.transpose_x1, "transposeX1 is true; it must be false for INT8 times INT4");
  require_rank(x2, 2, 2);
  for (const auto* unused :
       {&arguments.y_scale, &arguments.x1_offset, &arguments.x2_offset, &arguments.bias})
    require_absent(*unused, "for INT8 times INT4");
  if (!arguments.y_offset)
    fail(ACLNN_ERR_PARAM_NULLPTR,
         "yOffset is null; INT8 times INT4 needs it, as 8 times each column's sum");
  const ExpertOperands operands{.x = arguments.x1,
                                .weight = x2,
                                .bias = arguments.y_offset,
                                .scale = arguments.x2_scale,
                                .token_scale = arguments.x1_scale};
  const int64_t n = columns_of(operands);
  require_shape(arguments.out, {{arguments.x1.size(0), n}}, "([M, N])");
  MatmulProblem problem = describe_experts(operands, arguments.out);
  const int64_t group_size = problem.group_size != 0 ? problem.group_size : problem.k();
  require(arguments.group_size == 0 || arguments.group_size == group_size,
          "groupSize is {}; it must be 0, or {} as the scale's shape says", arguments.group_size,
          group_size);
  if (arguments.out.count() == 0) return std::make_shared<NoWork>();
  return plan_matmul(std::move(problem));
}

bool has_exponents(const QuantMatmulArguments& arguments) {
  return arguments.x2_scale.bits() == 8 ||
         (arguments.x1_scale && arguments.x1_scale->dtype == ACL_FLOAT8_E8M0);
}

// What the vendor's pages give to some chip, and no kernel here computes. Null for the rest.
PlanPointer lacking_form(const QuantMatmulArguments& arguments) {
  const Tensor &x1 = arguments.x1, &x2 = arguments.x2, &scale = arguments.x2_scale;
  const OptionalTensor& x1_scale = arguments.x1_scale;
  if (has_exponents(arguments)) return nullptr;
  if (is_fp8(x1.dtype) && is_fp4(x2.dtype))
    return lacking("{} times {} with {} scales in place of MX ones", x1.dtype, x2.dtype,
                   scale.dtype);
  const bool are_paired = (x1.dtype == ACL_INT8 && x2.dtype == ACL_INT8) ||
                          (kInt4Forms.contains(x1.dtype) && kInt4Forms.contains(x2.dtype)) ||
                          (kByteFloats.contains(x1.dtype) && kByteFloats.contains(x2.dtype));
  if (are_paired && scale.rank() > 1 &&
      (arguments.group_size != 0 || (x1_scale && x1_scale->rank() > 1 && scale.size(-2) > 1)))
    return lacking("{} of shape {}, for blocks or groups,", scale.name, scale.shape);
  return nullptr;
}

void check_operand_types(const QuantMatmulArguments& arguments) {
  const Tensor &x1 = arguments.x1, &x2 = arguments.x2;
  if (kByteFloats.contains(x1.dtype) && !has_exponents(arguments))
    return require_dtype(x2, x1.dtype == ACL_HIFLOAT8 ? TypeSet(ACL_HIFLOAT8) : kFp8Types,
                         "for this x1");
  if (!arguments.allows_mx)
    require_dtype(x1, {ACL_INT8, kInt4Forms}, "here; aclnnQuantMatmulV5 takes MX types too");
  require_dtype(x1, {ACL_INT8, kInt4Forms, ACL_FLOAT4_E2M1, kFp8Types});
  if (kInt4Forms.contains(x1.dtype)) return require_dtype(x2, kInt4Forms, "when x1 holds INT4");
  if (x1.dtype == ACL_INT8 && kInt4Forms.contains(x2.dtype)) {
    require_dtype(x2, {ACL_INT8},
                  "like x1, unless aclnnQuantMatmulV5 gets a 64-bit scale and yOffset");
  }
  if (x1.dtype == ACL_INT8 || x1.dtype == ACL_FLOAT4_E2M1)
    return require_dtype(x2, {x1.dtype}, "like x1");
  require_dtype(x2, {kFp8Types, ACL_FLOAT4_E2M1}, "when x1 is FP8");
}

// The third version's page gives an NZ weight its tiles' shape as its view, which only bounds N.
void restore_view_of_tiles(QuantMatmulArguments& arguments) {
  Tensor& x2 = arguments.x2;
  if (!x2.is_nz() || x2.dtype != ACL_INT8 || x2.rank() < 4 || x2.storage != x2.shape) return;
  const int64_t k = arguments.x1.size(arguments.transpose_x1 ? -2 : -1), n = arguments.out.size(-1);
  const Shape view =
      joined(without_last(x2.shape, 4), arguments.transpose_x2 ? Shape{n, k} : Shape{k, n});
  require_shape(x2, {nz_storage(view, 32)}, "as the tiles of x1's K and out's N");
  require(x2.is_dense(), "x2 has shape {} and strides {}; its tiles must be dense", x2.shape,
          x2.strides);
  x2.shape = view;
  x2.strides = row_major_strides(view);
  require_addressable(x2);
}

}  // namespace

PlanPointer plan_quant_matmul(QuantMatmulArguments arguments) {
  const Tensor& out = arguments.out;
  require_rank(arguments.x1, 2, kHighestQuantRank);
  require_rank(out, 2, kHighestQuantRank);
  restore_view_of_tiles(arguments);
  require_rank(arguments.x2, 2, kHighestQuantRank);
  // torch_npu passes tensors of shape [0] for the ones that it lacks.
  for (OptionalTensor* tensor :
       {&arguments.y_scale, &arguments.x1_offset, &arguments.x2_offset, &arguments.y_offset}) {
    if (*tensor && (*tensor)->count() == 0) tensor->reset();
  }
  if (PlanPointer lack = lacking_form(arguments)) return lack;
  if (arguments.allows_mx && arguments.x1.dtype == ACL_INT8 &&
      kInt4Forms.contains(arguments.x2.dtype) &&
      (arguments.y_offset || arguments.x2_scale.bits() == 64))
    return plan_int8_by_int4(arguments);
  check_operand_types(arguments);
  for (const auto* unused : {&arguments.y_scale, &arguments.x1_offset, &arguments.y_offset})
    require_absent(*unused, "or empty for these types");
  if (out.dtype != ACL_INT8) require_absent(arguments.x2_offset, "unless out is INT8");
  require_nd(arguments.x1);

  const Tensor x1 = swapped_if(arguments.transpose_x1, arguments.x1),
               x2 = swapped_if(arguments.transpose_x2, arguments.x2);
  const bool x1_words = x1.dtype == ACL_INT32, x2_words = x2.dtype == ACL_INT32;
  require(!x1_words || !arguments.transpose_x1,
          "transposeX1 is true; it must be false when x1 is INT32, whose words run along K");
  const int64_t k = x1.size(-1) * (x1_words ? 8 : 1);
  require(k > 0, "x1 has shape {}; its K must be at least 1", arguments.x1.shape);
  require(x2.size(-2) == k || (x2_words && x2.size(-2) * 8 == k),
          "x2 has shape {}, so with transposeX2 {} its K is {}; it must be x1's, {}{}",
          arguments.x2.shape, arguments.transpose_x2, x2.size(-2), k,
          x2_words ? ", or an eighth of it if the words run along K" : "");
  const int64_t n = x2.size(-1) * (x2_words && x2.size(-2) == k ? 8 : 1);
  require_plain(out, {ACL_INT32, ACL_INT8, ACL_FLOAT16, ACL_BF16, ACL_FLOAT},
                {joined(broadcast_batch(x1, x2), {x1.size(-2), n})},
                "([..., M, N], from x1 and x2)");

  MatmulProblem problem;
  problem.x = matrix_of(x1, {x1_words ? ACL_INT4 : x1.dtype});
  problem.weight =
      x2_words ? weight_matrix(x2, k, n) : matrix_of(x2, {x2.dtype, is_stored_transposed(x2)});
  problem.out = matrix_of(out);
  problem.out_rows_are_disjoint = out.has_disjoint_rows();
  if (problem.x.type == ACL_INT8 || problem.x.type == ACL_INT4) {
    problem.x_as = ACL_INT8;
    describe_integers(arguments, problem);
  } else if (is_fp4(x1.dtype) || has_exponents(arguments)) {
    describe_mx(arguments, problem);
  } else {
    describe_byte_floats(arguments, problem);
  }
  if (out.count() == 0) return std::make_shared<NoWork>();
  return plan_matmul(std::move(problem));
}

}  // namespace fh
