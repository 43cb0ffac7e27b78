#include "ops/quantize/dynamic.h"

#include "ops/common/lacking.h"
#include "ops/quantize/dynamic_run.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr TypeSet kOutputTypes = {ACL_INT8, ACL_INT32, ACL_INT4, kByteFloats};

void check_smoothing(const DynamicQuantArguments& arguments) {
  const auto& [x, smooth_scales, group_index, dst_type, y, scale, offset] = arguments;
  if (!smooth_scales) return require_absent(group_index, "when smoothScalesOptional is null");
  const int64_t k = x.size(-1);
  require_dtype(*smooth_scales, {x.dtype}, "like x");
  require_nd(*smooth_scales);
  if (!group_index)
    return require_shape(*smooth_scales, {{k}, {1, k}}, "when groupIndexOptional is null");
  require_dtype(*group_index, {ACL_INT32});
  require_nd(*group_index);
  require_rank(*group_index, 1, 1);
  require_not_empty(*group_index);
  const int64_t groups = group_index->size(0);
  require_shape(*smooth_scales, {{groups, k}, groups == 1 ? Shape{k} : Shape{groups, k}},
                "(a row for each group)");
}

}  // namespace

PlanPointer plan_dynamic_quant(const DynamicQuantArguments& arguments) {
  const auto& [x, smooth_scales, group_index, dst_type, y, scale, offset] = arguments;
  require_dtype(x, {ACL_FLOAT16, ACL_BF16});
  require_nd(x);
  require_rank(x, 2, kMaxRank);
  check_smoothing(arguments);

  if (dst_type)
    require_dtype(y, {checked_dtype("dstType", *dst_type, kOutputTypes)}, "to match dstType");
  if (offset) require_dtype(y, {ACL_INT8, ACL_INT32, ACL_INT4}, "when offsetOut is given");
  const int64_t per_element = y.dtype == ACL_INT32 ? 8 : 1;
  if (y.dtype == ACL_INT32) require_last_axis_multiple(x, 8, "to fill the words of an INT32 yOut");
  if (y.dtype == ACL_INT4) require_last_axis_multiple(x, 2, "to fill the bytes of an INT4 yOut");
  const Shape rows = without_last(x.shape);
  require_plain(y, kOutputTypes, {joined(rows, {x.size(-1) / per_element})},
                per_element == 1 ? "like x" : "(eight values to a word)");
  require_plain(scale, {ACL_FLOAT}, {rows}, "(x's, without the last axis)");
  if (offset) require_plain(*offset, {ACL_FLOAT}, {rows}, "(x's, without the last axis)");

  return make_dynamic_row_plan(arguments);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is changed through the bindings.
PlanPointer plan_dynamic_quant_v3(DynamicQuantArguments arguments, bool symmetric,
                                  const char* quant_mode) {
  auto& [x, smooth_scales, group_index, dst_type, y, scale, offset] = arguments;
  const std::string_view mode = quant_mode != nullptr ? quant_mode : "pertoken";
  require(mode == "pertoken" || mode == "perchannel" || mode == "pertensor",
          R"(quantMode is "{}"; it must be "pertoken", "perchannel" or "pertensor")", mode);
  if (symmetric) require_absent(offset, "when isSymmetrical is true");
  if (!symmetric && !offset)
    fail(ACLNN_ERR_PARAM_NULLPTR, "offsetOut is null; it is required when isSymmetrical is false");
  if (mode == "pertensor") return lacking(R"(quantMode "pertensor")");
  if (mode == "pertoken") return plan_dynamic_quant(arguments);

  require_dtype(x, {ACL_FLOAT16, ACL_BF16});
  require_nd(x);
  require_rank(x, 2, kMaxRank);
  require_absent(group_index, R"(when quantMode is "perchannel")");
  require_dtype(y, {checked_dtype("dstType", dst_type.value(), kOutputTypes)}, "to match dstType");
  require_codes_of(y, x);
  if (offset) require_dtype(y, {ACL_INT8, ACL_INT32, ACL_INT4}, "when offsetOut is given");
  const Shape channels = joined(without_last(x.shape, 2), {x.size(-1)});
  require_plain(scale, {ACL_FLOAT}, {channels}, "(x's, without the last axis but one)");
  if (offset) require_plain(*offset, {ACL_FLOAT}, {channels}, "like the scale");
  if (smooth_scales) {
    require_plain(*smooth_scales, {x.dtype}, {{x.size(-2)}, {x.size(-2), 1}}, "(one for each row)");
    if (smooth_scales->rank() == 2) smooth_scales = smooth_scales->without_last_axis();
  }
  return make_dynamic_column_plan(arguments);
}

}  // namespace fh
