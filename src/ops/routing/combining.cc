#include "ops/routing/combining.h"

#include <array>
#include <utility>

#include "ops/common/elements.h"
#include "ops/common/float_rows.h"
#include "runtime/threads.h"
#include "tensor/rules.h"

namespace fh {
namespace {

// Adds rows several at a time, which reads them side by side and spares the sums a pass each.
class Sums {
 public:
  Sums(const Kernels& kernels, const Host& host, float* values, int64_t width)
      : kernels_(kernels), host_(host), values_(values), width_(width) {}

  // The row must stay where it is until flush().
  void add(aclDataType type, const WeightedRow& row) {
    type_ = type;
    waiting_[count_++] = row;
    if (count_ == waiting_.size()) flush();
  }
  void flush() {
    if (count_ == 0) return;
    kernels_.add_rows(
        {type_, {waiting_.data(), std::exchange(count_, 0)}, is_empty_, host_.prefetches_near()},
        width_, values_);
    is_empty_ = false;
  }
  const float* finish() {
    flush();
    if (is_empty_) std::fill_n(values_, width_, 0.0F);
    return values_;
  }

 private:
  const Kernels& kernels_;
  const Host& host_;
  float* values_;
  int64_t width_;
  aclDataType type_ = ACL_DT_UNDEFINED;
  std::array<WeightedRow, 8> waiting_{};
  size_t count_ = 0;
  bool is_empty_ = true;
};

class CombinePlan final : public Plan {
 public:
  CombinePlan(const CombineArguments& arguments, bool may_drop)
      : tokens_(arguments.out.size(0)),
        width_(arguments.out.size(1)),
        choices_(tokens_ == 0 ? 0 : arguments.index.count() / tokens_),
        by_slot_(arguments.mode >= 2),
        may_drop_(may_drop),
        rows_(arguments.rows, scratch_),
        residuals_{DenseRows(arguments.first_residual, scratch_),
                   DenseRows(arguments.second_residual, scratch_)},
        out_(arguments.out, scratch_),
        bias_(arguments.bias, scratch_),
        bias_rows_(arguments.bias ? arguments.bias->size(0) : 0),
        index_(arguments.index),
        weights_(arguments.weights),
        experts_(arguments.experts),
        floats_(scratch_.reserve(2 * width_ * 4)) {
    const double values =
        static_cast<double>(arguments.index.count()) * static_cast<double>(width_);
    threads_ = arguments.out.has_disjoint_rows() ? threads_for(values / 4) : 1;
  }

  const char* method() const override { return "combine"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    for (int64_t i = 0; i < index_.count(); ++i) {
      index_.checked_index(memory, i, may_drop_ ? -1 : 0, rows_.rows().count());
      if (bias_rows_ > 0) experts_.checked_index(memory, i, 0, bias_rows_);
    }
    if (width_ == 0) return;
    parallel_ranges(threads_, tokens_, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t token = begin; token < end; ++token)
        combine(memory, scratch_.share(workspace, thread), token);
    });
  }

 private:
  int64_t position_of(const Addresses& memory, int64_t slot) const {
    return index_.integer(memory, by_slot_ ? slot : slot % choices_ * tokens_ + slot / choices_);
  }

  void combine(const Addresses& memory, uint8_t* share, int64_t token) const {
    auto *values = reinterpret_cast<float*>(share + floats_), *biased = values + width_;
    const aclDataType type = out_.rows().dtype();
    Sums sums(kernels_, host_, values, width_);
    const auto add_now = [&](aclDataType from, const void* row, float weight) {
      const auto* bytes = static_cast<const uint8_t*>(row);
      sums.add(from, {bytes, weight, bytes});
      sums.flush();
    };
    for (const DenseRows& residual : residuals_) {
      if (residual.rows()) add_now(type, residual.read(memory, token, share), 1);
    }
    for (int64_t slot = token * choices_; slot < (token + 1) * choices_; ++slot) {
      const int64_t position = position_of(memory, slot);
      const float weight = weights_ ? weights_.real(kernels_, memory, slot) : 1;
      const uint8_t* row = position < 0 ? nullptr : rows_.read(memory, position, share);
      if (bias_rows_ > 0) {
        const float* bias = bias_.read(kernels_, memory, experts_.integer(memory, slot), share);
        if (row != nullptr)
          kernels_.affine({.type = type, .x = row, .offsets = bias}, width_, biased);
        add_now(ACL_FLOAT, row != nullptr ? biased : bias, weight);
      } else if (row != nullptr && rows_.rows().is_dense()) {
        const int64_t next = token + 1 < tokens_ ? position_of(memory, slot + choices_) : -1;
        sums.add(type, {row, weight, next < 0 ? row : rows_.read(memory, next, share)});
      } else if (row != nullptr) {
        add_now(type, row, weight);
      }
    }
    out_.stream(memory, token, share, [&](Target out) {
      kernels_.narrowing_affine({ACL_FLOAT, sums.finish()}, width_, type, out);
    });
  }

  int64_t tokens_, width_, choices_;
  bool by_slot_, may_drop_;
  DenseRows rows_;
  std::array<DenseRows, 2> residuals_;
  DenseRows out_;
  FloatRows bias_;
  int64_t bias_rows_;
  Elements index_, weights_, experts_;
  int64_t floats_;
};

// Without weights or experts, a token has one choice.
void check_combining(const CombineArguments& arguments, int64_t rows_rank) {
  const auto& [rows, index, first_residual, second_residual, bias, weights, experts, mode, out] =
      arguments;
  require_dtype(rows, kFloatTypes);
  require_nd(rows);
  require_rank(rows, rows_rank, rows_rank);
  require_rank(out, 2, 2);
  const OptionalTensor& per_choice = weights ? weights : experts;
  if (per_choice) require_rank(*per_choice, 2, 2);
  require_rank(index, 1, 1);
  const Shape choices = per_choice ? per_choice->shape : Shape{index.size(0), 1};
  require_plain(index, {ACL_INT32}, {{product(choices)}}, "(one for each token and choice)");
  const Shape result{choices[0], rows.size(-1)};
  require_plain(out, {rows.dtype}, {result}, "(a row for each token)");
  if (weights) require_plain(*weights, kFloatTypes, {choices});
  if (experts) require_plain(*experts, {ACL_INT32}, {choices}, "like the weights");
  if (!first_residual) require_absent(second_residual, "when the first residual is null");
  for (const OptionalTensor* residual : {&first_residual, &second_residual}) {
    if (*residual) require_plain(**residual, {rows.dtype}, {result}, "like out");
  }
  if (!bias) return;
  if (!experts)
    fail(ACLNN_ERR_PARAM_NULLPTR, "expertIdxOptional is null; it is required with a bias");
  require_rank(*bias, 2, 2);
  require(bias->size(0) > 0, "{} has shape {}; it must have a row for each expert", bias->name,
          bias->shape);
  require_plain(*bias, {rows.dtype}, {{bias->size(0), result[1]}}, "(a row for each expert)");
}

}  // namespace

PlanPointer plan_finalize_routing(const CombineArguments& arguments) {
  require(arguments.mode >= 0 && arguments.mode <= 3, "dropPadMode is {}; it must be 0 to 3",
          arguments.mode);
  const bool has_capacity = arguments.mode % 2 == 1;
  check_combining(arguments, has_capacity ? 3 : 2);
  return std::make_shared<CombinePlan>(arguments, has_capacity);
}

PlanPointer plan_token_unpermute(const UnpermuteArguments& arguments) {
  require(!arguments.padded, "paddedMode is true; it must be false");
  const CombineArguments general{.rows = arguments.rows,
                                 .index = arguments.index,
                                 .weights = arguments.weights,
                                 .mode = 2,
                                 .out = arguments.out};
  check_combining(general, 2);
  return std::make_shared<CombinePlan>(general, true);
}

}  // namespace fh
