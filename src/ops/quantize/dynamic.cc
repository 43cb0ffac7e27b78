#include "ops/quantize/dynamic.h"

#include "ops/common/dynamic_quantization.h"
#include "ops/common/float_rows.h"
#include "ops/common/groups.h"
#include "ops/common/lacking.h"
#include "ops/common/no_work.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr TypeSet kOutputTypes = {ACL_INT8, ACL_INT32, ACL_INT4, kByteFloats};

class DynamicQuantPlan final : public Plan {
 public:
  explicit DynamicQuantPlan(const DynamicQuantArguments& arguments)
      : type_(arguments.y.dtype == ACL_INT32 ? ACL_INT4 : arguments.y.dtype),
        x_(arguments.x, scratch_),
        y_(arguments.y, scratch_),
        smoothing_(arguments.smooth_scales, scratch_),
        scale_(Rows::of_elements(arguments.scale)),
        offset_(Rows::of_elements(arguments.offset)),
        groups_(arguments.group_index, Groups::List::kTotals, x_.rows().count()),
        next_row_(bytes_of(arguments.x.dtype, arguments.x.stride(-2))),
        values_(scratch_.reserve(arguments.x.size(-1) * 4)) {
    const bool disjoint = arguments.y.has_disjoint_rows() && arguments.scale.has_disjoint_rows() &&
                          (!arguments.offset || arguments.offset->has_disjoint_rows());
    threads_ = disjoint ? threads_for(static_cast<double>(arguments.x.count()) / 2) : 1;
  }

  const char* method() const override { return offset_ ? "asymmetric" : "symmetric"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const auto segments = groups_.read(memory);
    parallel_segments(
        threads_, segments, [&](int64_t group, int64_t begin, int64_t end, int thread) {
          uint8_t* share = scratch_.share(workspace, thread);
          auto* values = reinterpret_cast<float*>(share + values_);
          const int64_t length = x_.rows().length();
          RowLoad load{x_.rows().dtype(), nullptr, smoothing_.read(kernels_, memory, group, share),
                       static_cast<bool>(offset_), next_row_};
          for (int64_t row = begin; row < end; ++row) {
            load.x = x_.read(memory, row, share);
            const Quantization how =
                write_scales(kernels_.load_row(load, length, values), memory, row);
            y_.write(memory, row, share,
                     [&](uint8_t* codes) { quantize_row(kernels_, how, values, length, codes); });
          }
        });
  }

 private:
  Quantization write_scales(const RowExtent& extent, const Addresses& memory, int64_t row) const {
    const float largest = largest_of(type_);
    const float scale =
        offset_ ? (extent.highest - extent.lowest) / (2 * largest + 1) : extent.peak / largest;
    store_unaligned(scale_.row(memory, row).address(), scale);
    if (!offset_) return quantization_for_peak(type_, RoundMode::kRint, extent.peak);
    const float offset = largest - extent.highest / scale;
    store_unaligned(offset_.row(memory, row).address(), offset);
    // A larger offset could lose enough in its sum to leave the range.
    if (std::isnormal(1 / scale) && std::abs(offset) < 0x1p16F)
      return {.type = type_, .multiplier = 1 / scale, .offset = {offset}, .in_range = true};
    return {.type = type_, .divisor = {scale < kInfinity ? scale : kNan}, .offset = {offset}};
  }

  aclDataType type_;
  DenseRows x_, y_;
  FloatRows smoothing_;
  Rows scale_, offset_;
  Groups groups_;
  int64_t next_row_, values_;
};

// Rows without a value have no peak, as rows of zeros have none.
class EmptyRowsPlan final : public Plan {
 public:
  explicit EmptyRowsPlan(const DynamicQuantArguments& arguments)
      : scale_(Rows::of_elements(arguments.scale)), offset_(Rows::of_elements(arguments.offset)) {}

  const char* method() const override { return "empty rows"; }

  void run(const Addresses& memory, uint8_t* /*workspace*/) const override {
    for (int64_t row = 0; row < scale_.count(); ++row) {
      store_unaligned(scale_.row(memory, row).address(), 0.0F);
      if (offset_) store_unaligned(offset_.row(memory, row).address(), 0.0F);
    }
  }

 private:
  Rows scale_, offset_;
};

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

  if (scale.count() == 0) return std::make_shared<NoWork>();
  if (x.count() == 0) return std::make_shared<EmptyRowsPlan>(arguments);
  return std::make_shared<DynamicQuantPlan>(arguments);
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

  // A channel is a row of the transposes.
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
  if (scale.count() == 0) return std::make_shared<NoWork>();
  if (x.count() == 0) return std::make_shared<EmptyRowsPlan>(arguments);
  if (y.dtype == ACL_INT32) {
    if (y.size(-1) > 1 && y.stride(-1) != 1)
      return lacking("an INT32 yOut with strides {}, per channel,", y.strides);
    for (int64_t& stride : y.strides) stride *= 8;
    y.dtype = ACL_INT4, y.shape = x.shape, y.strides.back() = 1, y.offset *= 8;
  }
  for (Tensor* each : {&x, &y}) *each = each->with_axes_swapped(x.rank() - 2, x.rank() - 1);
  return std::make_shared<DynamicQuantPlan>(arguments);
}

}  // namespace fh
