#include "ops/matmul/experts.h"

#include <utility>

#include "ops/common/lacking.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr TypeSet kWordScales{ACL_UINT64, ACL_INT64};

int64_t depth_of(const Tensor& x) { return x.size(-1) * (x.dtype == ACL_INT32 ? 8 : 1); }

bool is_carrier(const ExpertOperands& operands) {
  return operands.weight.dtype == ACL_INT32 ||
         (operands.weight.dtype == ACL_FLOAT && operands.x.dtype != ACL_FLOAT);
}

class ExpertDescriber {
 public:
  ExpertDescriber(const ExpertOperands& operands, const Tensor& out)
      : given_(operands),
        out_(out),
        lead_(without_last(operands.weight.shape, 2)),
        n_(columns_of(operands)),
        k_(depth_of(operands.x)) {}

  MatmulProblem describe() {
    const Tensor &x = given_.x, &weight = given_.weight;
    require_nd(x);
    require_nd(out_);
    problem_.x = matrix_of(x, {x.dtype == ACL_INT32 ? ACL_INT4 : x.dtype});
    problem_.weight = is_carrier(given_)
                          ? weight_matrix(weight, k_, n_)
                          : matrix_of(weight, {weight.dtype, is_stored_transposed(weight)});
    problem_.out = matrix_of(out_);
    problem_.out_rows_are_disjoint = out_.has_disjoint_rows();

    const aclDataType left = problem_.x.type, right = problem_.weight.type;
    if (kFloatTypes.contains(left)) {
      left == right ? describe_floats() : describe_weight_only();
    } else if (left == ACL_INT8 && right == ACL_INT4) {
      describe_split_bytes();
    } else if (left == ACL_INT8 || left == ACL_INT4) {
      describe_integers();
    } else {
      const OptionalTensor& scale = given_.scale ? given_.scale : given_.antiquant_scale;
      is_fp4(right) || (scale && scale->bits() == 8) ? describe_mx() : describe_byte_floats();
    }
    // Whatever a form uses, it has taken.
    for (const OptionalTensor* unused :
         {&given_.bias, &given_.scale, &given_.offset, &given_.antiquant_scale,
          &given_.antiquant_offset, &given_.token_scale}) {
      if (*unused)
        require_absent(*unused, fmt::format("for {} times {} into {}", left, right, out_.dtype));
    }
    return std::move(problem_);
  }

 private:
  static OptionalTensor take(OptionalTensor& tensor) { return std::exchange(tensor, {}); }

  Tensor take_required(OptionalTensor& tensor, const char* role) const {
    if (!tensor) {
      fail(ACLNN_ERR_PARAM_NULLPTR, "{} is null; it is required for {} times {}", role,
           problem_.x.type, problem_.weight.type);
    }
    return *take(tensor);
  }

  void require_out(const TypeSet& types) const {
    if (out_.slot == kIntermediateSlot) return;
    require_dtype(out_, types,
                  fmt::format("for {} times {}", problem_.x.type, problem_.weight.type));
  }

  // [E, N] or [E, 1, N].
  ScaleTable channels(const OptionalTensor& given, const TypeSet& types) const {
    if (!given) return {};
    require_plain(*given, types, {joined(lead_, {n_}), joined(lead_, {1, n_})},
                  "(one for each expert and column)");
    return ScaleTable::of_groups(with_group_axis(*given));
  }

  Tensor with_group_axis(Tensor table) const {
    if (table.rank() == std::ssize(lead_) + 1) {
      table.shape.insert(table.shape.end() - 1, 1);
      table.strides.insert(table.strides.end() - 1, 0);
    }
    return table;
  }

  // Also [E, G, N], which sets the group size.
  ScaleTable groups(const Tensor& given, const TypeSet& types) {
    if (given.rank() != std::ssize(lead_) + 2 || given.size(-2) <= 1) return channels(given, types);
    const int64_t count = given.size(-2);
    require_plain(given, types, {joined(lead_, {count, n_})},
                  "(one for each expert, group and column)");
    require(k_ % count == 0, "{} has shape {}; its {} groups must divide K, which is {}",
            given.name, given.shape, count, k_);
    if (k_ / count % kBlock != 0)
      lack("{} in groups of {}, which is no multiple of 32,", given.name, k_ / count);
    problem_.group_size = k_ / count;
    return ScaleTable::of_groups(given);
  }

  void take_token_scales() {
    const int64_t m = given_.x.size(0);
    if (OptionalTensor scale = take(given_.token_scale)) {
      require_plain(*scale, {ACL_FLOAT}, {{m}, {m, 1}}, "(per token)");
      problem_.row_scales =
          ScaleTable::of_columns(scale->rank() == 2 ? scale->without_last_axis() : *scale, m);
    }
  }

  void take_float_bias() {
    problem_.bias =
        channels(take(given_.bias), {problem_.x.type == ACL_FLOAT16 ? ACL_FLOAT16 : ACL_FLOAT});
  }

  void describe_floats() {
    require_out({problem_.x.type});
    problem_.x_as = ACL_FLOAT;
    take_float_bias();
  }

  void describe_weight_only() {
    require_dtype(given_.x, kHalfTypes, "for a quantized weight");
    require_dtype(given_.weight, {given_.x.dtype, ACL_INT8, ACL_INT4, ACL_INT32, ACL_FLOAT4_E2M1,
                                  ACL_FLOAT, kByteFloats});
    require_out({problem_.x.type});
    take_float_bias();
    const Tensor scale = take_required(given_.antiquant_scale, "antiquantScaleOptional");
    if (is_fp4(problem_.weight.type)) {
      require_plain(scale, {ACL_FLOAT8_E8M0}, {joined(lead_, {ceil_div(k_, kBlock), n_})},
                    "([E, ceil(K/32), N])");
      problem_.scales = ScaleTable::of_groups(scale);
      problem_.group_size = kBlock;
      return;
    }
    problem_.scales = groups(scale, {problem_.x.type});
    if (const OptionalTensor offset = take(given_.antiquant_offset)) {
      require_plain(*offset, {scale.dtype}, {scale.shape}, "like its scale");
      problem_.offsets = ScaleTable::of_groups(with_group_axis(*offset));
    }
  }

  void describe_integers() {
    require_dtype(given_.weight,
                  problem_.x.type == ACL_INT8 ? TypeSet(ACL_INT8, ACL_INT4, ACL_INT32)
                                              : TypeSet(ACL_INT4, ACL_INT32),
                  "for this x");
    require_out({ACL_INT32, ACL_INT8, kHalfTypes});
    problem_.x_as = ACL_INT8;
    const bool is_raw = out_.dtype == ACL_INT32, requantizes = out_.dtype == ACL_INT8;
    problem_.bias =
        channels(take(given_.bias),
                 is_raw || requantizes ? TypeSet(ACL_INT32) : TypeSet(ACL_INT32, kFloatTypes));
    if (is_raw) return;
    const Tensor scale = take_required(given_.scale, "the weight's scale");
    if (scale.rank() == std::ssize(lead_) + 2 && scale.size(-2) > 1)
      lack("{} of shape {}, for groups of integers,", scale.name, scale.shape);
    if (requantizes) {
      problem_.quant_params = channels(scale, kWordScales);
      return;
    }
    problem_.column_scales = channels(scale, {kFloatTypes, kWordScales});
    take_token_scales();
  }

  void describe_split_bytes() {
    require_out(kHalfTypes);
    problem_.scales = groups(take_required(given_.scale, "the weight's scale"), kWordScales);
    problem_.inner_bias = channels(
        take_required(given_.bias, "the bias that holds 8 times each column's sum"), {ACL_FLOAT});
    problem_.zero_points = channels(take(given_.offset), {ACL_FLOAT});
    take_token_scales();
  }

  void describe_byte_floats() {
    require_dtype(given_.x, kByteFloats, "for a weight of 8-bit floats");
    require_dtype(given_.weight, given_.x.dtype == ACL_HIFLOAT8 ? TypeSet(ACL_HIFLOAT8) : kFp8Types,
                  "for this x");
    require_out(kFloatTypes);
    problem_.x_as = ACL_BF16;
    problem_.column_scales = channels(take_required(given_.scale, "the weight's scale"),
                                      {ACL_FLOAT, ACL_BF16, kWordScales});
    problem_.bias = channels(take(given_.bias), kFloatTypes);
    take_token_scales();
  }

  void describe_mx() {
    const Tensor& x = given_.x;
    require_dtype(x, {ACL_FLOAT4_E2M1, kFp8Types}, "for MX scales");
    require_dtype(given_.weight,
                  is_fp4(x.dtype) ? TypeSet(ACL_FLOAT4_E2M1, ACL_FLOAT)
                                  : TypeSet(kFp8Types, ACL_FLOAT4_E2M1, ACL_FLOAT),
                  "for this x");
    require_out(kFloatTypes);
    const Tensor scale =
        take_required(given_.scale ? given_.scale : given_.antiquant_scale, "the weight's scale");
    const Tensor x_scale = take_required(given_.token_scale, "the tokens' scale");
    const int64_t pairs = ceil_div(k_, 2 * kBlock);
    require_plain(scale, {ACL_FLOAT8_E8M0}, {joined(lead_, {pairs, n_, 2})},
                  "([E, ceil(K/64), N, 2])");
    require_plain(x_scale, {ACL_FLOAT8_E8M0}, {{x.size(0), pairs, 2}}, "([M, ceil(K/64), 2])");
    problem_.group_size = kBlock;
    problem_.scales = ScaleTable::of_pairs(scale, false);
    problem_.x_exponents = ScaleTable::of_pairs(x_scale, true);
    problem_.bias = channels(take(given_.bias), kFloatTypes);
  }

  ExpertOperands given_;
  const Tensor& out_;
  Shape lead_;
  int64_t n_, k_;
  MatmulProblem problem_;
};

}  // namespace

Tensor with_view_of_experts(const ExpertOperands& operands) {
  Tensor weight = operands.weight;
  const OptionalTensor& table = operands.scale ? operands.scale : operands.antiquant_scale;
  if (weight.rank() != 5) return weight;
  require_rank(operands.x, 2, 2);
  require(weight.is_dense() && weight.size(-1) > 0,
          "{} has shape {} and strides {}; its tiles must be dense and not empty", weight.name,
          weight.shape, weight.strides);
  const int64_t per_element = is_carrier(operands) ? 8 : 1;
  const int64_t n = !table || table->rank() < 2 ? weight.size(1) * weight.size(-1) * per_element
                                                : table->size(table->rank() == 4 ? -2 : -1);
  const Shape view{weight.size(0), depth_of(operands.x), n / per_element};
  require_shape(weight, {nz_storage(view, weight.size(-1))},
                "as the tiles of x's K and the scale's N");
  weight.format = ACL_FORMAT_FRACTAL_NZ;
  weight.storage = std::exchange(weight.shape, view);
  weight.strides = row_major_strides(view);
  return weight;
}

int64_t columns_of(const ExpertOperands& operands) {
  const Tensor &x = operands.x, &weight = operands.weight;
  require_dtype(x, {kFloatTypes, ACL_INT8, ACL_INT4, ACL_INT32, kByteFloats, ACL_FLOAT4_E2M1});
  require_dtype(weight, {kFloatTypes, ACL_INT8, ACL_INT4, ACL_INT32, kByteFloats, ACL_FLOAT4_E2M1});
  require_rank(x, 2, 2);
  require_rank(weight, 2, 3);
  const int64_t k = depth_of(x);
  const bool words = is_carrier(operands);
  require(k > 0, "{} has shape {}; its K must be at least 1", x.name, x.shape);
  require(weight.size(-2) == k || (words && weight.size(-2) * 8 == k),
          "{} has shape {}; with x's K of {} it must be {}", weight.name, weight.shape, k,
          words ? "[E, K, N/8], or [E, K/8, N] if stored transposed" : "[E, K, N]");
  return weight.size(-1) * (words && weight.size(-2) == k ? 8 : 1);
}

MatmulProblem describe_experts(const ExpertOperands& operands, const Tensor& out) {
  return ExpertDescriber(operands, out).describe();
}

}  // namespace fh
