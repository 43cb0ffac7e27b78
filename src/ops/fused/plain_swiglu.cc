#include "ops/fused/plain_swiglu.h"

#include "ops/common/code_rows.h"
#include "ops/common/elements.h"
#include "ops/common/groups.h"
#include "ops/common/no_work.h"
#include "ops/fused/activation.h"
#include "tensor/rules.h"

namespace fh {
namespace {

struct PlainSwigluJob {
  Tensor x;
  int64_t axis;
  bool activate_left;
  Tensor y;
  aclDataType type;  // Of the results, which y's bytes may only carry.
  OptionalTensor smoothing, offsets, scale;
  Groups groups;
};

class PlainSwigluPlan final : public Plan {
 public:
  explicit PlainSwigluPlan(const PlainSwigluJob& job)
      : gate_(half_of(job, !job.activate_left), scratch_),
        linear_(half_of(job, job.activate_left), scratch_),
        smoothing_(job.smoothing, scratch_),
        offsets_(job.offsets, scratch_),
        scale_(job.scale),
        groups_(job.groups),
        next_row_(job.x.rank() > 1 ? bytes_of(job.x.dtype, job.x.stride(-2)) : 0),
        values_(scratch_.reserve(gate_.rows().length() * 4)) {
    if (kFloatTypes.contains(job.type)) {
      floats_ = {job.y, scratch_};
    } else {
      codes_ = {job.y, scratch_, job.type};
    }
    threads_ = are_disjoint(job.y, job.scale) ? threads_for(static_cast<double>(job.x.count())) : 1;
  }

  const char* method() const override { return "swiglu"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    parallel_segments(
        threads_, groups_.read(memory), [&](int64_t group, int64_t begin, int64_t end, int thread) {
          uint8_t* share = scratch_.share(workspace, thread);
          auto* values = reinterpret_cast<float*>(share + values_);
          const int64_t width = gate_.rows().length();
          auto pages = activation_.pages_of(gate_.rows(), width, memory, begin, end);
          GluRow glu{.type = gate_.rows().dtype(),
                     .smoothing = smoothing_.read(kernels_, memory, group, share),
                     .next_row = next_row_,
                     .pages = pages ? &*pages : nullptr};
          const float* offsets = offsets_.read(kernels_, memory, group, share);
          for (int64_t row = begin; row < end; ++row) {
            glu.gate.x = gate_.read(memory, row, share);
            glu.linear.x = linear_.read(memory, row, share);
            const float peak = activation_.to_floats(glu, width, values);
            if (!codes_) {
              floats_.stream(memory, row, share, [&](Target out) {
                kernels_.narrowing_affine({ACL_FLOAT, values}, width, glu.type, out);
              });
            } else if (scale_) {
              codes_.write_for_peak(kernels_, memory, row, share, values, width, peak);
              scale_.set(memory, row, largest_of(codes_.type()) / peak);
            } else {
              codes_.write(kernels_, memory, row, share, values, width,
                           {.type = codes_.type(), .offset = {-0.0F, offsets}});
            }
          }
        });
  }

 private:
  static Tensor half_of(const PlainSwigluJob& job, bool second) {
    Tensor half = job.x;
    half.shape[job.axis] /= 2;
    if (second) half.offset += half.shape[job.axis] * half.strides[job.axis];
    return half;
  }

  DenseRows gate_, linear_, floats_;
  FloatRows smoothing_, offsets_;
  CodeRows codes_;
  Elements scale_;
  Groups groups_;
  Activation activation_{kernels_, host_};
  int64_t next_row_, values_;
};

// Returns the shape of a half.
Shape check_halves(const Tensor& x, int64_t axis) {
  require_dtype(x, kFloatTypes);
  require_nd(x);
  require(x.size(axis) % 2 == 0, "x has shape {}; axis {}, which is halved, must be even", x.shape,
          axis);
  Shape half = x.shape;
  half[axis] /= 2;
  return half;
}

}  // namespace

PlanPointer plan_swiglu(const Tensor& x, int64_t dim, const Tensor& out) {
  require_rank(x, 1, kMaxRank);
  const int64_t axis = checked_axis("dim", dim, x);
  require_plain(out, {x.dtype}, {check_halves(x, axis)}, "(x's, with the axis halved)");
  if (out.count() == 0) return std::make_shared<NoWork>();
  return std::make_shared<PlainSwigluPlan>(
      PlainSwigluJob{.x = x,
                     .axis = axis,
                     .activate_left = true,
                     .y = out,
                     .type = x.dtype,
                     .groups = {{}, Groups::List::kCounts, Rows(out).count()}});
}

PlanPointer plan_swiglu_quant(const SwigluQuantArguments& arguments) {
  const Tensor &x = arguments.x, &y = arguments.y;
  require_rank(x, 2, kMaxRank);
  const Shape half = check_halves(x, x.rank() - 1), rows = without_last(half);
  const int64_t width = half.back();
  require(width > 0, "x has shape {}; its last axis must be at least 2", x.shape);
  const std::string_view mode = arguments.quant_mode != nullptr ? arguments.quant_mode : "static";
  require(mode == "static" || mode == "dynamic",
          R"(quantModeOptional is "{}"; it must be "static", "dynamic" or null)", mode);
  require(arguments.list_type == 0 || arguments.list_type == 1,
          "groupListType is {}; it must be 0 for running totals or 1 for counts",
          arguments.list_type);
  const aclDataType type = checked_dtype("dstType", arguments.dst_type, {ACL_INT8, ACL_INT4});
  if (type == ACL_INT4) require_last_axis_multiple(x, 4, "since two values of yOut share a byte");
  // Frameworks hand over INT4 as bytes.
  require_plain(y, {type, ACL_INT8}, {joined(rows, {y.dtype == type ? width : width / 2})},
                "(half of x's values)");

  int64_t groups = 1;
  if (const OptionalTensor& index = arguments.group_index) {
    require_rank(*index, 1, 1);
    require_not_empty(*index);
    require_plain(*index, {ACL_INT32}, {index->shape});
    groups = index->size(0);
  }
  const auto table = [&](const OptionalTensor& given) -> OptionalTensor {
    if (!given) return {};
    require_plain(*given, {ACL_FLOAT}, {{groups, width}, {groups}},
                  "(a row or a value for each group)");
    return as_table_rows(*given, width);
  };
  const Groups::List kind =
      arguments.list_type == 0 ? Groups::List::kPartialTotals : Groups::List::kCounts;
  PlainSwigluJob job{x,
                     x.rank() - 1,
                     arguments.activate_left,
                     y,
                     type,
                     table(arguments.smoothing),
                     table(arguments.offsets),
                     {},
                     {arguments.group_index, kind, product(rows)}};
  if (mode == "dynamic") {
    if (!arguments.scale)
      fail(ACLNN_ERR_PARAM_NULLPTR, "scaleOut is null; it is required in dynamic mode");
    require_plain(*arguments.scale, {ACL_FLOAT}, {rows}, "(x's, without the last axis)");
    job.scale = arguments.scale;
  }
  return std::make_shared<PlainSwigluPlan>(job);
}

}  // namespace fh
