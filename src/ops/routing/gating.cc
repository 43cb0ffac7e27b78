#include "ops/routing/gating.h"

#include <cmath>
#include <cstring>

#include "ops/common/elements.h"
#include "ops/common/float_rows.h"
#include "runtime/threads.h"
#include "tensor/rules.h"

namespace fh {
namespace {

// Larger for a larger score, for NaN above all, and then for a lower index.
uint64_t rank_key(float score, int64_t index) {
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  const uint32_t order = std::isnan(score) ? UINT32_MAX : bits >> 31 != 0 ? ~bits : bits | 1U << 31;
  return uint64_t{order} << 32 | ~static_cast<uint32_t>(index);
}

int64_t index_in(uint64_t key) { return ~static_cast<uint32_t>(key); }

void put_best_first(uint64_t* keys, int64_t best, int64_t count) {
  std::partial_sort(keys, keys + best, keys + count, std::greater());
}

class GatingPlan final : public Plan {
 public:
  GatingPlan(const GatingArguments& arguments, const OptionalTensor& finished,
             const OptionalTensor& rows)
      : options_(arguments),
        count_(arguments.x.size(-1)),
        x_(arguments.x, scratch_),
        y_(arguments.y, scratch_),
        probabilities_(arguments.wants_probabilities ? arguments.probabilities : std::nullopt,
                       scratch_),
        bias_(arguments.bias, scratch_),
        experts_(arguments.experts),
        finished_(finished),
        rows_(rows),
        floats_(scratch_.reserve(2 * count_ * 4)),
        keys_(scratch_.reserve(2 * count_ * 8)) {
    threads_ = are_disjoint(arguments.y, arguments.experts, arguments.probabilities, rows)
                   ? threads_for(static_cast<double>(arguments.x.count()) * 10)
                   : 1;
  }

  const char* method() const override { return "gating"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    parallel_ranges(threads_, x_.rows().count(), [&](int64_t begin, int64_t end, int thread) {
      uint8_t* share = scratch_.share(workspace, thread);
      const float* bias = bias_.read(kernels_, memory, 0, share);
      for (int64_t token = begin; token < end; ++token) choose(memory, share, bias, token);
    });
  }

 private:
  void choose(const Addresses& memory, uint8_t* share, const float* bias, int64_t token) const {
    auto *chances = reinterpret_cast<float*>(share + floats_), *scores = chances + count_;
    auto* keys = reinterpret_cast<uint64_t*>(share + keys_);
    const bool is_sigmoid = options_.norm_type == 1;
    const RowExtent extent = kernels_.load_row(
        {x_.rows().dtype(), x_.read(memory, token, share), nullptr, !is_sigmoid}, count_, chances);
    is_sigmoid ? kernels_.sigmoid(chances, count_)
               : kernels_.softmax(chances, count_, extent.highest);
    if (probabilities_.rows())
      probabilities_.write(memory, token, share,
                           [&](uint8_t* out) { std::memcpy(out, chances, count_ * 4); });
    kernels_.affine({.type = ACL_FLOAT, .x = chances, .offsets = bias}, count_, scores);

    const int64_t k = options_.k;
    put_best_first(keys, k, list_candidates(scores, keys));
    const bool is_finished = finished_ && *finished_.address(memory, token) != 0;
    float sum = 0;
    for (int64_t j = 0; j < k; ++j) {
      sum += scores[j] = chances[index_in(keys[j])];
      experts_.set(memory, token * k + j, is_finished ? count_ : index_in(keys[j]));
      if (rows_) rows_.set(memory, token * k + j, j * x_.rows().count() + token);
    }
    const float divisor = is_sigmoid ? sum + static_cast<float>(options_.epsilon) : 1;
    for (int64_t j = 0; j < k; ++j)
      scores[j] = scores[j] / divisor * static_cast<float>(options_.scaling);
    y_.write(memory, token, share,
             [&](uint8_t* out) { kernels_.convert(ACL_FLOAT, scores, y_.rows().dtype(), out, k); });
  }

  // The experts of the best runs. Returns how many there are.
  int64_t list_candidates(const float* scores, uint64_t* keys) const {
    const int64_t length = count_ / options_.groups;
    const auto list_run = [&](int64_t run, uint64_t* out) {
      for (int64_t i = 0; i < length; ++i)
        out[i] = rank_key(scores[run * length + i], run * length + i);
    };
    uint64_t* runs = keys + count_;
    const bool keeps_all = options_.kept_groups == options_.groups;
    for (int64_t run = 0; run < options_.groups && !keeps_all; ++run) {
      list_run(run, keys);
      put_best_first(keys, 1 + options_.select_mode, length);
      const float second = options_.select_mode == 1 ? scores[index_in(keys[1])] : 0;
      runs[run] = rank_key(scores[index_in(keys[0])] + second, run);
    }
    if (!keeps_all) put_best_first(runs, options_.kept_groups, options_.groups);
    for (int64_t i = 0; i < options_.kept_groups; ++i)
      list_run(keeps_all ? i : index_in(runs[i]), keys + i * length);
    return options_.kept_groups * length;
  }

  GatingArguments options_;
  int64_t count_;
  DenseRows x_, y_, probabilities_;
  FloatRows bias_;
  Elements experts_, finished_, rows_;
  int64_t floats_, keys_;
};

void check_choices(const GatingArguments& arguments, int64_t highest_rank) {
  const Tensor& x = arguments.x;
  require_dtype(x, kFloatTypes);
  require_nd(x);
  require_rank(x, 2, highest_rank);
  const int64_t count = x.size(-1), groups = arguments.groups;
  require(count > 0 && count < INT32_MAX, "x has shape {}; it must have 1 to 2^31 - 2 experts",
          x.shape);
  require(groups >= 1 && count % groups == 0, "groupCount is {}; it must divide x's {} experts",
          groups, count);
  require(arguments.kept_groups >= 1 && arguments.kept_groups <= groups,
          "kGroup is {}; it must be 1 to groupCount, {}", arguments.kept_groups, groups);
  const int64_t candidates = count / groups * arguments.kept_groups;
  require(arguments.k >= 1 && arguments.k <= candidates,
          "k is {}; it must be 1 to {}, the experts that it chooses among", arguments.k,
          candidates);
  const Shape chosen = joined(without_last(x.shape), {arguments.k});
  require_plain(arguments.y, {x.dtype}, {chosen}, "(x's, with k last)");
  require_plain(arguments.experts, {ACL_INT32}, {chosen}, "(x's, with k last)");
}

}  // namespace

PlanPointer plan_gating(const GatingArguments& arguments) {
  check_choices(arguments, 2);
  const Tensor& x = arguments.x;
  require(arguments.norm_type == 0 || arguments.norm_type == 1,
          "normType is {}; it must be 0 for softmax or 1 for sigmoid", arguments.norm_type);
  require(arguments.renorm == 0, "renorm is {}; it must be 0", arguments.renorm);
  const int64_t mode = arguments.select_mode, length = x.size(-1) / arguments.groups;
  require(mode == 0 || (mode == 1 && length > 1),
          "groupSelectMode is {}; it must be 0, or 1 for groups of at least 2 experts", mode);
  if (arguments.bias)
    require_plain(*arguments.bias, {x.dtype}, {{x.size(-1)}}, "(one for each expert)");
  if (arguments.probabilities)
    require_plain(*arguments.probabilities, {ACL_FLOAT}, {x.shape}, "like x");
  if (arguments.wants_probabilities && !arguments.probabilities)
    fail(ACLNN_ERR_PARAM_NULLPTR, "outOut is null; it is required when outFlag is true");
  return std::make_shared<GatingPlan>(arguments, std::nullopt, std::nullopt);
}

PlanPointer plan_softmax_gating(const SoftmaxGatingArguments& arguments) {
  const auto& [x, finished, k, y, experts, rows] = arguments;
  const GatingArguments general{
      .x = x, .k = k, .kept_groups = 1, .groups = 1, .scaling = 1, .y = y, .experts = experts};
  check_choices(general, 3);
  require_plain(rows, {ACL_INT32}, {y.shape}, "(x's, with k last)");
  require(rows.count() <= INT32_MAX, "rowIdxOut has shape {}; its numbers must fit INT32",
          rows.shape);
  if (finished)
    require_plain(*finished, {ACL_BOOL}, {without_last(x.shape)}, "(one for each token)");
  return std::make_shared<GatingPlan>(general, finished, rows);
}

}  // namespace fh
