#include "ops/fused/grouped_fusions.h"

#include "ops/common/code_rows.h"
#include "ops/common/elements.h"
#include "ops/fused/activation.h"
#include "ops/matmul/driver/grouped.h"
#include "ops/matmul/grouped.h"
#include "tensor/rules.h"

namespace fh {
namespace {

class TwoStagePlan : public Plan {
 public:
  std::vector<const Matrix*> matrices() const override { return product_.weights(); }

 protected:
  TwoStagePlan(const ExpertOperands& operands, const Tensor& list, int64_t list_type,
               int64_t highest_type)
      : n_(columns_of(operands)),
        groups_(checked_group_list(list, list_type, highest_type, operands.weight.size(0),
                                   operands.x.size(0))),
        product_({{describe_experts(operands, intermediate(operands.x.size(0)))}}, tier_, host_,
                 scratch_) {
    threads_ = product_.threads();
  }

  // Returns the rows of floats.
  const float* multiply(const Addresses& memory, uint8_t* workspace,
                        std::span<const Segment> segments) const {
    uint8_t* results = ScratchLayout::common(workspace);
    product_.run(memory.with_intermediate(results), scratch_, workspace, segments);
    return reinterpret_cast<const float*>(results);
  }

  int64_t n_;
  Groups groups_;

 private:
  Tensor intermediate(int64_t rows) {
    Tensor tensor{{ACL_FLOAT, ACL_FORMAT_ND, {rows, n_}, {n_, 1}, {rows, n_}},
                  "the product",
                  kIntermediateSlot};
    require_addressable(tensor);
    scratch_.reserve_common(tensor.count() * 4);
    return tensor;
  }

  GroupedProduct product_;
};

class GroupedSwigluPlan final : public TwoStagePlan {
 public:
  GroupedSwigluPlan(const GroupedSwigluArguments& arguments, const OptionalTensor& smoothing)
      : TwoStagePlan(arguments.operands, arguments.group_list, arguments.list_type, 1),
        smoothing_(smoothing, scratch_),
        values_(scratch_.reserve(n_ * 2)),
        disjoint_(arguments.out.has_disjoint_rows() && arguments.out_scale.has_disjoint_rows()) {
    if (arguments.quant_mode == 2) {
      blocks_.emplace(MxRule{arguments.out.dtype, RoundMode::kRint, kBlock}, arguments.out,
                      arguments.out_scale, scratch_);
    } else {
      codes_ = {arguments.out, scratch_};
      scales_ = Elements(arguments.out_scale);
    }
  }

  const char* method() const override { return "grouped-swiglu"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const std::vector<Segment> segments = groups_.read(memory);
    const float* products = multiply(memory, workspace, segments);
    const int64_t width = n_ / 2;
    parallel_segments(
        disjoint_ ? threads_ : 1, segments,
        [&](int64_t group, int64_t begin, int64_t end, int thread) {
          uint8_t* share = scratch_.share(workspace, thread);
          auto* values = reinterpret_cast<float*>(share + values_);
          GluRow glu{.type = ACL_FLOAT,
                     .smoothing = smoothing_.read(kernels_, memory, group, share),
                     .next_row = n_ * 4};
          const Activation activation(kernels_, host_);
          for (int64_t row = begin; row < end; ++row) {
            glu.gate.x = reinterpret_cast<const uint8_t*>(products + row * n_);
            glu.linear.x = glu.gate.x + width * 4;
            const float peak = activation.to_floats(glu, width, values);
            if (blocks_) {
              blocks_->write(kernels_, memory, row, share, ACL_FLOAT, values);
            } else {
              scales_.set(memory, row,
                          codes_.write_for_peak(kernels_, memory, row, share, values, width, peak));
            }
          }
        });
  }

 private:
  FloatRows smoothing_;
  int64_t values_;
  bool disjoint_;
  std::optional<MxRows> blocks_;
  CodeRows codes_;
  Elements scales_;
};

class GroupedFinalizePlan final : public TwoStagePlan {
 public:
  explicit GroupedFinalizePlan(const GroupedFinalizeArguments& arguments)
      : TwoStagePlan(arguments.operands, arguments.group_list, arguments.list_type, 2),
        logits_(arguments.logit),
        tokens_(arguments.row_index),
        shared_(arguments.shared_input, scratch_),
        out_(arguments.out, scratch_),
        shared_weight_(arguments.shared_weight),
        shared_offset_(arguments.shared_offset),
        disjoint_(arguments.out.has_disjoint_rows()) {}

  const char* method() const override { return "grouped-finalize"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const std::vector<Segment> segments = groups_.read(memory);
    const int64_t tokens = out_.rows().count();
    std::vector<std::pair<int64_t, int64_t>> by_token(segments.back().end);
    for (int64_t row = 0; row < std::ssize(by_token); ++row)
      by_token[row] = {tokens_.checked_index(memory, row, 0, tokens), row};
    std::sort(by_token.begin(), by_token.end());
    if (n_ == 0) return;

    const float* products = multiply(memory, workspace, segments);
    parallel_ranges(disjoint_ ? threads_ : 1, tokens, [&](int64_t begin, int64_t end, int thread) {
      uint8_t* share = scratch_.share(workspace, thread);
      auto next =
          std::lower_bound(by_token.begin(), by_token.end(), std::pair<int64_t, int64_t>(begin, 0));
      for (int64_t token = begin; token < end; ++token) {
        out_.write(memory, token, share, [&](uint8_t* sums) {
          const auto add = [&](aclDataType type, const void* row, float weight) {
            kernels_.affine({.type = type,
                             .x = row,
                             .factor = weight,
                             .offsets = reinterpret_cast<const float*>(sums)},
                            n_, sums);
          };
          std::fill_n(sums, n_ * 4, 0);
          for (; next != by_token.end() && next->first == token; ++next)
            add(ACL_FLOAT, products + next->second * n_,
                logits_.real(kernels_, memory, next->second));
          const int64_t own = token - shared_offset_;
          if (shared_.rows() && own >= 0 && own < shared_.rows().count())
            add(shared_.rows().dtype(), shared_.read(memory, own, share), shared_weight_);
        });
      }
    });
  }

 private:
  Elements logits_, tokens_;
  DenseRows shared_, out_;
  float shared_weight_;
  int64_t shared_offset_;
  bool disjoint_;
};

// Returns N.
int64_t check_quantized_stack(ExpertOperands& operands) {
  require_dtype(operands.x, {ACL_INT8, ACL_INT4, ACL_INT32, kByteFloats, ACL_FLOAT4_E2M1});
  operands.weight = with_view_of_experts(operands);
  require_rank(operands.weight, 3, 3);
  return columns_of(operands);
}

}  // namespace

PlanPointer plan_grouped_swiglu_quant(GroupedSwigluArguments arguments) {
  ExpertOperands& operands = arguments.operands;
  const int64_t n = check_quantized_stack(operands), m = operands.x.size(0), width = n / 2;
  require(!arguments.needs_tiles || operands.weight.is_nz(),
          "{} has format {} and rank 3; here it must be FRACTAL_NZ (29), or have its tiles' shape",
          operands.weight.name, operands.weight.format);
  require(n > 0 && n % 2 == 0, "{} has an N of {}; it must be positive and even",
          operands.weight.name, n);
  const Tensor scale = operands.scale.value();
  const int64_t dequant_mode = scale.bits() == 8                        ? 2
                               : scale.rank() == 3 && scale.size(1) > 1 ? 1
                                                                        : 0;
  const int64_t stated = arguments.dequant_mode.value_or(dequant_mode);
  require(stated == dequant_mode || (stated == 1 && scale.rank() == 3),
          "dequantMode is {}; it must be {} for a {} of {} {}", stated, dequant_mode, scale.name,
          scale.dtype, scale.shape);
  require(arguments.quant_mode == 0 || arguments.quant_mode == 2,
          "quantMode is {}; it must be 0 for a scale for each token, or 2 for MX",
          arguments.quant_mode);
  if (operands.x.dtype == ACL_INT8 && operands.weight.dtype == ACL_INT8)
    require_absent(operands.bias, "for an INT8 weight");

  if (arguments.quant_mode == 2) {
    require_plain(arguments.out, kMxTypes, {{m, width}}, "([M, N/2])");
    require_plain(arguments.out_scale, {ACL_FLOAT8_E8M0}, {{m, ceil_div(width, 2 * kBlock), 2}},
                  "([M, ceil(N/128), 2])");
    if (is_fp4(arguments.out.dtype))
      require_last_axis_multiple(arguments.out, 2, "since two values share a byte");
  } else {
    require_plain(arguments.out, {ACL_INT8, kByteFloats}, {{m, width}}, "([M, N/2])");
    require_plain(arguments.out_scale, {ACL_FLOAT}, {{m}}, "([M])");
  }
  OptionalTensor smoothing = arguments.smooth_scale;
  if (smoothing) {
    const int64_t experts = operands.weight.size(0);
    require_plain(*smoothing, {ACL_FLOAT}, {{experts, width}, {experts}}, "([E, N/2] or [E])");
    smoothing = as_table_rows(*smoothing, width);
  }
  return std::make_shared<GroupedSwigluPlan>(arguments, smoothing);
}

PlanPointer plan_grouped_finalize_routing(GroupedFinalizeArguments arguments) {
  ExpertOperands& operands = arguments.operands;
  require(arguments.dtype == 0, "dtype is {}; it must be 0, for FLOAT", arguments.dtype);
  require(!arguments.transpose_x1, "transposeX1 is true; it must be false");
  require(!arguments.transpose_x2,
          "transposeX2 is true; it must be false. Strides may transpose x2");
  const int64_t n = check_quantized_stack(operands), m = operands.x.size(0);
  require_plain(arguments.logit, {ACL_FLOAT}, {{m}}, "([M])");
  require_plain(arguments.row_index, {ACL_INT64, ACL_INT32}, {{m}}, "([M])");
  require_rank(arguments.out, 2, 2);
  const int64_t tokens = arguments.out.size(0);
  require_plain(arguments.out, {ACL_FLOAT}, {{tokens, n}}, "(a row of N for each token)");
  if (const OptionalTensor& shared = arguments.shared_input) {
    require_rank(*shared, 2, 2);
    require_plain(*shared, {ACL_BF16}, {{shared->size(0), n}}, "(rows of N)");
    require(arguments.shared_offset >= 0 && arguments.shared_offset <= tokens - shared->size(0),
            "sharedInputOffset is {}; sharedInput's {} rows must lie within out's {}",
            arguments.shared_offset, shared->size(0), tokens);
  } else {
    arguments.shared_offset = 0;
  }
  return std::make_shared<GroupedFinalizePlan>(arguments);
}

}  // namespace fh
