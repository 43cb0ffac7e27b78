#include "ops/fused/swiglu.h"

#include <cmath>
#include <string_view>

#include "ops/fused/swiglu_run.h"
#include "tensor/rules.h"

namespace fh {
namespace {

bool checked_dynamic(const char* quant_mode) {
  const std::string_view mode = quant_mode != nullptr ? quant_mode : "static";
  require(mode == "static" || mode == "dynamic",
          R"(quantModeOptional is "{}"; it must be "static", "dynamic" or null)", mode);
  return mode == "dynamic";
}

RoundMode checked_rounding(const char* text, aclDataType type) {
  using enum RoundMode;
  if (is_fp4(type))
    return checked_round_mode("roundModeOptional", text, {kRint, kRound, kFloor, kCeil, kTrunc},
                              type);
  return checked_round_mode("roundModeOptional", text, {type == ACL_HIFLOAT8 ? kRound : kRint},
                            type);
}

GluRow checked_formula(const SwigluOptions& options, aclDataType x_type) {
  const int64_t mode = options.swiglu_mode;
  require(mode == 0 || mode == 1 || (mode == 2 && options.allows_mode_2),
          "swigluMode is {}; it must be {}", mode,
          options.allows_mode_2 ? "0, 1 or 2"
          : mode == 2           ? "0 or 1. foothillDequantSwigluQuant has mode 2"
                                : "0 or 1");
  require(mode != 1 || options.activate_left,
          "activateLeft is false; it must be true when swigluMode is 1");
  require(mode == 0 || (options.clamp_limit > 0 && std::isfinite(options.clamp_limit)),
          "clampLimit is {}; it must be above 0 and finite when swigluMode is {}",
          options.clamp_limit, mode);
  GluRow formula{};
  formula.type = x_type;
  formula.clamped = mode != 0;
  formula.limit = static_cast<float>(options.clamp_limit);
  formula.alpha = static_cast<float>(options.glu_alpha);
  formula.linear_bias = static_cast<float>(options.glu_bias);
  return formula;
}

int64_t checked_groups(const OptionalTensor& index) {
  if (!index) return 1;
  require_rank(*index, 1, 2);
  require_not_empty(*index);
  require_plain(*index, {ACL_INT64}, {{index->size(0)}, {index->size(0), 2}},
                "(row counts, or pairs of a group and a count)");
  return index->size(0);
}

void check_dequantization(const SwigluTensors& tensors, int64_t groups) {
  const Tensor& x = tensors.x;
  if (x.dtype != ACL_INT32) {
    for (const auto* unwanted : {&tensors.weight_scale, &tensors.activation_scale, &tensors.bias})
      require_absent(*unwanted, "unless x is INT32");
    return;
  }
  const Shape per_group{groups, x.size(-1)}, single = groups == 1 ? Shape{x.size(-1)} : per_group;
  constexpr std::string_view kWhy = "(a row for each group, as long as x's)";
  require_plain(*tensors.weight_scale, {ACL_FLOAT}, {single, per_group}, kWhy);
  if (tensors.bias)
    require_plain(*tensors.bias, {ACL_FLOAT, ACL_FLOAT16, ACL_BF16, ACL_INT32}, {single, per_group},
                  kWhy);
  if (tensors.activation_scale) {
    const Shape rows = without_last(x.shape);
    require_plain(*tensors.activation_scale, {ACL_FLOAT}, {rows, joined(rows, {1})},
                  "(one value for each row of x)");
  }
}

// Any accepted shape of quantScale or quantOffset, broadcast to [groups, width].
OptionalTensor checked_quant_table(OptionalTensor table, int64_t groups, int64_t width) {
  if (!table) return table;
  require_plain(*table, {ACL_FLOAT, ACL_FLOAT16, ACL_BF16},
                {{1}, {groups}, {groups == 1 ? width : 1}, {groups, width}},
                "(one value, one for each group, or one for each group and column of yOut)");
  if (table->rank() == 1) {
    const int64_t stride = table->size(0) == 1 ? 0 : table->stride(0);
    table->strides = table->size(0) == groups ? Shape{stride, 0} : Shape{0, stride};
    table->shape = {groups, width};
  }
  return table;
}

// The first or the second of the two parts of an axis: halves, or even and odd positions.
Tensor part_of(Tensor tensor, int64_t axis, bool alternating, bool second) {
  tensor.shape[axis] /= 2;
  if (second) tensor.offset += tensor.strides[axis] * (alternating ? 1 : tensor.shape[axis]);
  if (alternating) tensor.strides[axis] *= 2;
  return tensor;
}

SwigluOperand operand_of(const SwigluTensors& tensors, int64_t axis, bool alternating,
                         bool second) {
  const bool last = axis == tensors.x.rank() - 1;
  SwigluOperand operand{tensors.x, tensors.activation_scale, 0};
  if (last && alternating) return operand;  // The kernel separates the two.
  operand.x = part_of(tensors.x, axis, alternating, second);
  if (last && second) operand.first_column = operand.x.size(-1);
  if (!last && operand.row_scales)
    operand.row_scales = part_of(*operand.row_scales, axis, alternating, second);
  return operand;
}

}  // namespace

PlanPointer plan_dequant_swiglu_quant(const SwigluTensors& tensors, const SwigluOptions& options) {
  const Tensor &x = tensors.x, &y = tensors.y;
  if (x.dtype == ACL_INT32 && !tensors.weight_scale)
    fail(ACLNN_ERR_PARAM_NULLPTR, "weightScaleOptional is null; it is required when x is INT32");
  const bool dynamic = checked_dynamic(options.quant_mode);
  if (!dynamic && !tensors.quant_scale) {
    fail(ACLNN_ERR_PARAM_NULLPTR,
         R"(quantScaleOptional is null; it is required unless quantModeOptional is "dynamic")");
  }

  require_dtype(x, {ACL_INT32, ACL_FLOAT16, ACL_BF16});
  require_nd(x);
  require_rank(x, 2, kMaxRank);
  require(x.size(-1) > 0, "x has shape {}; its last axis must be at least 1", x.shape);
  const int64_t axis = checked_axis("activateDim", options.activate_dim, x);
  require(x.size(axis) % 2 == 0, "x has shape {}; axis {}, which activateDim splits, must be even",
          x.shape, axis);
  const bool last = axis == x.rank() - 1;
  if (!last) {
    require(
        !dynamic,
        R"(quantModeOptional is "dynamic"; it must be "static" when activateDim, {}, is not the last axis)",
        options.activate_dim);
    require_absent(tensors.group_index, "when activateDim is not the last axis");
  }
  const aclDataType type =
      checked_dtype("dstType", options.dst_type, {ACL_INT8, kByteFloats, kFp4Types});
  const RoundMode round_mode = checked_rounding(options.round_mode, type);
  GluRow formula = checked_formula(options, x.dtype);
  const int64_t groups = checked_groups(tensors.group_index);
  check_dequantization(tensors, groups);

  Shape y_shape = x.shape;
  y_shape[axis] /= 2;
  require_dtype(y, {type}, "to match dstType");
  require_nd(y);
  require_shape(y, {y_shape}, "(x's, with the split axis halved)");
  if (is_fp4(type)) require_last_axis_multiple(y, 2, "since two values share a byte");
  require_plain(tensors.scale, {ACL_FLOAT}, {without_last(y_shape)},
                "(yOut's, without the last axis)");

  const bool alternating = options.swiglu_mode == 1;
  formula.interleaved = alternating && last;
  SwigluJob job{tensors,
                operand_of(tensors, axis, alternating, !options.activate_left),
                operand_of(tensors, axis, alternating, options.activate_left),
                formula,
                dynamic,
                round_mode};
  job.tensors.quant_scale = checked_quant_table(tensors.quant_scale, groups, y.size(-1));
  job.tensors.quant_offset = checked_quant_table(tensors.quant_offset, groups, y.size(-1));
  return make_swiglu_plan(job);
}

}  // namespace fh
