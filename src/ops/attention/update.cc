#include "ops/attention/update.h"

#include <cmath>
#include <limits>

#include "ops/common/elements.h"
#include "ops/common/float_rows.h"
#include "ops/common/no_work.h"
#include "runtime/threads.h"
#include "tensor/rules.h"

namespace fh::attention {
namespace {

constexpr size_t kMostUpdateParts = 16;

class Update final : public Plan {
 public:
  explicit Update(const UpdateArguments& given)
      : out_(given.out, scratch_),
        log_sums_out_(given.log_sums_out),
        sums_at_(scratch_.reserve(4 * given.out.size(1))) {
    for (size_t i = 0; i < given.parts.size(); ++i) {
      log_sums_.emplace_back(given.log_sums[i]);
      parts_.emplace_back(given.parts[i], scratch_);
    }
    if (are_disjoint(given.out, given.log_sums_out))
      threads_ = threads_for(static_cast<double>(given.out.count() * std::ssize(parts_)) / 4);
  }

  const char* method() const override { return "attention/update"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    parallel_ranges(threads_, out_.rows().count(), [&](int64_t begin, int64_t end, int thread) {
      for (int64_t row = begin; row < end; ++row)
        merge(memory, row, scratch_.share(workspace, thread));
    });
  }

 private:
  void merge(const Addresses& memory, int64_t row, uint8_t* share) const {
    std::array<WeightedRow, kMostUpdateParts> all;
    const std::span parts = std::span(all).first(parts_.size());
    float peak = std::numeric_limits<float>::lowest(), total = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      const uint8_t* values = parts_[i].read(memory, row, share);
      parts[i] = {values, log_sums_[i].real(kernels_, memory, row), values};
      peak = std::max(peak, parts[i].weight);
    }
    for (WeightedRow& part : parts) total += part.weight = std::exp(part.weight - peak);
    const Rows& rows = out_.rows();
    auto* sums = reinterpret_cast<float*>(share + sums_at_);
    kernels_.add_rows({rows.dtype(), parts, true}, rows.length(), sums);
    out_.write(memory, row, share, [&](uint8_t* to) {
      kernels_.narrowing_affine({ACL_FLOAT, sums, total == 0 ? 0 : 1 / total}, rows.length(),
                                rows.dtype(), {to});
    });
    if (log_sums_out_) log_sums_out_.set(memory, row, peak + std::log(total));
  }

  DenseRows out_;
  Elements log_sums_out_;
  int64_t sums_at_;
  std::vector<Elements> log_sums_;
  std::vector<DenseRows> parts_;
};

}  // namespace

PlanPointer plan_update(const UpdateArguments& given) {
  const size_t count = given.log_sums.size();
  require(given.type == 0 || given.type == 1, "updateType is {}; it must be 0 or 1", given.type);
  require(count <= kMostUpdateParts, "lse has {} tensors; it must have 1 to {}", count,
          kMostUpdateParts);
  require(given.parts.size() == count, "localOut has {} tensors; it must have lse's {}",
          given.parts.size(), count);
  const Tensor& first = given.parts[0];
  require_dtype(first, kFloatTypes);
  require_rank(first, 2, 2);
  require(first.size(1) > 0, "{} has shape {}; its rows must not be empty", first.name,
          first.shape);
  for (size_t i = 0; i < count; ++i) {
    require_plain(given.log_sums[i], {ACL_FLOAT}, {{first.size(0)}}, "(one for each row)");
    require_plain(given.parts[i], {first.dtype}, {first.shape}, "like the first");
  }
  require_plain(given.out, {first.dtype}, {first.shape}, "like localOut");
  if (given.type == 0) require_absent(given.log_sums_out, "when updateType is 0");
  if (given.type == 1 && !given.log_sums_out)
    fail(ACLNN_ERR_PARAM_NULLPTR, "lseOut is null; it is required when updateType is 1");
  if (given.log_sums_out) require_plain(*given.log_sums_out, {ACL_FLOAT}, {{first.size(0)}});
  if (first.count() == 0) return std::make_shared<NoWork>();
  return std::make_shared<Update>(given);
}

}  // namespace fh::attention
