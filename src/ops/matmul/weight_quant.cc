#include "ops/matmul/weight_quant.h"

#include "ops/matmul/driver/dense.h"
#include "tensor/rules.h"

namespace fh {
namespace {

Matrix checked_weight(const Tensor& weight, int64_t k, const Tensor& y) {
  require_dtype(weight, {ACL_INT8, ACL_INT4, ACL_INT32, ACL_FLOAT4_E2M1, ACL_FLOAT, kByteFloats});
  require_rank(weight, 2, kMaxRank);
  require_not_empty(weight);
  const int64_t rows = weight.size(-2);
  if (weight.bits() == 32) {
    require(rows == k || rows * 8 == k,
            "weight has shape {}, eight values to a {} word; with x's K of {} it must be [K, N/8], "
            "or [K/8, N] if stored transposed",
            weight.shape, weight.dtype, k);
  } else {
    require(
        rows == k,
        "weight has shape {}; it must be [K, N] with x's K of {}. For a weight stored as [N, K], "
        "give the view [K, N] with strides [1, K]",
        weight.shape, k);
  }
  return weight_matrix(weight, k, y.size(-1));
}

Shape checked_batch(const Tensor& x, const Tensor& weight) {
  const Shape x_batch = without_last(x.shape, 2), weight_batch = without_last(weight.shape, 2);
  require(x_batch.empty() || weight_batch.empty() || x_batch == weight_batch,
          "weight has batch axes {}; they must equal x's, {}, or be absent", weight_batch, x_batch);
  return x_batch.empty() ? weight_batch : x_batch;
}

void describe_scales(const WeightQuantArguments& arguments, MatmulProblem& problem) {
  Tensor scale = arguments.scale;
  const OptionalTensor& offset = arguments.offset;
  const aclDataType x_type = problem.x.type;
  const int64_t k = problem.k(), n = problem.n(), group_size = arguments.group_size;

  if (problem.weight.type == ACL_FLOAT4_E2M1) {
    require_dtype(scale, {x_type, ACL_FLOAT8_E8M0, ACL_UINT8},
                  "for this x and a FLOAT4_E2M1 weight");
  } else if (problem.weight.type == ACL_INT8 && x_type == ACL_FLOAT16) {
    require_dtype(scale, {x_type, ACL_UINT64, ACL_INT64}, "for this x and an INT8 weight");
  } else {
    require_dtype(scale, {x_type}, "like x");
  }
  require_nd(scale);
  if (scale.bits() == 8) {
    require(group_size == kBlock,
            "antiquantGroupSize is {}; it must be 32 when antiquantScale holds E8M0 exponents",
            group_size);
    require_absent(offset, "when antiquantScale holds E8M0 exponents");
    scale.dtype = ACL_FLOAT8_E8M0;
  } else if (scale.bits() == 64) {
    require(group_size == 0, "antiquantGroupSize is {}; it must be 0 when antiquantScale is {}",
            group_size, scale.dtype);
  } else {
    require(group_size == 0 || (group_size % kBlock == 0 && group_size >= kBlock && group_size < k),
            "antiquantGroupSize is {}; it must be 0, or a multiple of 32 below K, which is {}",
            group_size, k);
  }
  if (group_size == 0) {
    require_shape(scale, {{1}, {1, 1}, {n}, {1, n}}, "when antiquantGroupSize is 0");
  } else {
    require_shape(scale, {{ceil_div(k, group_size), n}}, "([ceil(K/antiquantGroupSize), N])");
  }
  if (offset) {
    require_dtype(*offset, {scale.bits() == 64 ? ACL_INT32 : x_type}, "for this antiquantScale");
    require_nd(*offset);
    require_shape(*offset,
                  {scale.shape, group_size == 0 ? Shape{scale.count()} : scale.shape,
                   group_size == 0 ? Shape{1, scale.count()} : scale.shape},
                  "like antiquantScale");
  }

  problem.group_size = group_size;
  const auto table = [&](const Tensor& tensor) {
    return group_size == 0 ? ScaleTable::of_columns(tensor, n) : ScaleTable::of_groups(tensor);
  };
  problem.scales = table(scale);
  if (offset) problem.offsets = table(*offset);
}

void describe_epilogue(const WeightQuantArguments& arguments, MatmulProblem& problem) {
  const int64_t n = problem.n();
  if (arguments.bias) {
    const bool half = problem.x.type == ACL_FLOAT16;
    require_dtype(*arguments.bias, {half ? ACL_FLOAT16 : ACL_FLOAT},
                  half ? "when x is FLOAT16" : "when x is BFLOAT16");
    require_nd(*arguments.bias);
    require_shape(*arguments.bias, {{n}, {1, n}});
  }
  if (arguments.quant_scale) {
    require_plain(*arguments.quant_scale, {ACL_UINT64, ACL_INT64}, {{1}, {1, 1}, {n}, {1, n}});
    if (arguments.quant_offset)
      require_plain(*arguments.quant_offset, {ACL_FLOAT}, {{1}, {1, 1}, {n}, {1, n}});
    require_dtype(arguments.y, {ACL_INT8}, "when quantScaleOptional is given");
  } else {
    require_absent(arguments.quant_offset, "when quantScaleOptional is null");
    require_dtype(arguments.y, {problem.x.type}, "like x, or INT8 with quantScaleOptional");
  }
  problem.bias = ScaleTable::of_columns(arguments.bias, n);
  problem.quant_params = ScaleTable::of_columns(arguments.quant_scale, n);
  problem.quant_offsets = ScaleTable::of_columns(arguments.quant_offset, n);
}

}  // namespace

PlanPointer plan_weight_quant_matmul(const WeightQuantArguments& arguments) {
  const Tensor &x = arguments.x, &y = arguments.y;
  // 1 permits a less accurate result; the accurate one is as fast here.
  require(arguments.inner_precise == 0 || arguments.inner_precise == 1,
          "innerPrecise is {}; it must be 0 or 1", arguments.inner_precise);
  require_dtype(x, {ACL_FLOAT16, ACL_BF16});
  require_nd(x);
  require_rank(x, 2, kMaxRank);
  require_not_empty(x);
  require_rank(y, 2, kMaxRank);

  MatmulProblem problem;
  problem.x = matrix_of(x);
  problem.weight = checked_weight(arguments.weight, x.size(-1), y);
  const int64_t n = problem.weight.transposed ? problem.weight.rows : problem.weight.columns;
  require_plain(y, {ACL_FLOAT16, ACL_BF16, ACL_INT8},
                {joined(checked_batch(x, arguments.weight), {x.size(-2), n})},
                "([M, N], from x and weight)");
  problem.out = matrix_of(y);
  problem.out_rows_are_disjoint = y.has_disjoint_rows();
  describe_scales(arguments, problem);
  describe_epilogue(arguments, problem);
  return plan_matmul(std::move(problem));
}

}  // namespace fh
