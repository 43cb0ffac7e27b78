#include "ops/fused/swiglu_run.h"

#include <algorithm>

#include "ops/common/code_rows.h"
#include "ops/common/groups.h"
#include "ops/fused/activation.h"
#include "runtime/checks.h"

namespace fh {
namespace {

class SwigluPlan final : public Plan {
 public:
  explicit SwigluPlan(const SwigluJob& job)
      : formula_(job.formula), dynamic_(job.dynamic), round_mode_(job.round_mode) {
    const SwigluTensors& tensors = job.tensors;
    const bool integer_bias = tensors.bias && tensors.bias->dtype == ACL_INT32;
    gate_ = operand(job.gate);
    if (!formula_.interleaved) linear_ = operand(job.linear);
    weight_scale_ = {tensors.weight_scale, scratch_};
    if (integer_bias) integer_bias_ = {tensors.bias, scratch_};
    if (!integer_bias) bias_ = {tensors.bias, scratch_};
    quant_scale_ = {tensors.quant_scale, scratch_};
    if (!dynamic_) quant_offset_ = {tensors.quant_offset, scratch_};
    y_ = {tensors.y, scratch_};
    scale_ = Rows::of_elements(tensors.scale);
    groups_ = {tensors.group_index, Groups::List::kCounts, y_.rows().count()};
    activations_ = scratch_.reserve(tensors.y.size(-1) * 4);
    formula_.next_row = bytes_of(tensors.x.dtype, job.gate.x.stride(-2));
    const bool disjoint = tensors.y.has_disjoint_rows() && tensors.scale.has_disjoint_rows();
    threads_ = disjoint ? threads_for(static_cast<double>(tensors.y.count()) * 2) : 1;
  }

  const char* method() const override { return "swiglu"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const auto segments = groups_.read(memory);
    if (poisons_) poison_rows(memory, scratch_.share(workspace, 0), segments.back().end);
    parallel_segments(threads_, segments,
                      [&](int64_t group, int64_t begin, int64_t end, int thread) {
                        run_rows(memory, scratch_.share(workspace, thread), group, begin, end);
                      });
  }

 private:
  struct Operand {
    DenseRows x;
    Rows row_scales;
    int64_t first_column = 0;
  };

  Operand operand(const SwigluOperand& view) {
    return {{view.x, scratch_}, Rows::of_elements(view.row_scales), view.first_column};
  }

  // A chip leaves garbage in the rows that no group covers.
  void poison_rows(const Addresses& memory, uint8_t* share, int64_t first) const {
    const Rows& y = y_.rows();
    for (int64_t row = first; row < y.count(); ++row) {
      y_.write(memory, row, share, [&](uint8_t* codes) {
        std::fill_n(codes, bytes_of(y.dtype(), y.length()), kPoison);
      });
      if (dynamic_) std::fill_n(scale_.row(memory, row).address(), sizeof(float), kPoison);
    }
  }

  void run_rows(const Addresses& memory, uint8_t* share, int64_t group, int64_t begin,
                int64_t end) const {
    const aclDataType type = y_.rows().dtype();
    const int64_t width = y_.rows().length();
    const GluInput tables{nullptr, integer_bias_.read(memory, group, share),
                          weight_scale_.read(kernels_, memory, group, share),
                          bias_.read(kernels_, memory, group, share)};
    const float* quant_scale = quant_scale_.read(kernels_, memory, group, share);
    Quantization how{type,
                     round_mode_,
                     {1, quant_scale},
                     1,
                     {0, quant_offset_.read(kernels_, memory, group, share)}};
    GluRow formula = formula_;
    formula.smoothing = dynamic_ ? quant_scale : nullptr;
    auto pages = activation_.pages_of(gate_.x.rows(), width, memory, begin, end);
    formula.pages = pages ? &*pages : nullptr;
    auto* activations = reinterpret_cast<float*>(share + activations_);

    for (int64_t row = begin; row < end; ++row) {
      formula.gate = input_of(gate_, tables, memory, row, share);
      formula.linear = input_of(linear_, tables, memory, row, share);
      const float peak = activation_.to_floats(formula, width, activations);
      if (dynamic_) {
        how = quantization_for_peak(type, round_mode_, peak);
        store_unaligned(scale_.row(memory, row).address(), peak / largest_of(type));
      }
      y_.write(memory, row, share,
               [&](uint8_t* codes) { quantize_row(kernels_, how, activations, width, codes); });
    }
  }

  static GluInput input_of(const Operand& operand, GluInput input, const Addresses& memory,
                           int64_t row, uint8_t* share) {
    input.x = operand.x.read(memory, row, share);
    if (input.integer_bias != nullptr) input.integer_bias += operand.first_column * 4;
    if (input.column_scales != nullptr) input.column_scales += operand.first_column;
    if (input.bias != nullptr) input.bias += operand.first_column;
    if (operand.row_scales)
      input.row_scale = load_unaligned<float>(operand.row_scales.row(memory, row).address());
    return input;
  }

  GluRow formula_;
  Activation activation_{kernels_, host_};
  bool dynamic_, poisons_ = is_checking();
  RoundMode round_mode_;
  Operand gate_, linear_;
  DenseRows integer_bias_, y_;
  FloatRows weight_scale_, bias_, quant_scale_, quant_offset_;
  Rows scale_;
  Groups groups_;
  int64_t activations_ = 0;
};

}  // namespace

PlanPointer make_swiglu_plan(const SwigluJob& job) { return std::make_shared<SwigluPlan>(job); }

}  // namespace fh
