#include "ops/sampling/top_k_top_p.h"

#include <cmath>
#include <random>

#include "ops/common/elements.h"
#include "ops/common/float_rows.h"
#include "runtime/threads.h"
#include "tensor/rules.h"

namespace fh {
namespace {

// Smaller values are dropped, and so are the first `ties` of those that equal it.
struct LogitCut {
  float least;
  int64_t ties;
};

// Room for the two parts of a row.
struct PartBuffers {
  float *lower, *upper;
};

// Drops values from the smallest up while their weights sum to at most the budget, but never the
// last. Like quickselect, it goes on with only that part of the values in which the cut lies.
template <typename Weigh>
LogitCut find_cut(const Kernels& kernels, const float* values, int64_t count, PartBuffers parts,
                  double budget, const Weigh& weigh) {
  std::minstd_rand random;  // The same pivots each time, so that the sums round alike.
  for (bool has_largest = true;;) {
    std::array<float, 7> sample{};
    for (float& each : sample) each = values[random() % count];
    std::sort(sample.begin(), sample.end());
    const float pivot = sample[sample.size() / 2];
    const Partition sizes = kernels.partition(values, count, pivot, parts.lower, parts.upper);
    const double below = weigh(parts.lower, sizes.lower);
    if (!(below <= budget)) {
      if (sizes.lower == 0) return {pivot, 0};
      values = parts.lower, count = sizes.lower, has_largest = false;
      continue;
    }
    budget -= below;
    const int64_t ties = count - sizes.lower - sizes.upper;
    const double each = weigh(&pivot, 1), tied = each * static_cast<double>(ties);
    if (tied > budget) return {pivot, std::min(static_cast<int64_t>(budget / each), ties - 1)};
    if (sizes.upper == 0) return {pivot, has_largest ? ties - 1 : ties};
    budget -= tied;
    values = parts.upper, count = sizes.upper;
  }
}

class TopKTopPPlan final : public Plan {
 public:
  explicit TopKTopPPlan(const TopKTopPArguments& arguments)
      : width_(arguments.logits.size(1)),
        logits_(arguments.logits, scratch_),
        out_(arguments.out, scratch_),
        p_(arguments.p),
        k_(arguments.k),
        floats_(scratch_.reserve(3 * round_up(width_ * 4, kCacheLine))) {
    if (!arguments.out.has_disjoint_rows()) return;
    const int64_t worthwhile = threads_for(2 * static_cast<double>(arguments.logits.count()));
    threads_ = static_cast<int>(std::clamp<int64_t>(logits_.rows().count(), 1, worthwhile));
  }

  const char* method() const override { return "top-k-top-p"; }

  std::string doubts(const Addresses& memory) const override {
    constexpr int64_t kMostK = 1024;
    for (int64_t row = 0; k_ && row < k_.count(); ++row) {
      if (const int64_t k = k_.integer(memory, row); k > kMostK && k < width_)
        return fmt::format("k[{}] is {}; the vendor documents at most {}", row, k, kMostK);
    }
    return {};
  }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const int64_t rows = logits_.rows().count();
    const std::vector<int64_t> ks = k_ ? k_.integers(memory) : Shape(rows, width_);
    for (int64_t row = 0; row < rows; ++row)
      require(ks[row] >= 1, "k[{}] is {}; it must be at least 1", row, ks[row]);
    parallel_for(threads_, rows, [&](int64_t row, int thread) {
      uint8_t* share = scratch_.share(workspace, thread);
      const int64_t pitch = round_up(width_, kCacheLine / 4);
      auto* values = reinterpret_cast<float*>(share + floats_);
      const aclDataType type = out_.rows().dtype();
      const RowLoad load{type, logits_.read(memory, row, share), nullptr, true};
      if (const float highest = kernels_.load_row(load, width_, values).highest;
          !std::isnan(highest)) {
        const bool has_p = p_ && std::isfinite(highest);
        filter(values, {values + pitch, values + 2 * pitch}, highest, ks[row],
               has_p ? std::optional(p_.real(kernels_, memory, row)) : std::nullopt);
      }
      out_.write(memory, row, share,
                 [&](uint8_t* out) { kernels_.convert(ACL_FLOAT, values, type, out, width_); });
    });
  }

 private:
  void filter(float* values, PartBuffers parts, float highest, int64_t k,
              std::optional<float> p) const {
    LogitCut cut{-INFINITY, 0};
    if (k < width_) {
      const auto number = [](const float*, int64_t count) { return static_cast<double>(count); };
      cut.least =
          find_cut(kernels_, values, width_, parts, static_cast<double>(width_ - k), number).least;
    }
    if (p) {
      const auto mass = [&](const float* some, int64_t count) {
        return kernels_.sum_exponentials(some, count, highest);
      };
      const float* kept = k < width_ ? parts.upper : values;
      const float dropped = std::nextafter(cut.least, -INFINITY);
      const int64_t count =
          k < width_ ? kernels_.partition(values, width_, dropped, parts.lower, parts.upper).upper
                     : width_;
      const double budget = (1 - double{*p}) * mass(kept, count);
      if (count > 0) cut = find_cut(kernels_, kept, count, parts, budget, mass);
    }
    kernels_.drop_below(values, width_, cut.least);
    for (float* tie = values; cut.ties > 0; --cut.ties)
      *(tie = std::find(tie, values + width_, cut.least)) = -INFINITY;
  }

  int64_t width_;
  DenseRows logits_, out_;
  Elements p_, k_;
  int64_t floats_;
};

}  // namespace

PlanPointer plan_top_k_top_p(const TopKTopPArguments& arguments) {
  const auto& [logits, p, k, out] = arguments;
  require_rank(logits, 2, 2);
  require_plain(logits, kFloatTypes, {logits.shape});
  require(logits.size(1) > 0, "logits has shape {}; a row must have a value", logits.shape);
  require(p || k, "p and k are both null; at least one must be given");
  if (p) require_plain(*p, {logits.dtype}, {{logits.size(0)}}, "(one for each row of logits)");
  if (k) require_plain(*k, {ACL_INT32}, {{logits.size(0)}}, "(one for each row of logits)");
  require_plain(out, {logits.dtype}, {logits.shape}, "like logits");
  return std::make_shared<TopKTopPPlan>(arguments);
}

}  // namespace fh
