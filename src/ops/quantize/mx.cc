#include "ops/quantize/mx.h"

#include <cfloat>

#include "ops/common/no_work.h"
#include "ops/quantize/mx_run.h"
#include "tensor/rules.h"
#include "tensor/scale_table.h"

namespace fh {
namespace {

RoundMode checked_mx_rounding(const char* text, aclDataType type) {
  using enum RoundMode;
  return is_fp4(type) ? checked_round_mode("roundMode", text, {kRint, kRound, kFloor}, type)
                      : checked_round_mode("roundMode", text, {kRint}, type);
}

MxRule checked_rule(const MxQuantArguments& arguments) {
  const aclDataType type = checked_dtype("dstType", arguments.dst_type, kMxTypes);
  const int64_t algorithm = arguments.scale_algorithm, block_size = arguments.block_size;
  const int64_t other_algorithm = type == ACL_FLOAT4_E2M1 ? 2 : is_fp4(type) ? 0 : 1;
  require(algorithm == 0 || algorithm == other_algorithm,
          "scaleAlg is {}; it must be {} for {} output", algorithm,
          other_algorithm == 0   ? "0"
          : other_algorithm == 1 ? "0 or 1"
                                 : "0 or 2",
          type);
  require_mx_block_size(block_size);
  require(block_size == kBlock || (algorithm != 2 && arguments.x.dtype != ACL_FLOAT),
          "blockSize is {}; it must be 32 when {}", block_size,
          algorithm == 2 ? "scaleAlg is 2" : "x is FLOAT");
  const double most = arguments.dst_type_max, least = arguments.max_low_bound;
  require(most == 0 || (algorithm == 2 && most >= 6 && most <= 12),
          "dstTypeMax is {}; it must be 0, or 6 to 12 when scaleAlg is 2", most);
  require(least == 0 || (algorithm == 1 && least > 0 && least <= FLT_MAX),
          "maxLowBound is {}; it must be 0, or a positive float when scaleAlg is 1", least);

  MxRule rule{type, checked_mx_rounding(arguments.round_mode, type), block_size};
  if (algorithm != 0) rule.divisor = most != 0 ? static_cast<float>(most) : largest_of(type);
  rule.least_peak = static_cast<float>(least);
  rule.raises_subnormals = algorithm == 1;
  return rule;
}

}  // namespace

PlanPointer plan_mx_quant(const MxQuantArguments& arguments) {
  const Tensor& x = arguments.x;
  require_dtype(x, {ACL_FLOAT16, ACL_BF16, ACL_FLOAT});
  require_nd(x);
  require_rank(x, 1, kMaxRank - 1);
  const int64_t axis = checked_axis("axis", arguments.axis, x);
  const MxRule rule = checked_rule(arguments);
  require(x.dtype != ACL_FLOAT || x.size(axis) >= kBlock,
          "x has shape {}; as it is FLOAT, axis {} must be at least 32 long", x.shape, axis);
  if (is_fp4(rule.type)) require_last_axis_multiple(x, 2, "since two values of y share a byte");
  require_dtype(arguments.y, {rule.type}, "to match dstType");
  require_plain(arguments.y, {rule.type}, {x.shape}, "like x");
  require_plain(arguments.scale, {ACL_FLOAT8_E8M0},
                {mx_scale_shape(x.shape, axis, rule.block_size)},
                "(x's, with the axis counting pairs of blocks, and then 2)");

  if (x.count() == 0) return std::make_shared<NoWork>();
  const MxJob job{rule, x, arguments.y, arguments.scale};
  return axis == x.rank() - 1 ? make_mx_row_plan(job) : make_mx_column_plan(job, axis);
}

PlanPointer plan_dual_level_quant(const DualLevelQuantArguments& arguments) {
  const auto& [x, smooth_scale, round_mode, level0_size, level1_size, y, level0, level1] =
      arguments;
  require(level0_size == kLevel0Size, "level0BlockSize is {}; it must be {}", level0_size,
          kLevel0Size);
  require(level1_size == kBlock, "level1BlockSize is {}; it must be {}", level1_size, kBlock);
  const MxRule rule{ACL_FLOAT4_E2M1, checked_mx_rounding(round_mode, ACL_FLOAT4_E2M1), kBlock};
  require_dtype(x, {ACL_FLOAT16, ACL_BF16});
  require_nd(x);
  require_rank(x, 1, kMaxRank - 1);
  require_not_empty(x);
  require_last_axis_multiple(x, 2, "since two values of y share a byte");
  if (smooth_scale) require_plain(*smooth_scale, {x.dtype}, {{x.size(-1)}}, "([K])");
  require_plain(y, {ACL_FLOAT4_E2M1}, {x.shape}, "like x");
  require_plain(level0, {ACL_FLOAT},
                {joined(without_last(x.shape), {ceil_div(x.size(-1), kLevel0Size)})},
                "([..., ceil(K/512)])");
  require_plain(level1, {ACL_FLOAT8_E8M0}, {mx_scale_shape(x.shape, x.rank() - 1, kBlock)},
                "([..., ceil(K/64), 2])");
  return make_mx_row_plan({rule, x, y, level1, level0, smooth_scale});
}

}  // namespace fh
