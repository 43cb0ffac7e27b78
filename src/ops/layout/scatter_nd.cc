#include "ops/layout/scatter_nd.h"

#include <algorithm>
#include <cstring>

#include "ops/common/elements.h"
#include "tensor/rules.h"

namespace fh {
namespace {

// Without its first axes, and with an axis left for the rows to run along.
Tensor slice_of(Tensor tensor, int64_t axes) {
  tensor.shape.erase(tensor.shape.begin(), tensor.shape.begin() + axes);
  tensor.strides.erase(tensor.strides.begin(), tensor.strides.begin() + axes);
  return tensor.with_leading_axis();
}

// One thread writes the slices in order, so that of repeated places the last wins.
class ScatterNdPlan final : public Plan {
 public:
  ScatterNdPlan(const Tensor& target, const Tensor& indices, const Tensor& updates)
      : sizes_(target.shape.begin(), target.shape.begin() + indices.size(-1)),
        strides_(target.strides),
        indices_(indices),
        update_starts_(without_last(indices.shape),
                       std::span(updates.strides).first(indices.rank() - 1)),
        to_(slice_of(target, indices.size(-1))),
        from_(slice_of(updates, indices.rank() - 1)) {}

  const char* method() const override { return "copy"; }

  void run(const Addresses& memory, uint8_t* /*workspace*/) const override {
    const std::vector<int64_t> starts = target_starts(memory);
    if (to_.length() == 0) return;
    for (int64_t i = 0; i < std::ssize(starts); ++i) {
      for (int64_t row = 0; starts[i] != kSkipped && row < to_.count(); ++row) {
        Run from = from_.row(memory, row), to = to_.row(memory, row);
        from.first += update_starts_(i);
        to.first += starts[i];
        if (from.is_dense() && to.is_dense()) {
          std::memmove(to.address(), from.address(), to.count * to.bits / 8);
        } else {
          copy_values(to.bits, to.count, from.base, from.first, from.stride, to.base, to.first,
                      to.stride);
        }
      }
    }
  }

 private:
  static constexpr int64_t kSkipped = INT64_MIN;

  std::vector<int64_t> target_starts(const Addresses& memory) const {
    const std::vector<int64_t> all = indices_.integers(memory);
    std::vector<int64_t> starts(all.size() / sizes_.size(), kSkipped);
    for (size_t i = 0; i < starts.size(); ++i) {
      const auto place = std::span(all).subspan(i * sizes_.size(), sizes_.size());
      if (std::ranges::min(place) < 0) continue;
      starts[i] = 0;
      for (size_t axis = 0; axis < place.size(); ++axis) {
        require(place[axis] < sizes_[axis], "a row of indices is {}; it must be below {}", place,
                sizes_);
        starts[i] += place[axis] * strides_[axis];
      }
    }
    return starts;
  }

  Shape sizes_, strides_;
  Elements indices_;
  Indexer update_starts_;
  Rows to_, from_;
};

}  // namespace

PlanPointer plan_scatter_nd(const Tensor& target, const Tensor& indices, const Tensor& updates) {
  require_nd(target);
  require_rank(target, 1, kMaxRank);
  require(target.bits() >= 8, "{} has dtype {}; its values must be whole bytes", target.name,
          target.dtype);
  require_dtype(indices, {ACL_INT32, ACL_INT64});
  require_nd(indices);
  require_rank(indices, 2, kMaxRank);
  const int64_t depth = indices.size(-1);
  require(depth >= 1 && depth <= target.rank(), "indices has shape {}; it must end in 1 to {}",
          indices.shape, target.rank());
  require_plain(
      updates, {target.dtype},
      {joined(without_last(indices.shape), {target.shape.begin() + depth, target.shape.end()})},
      "(a slice for each row of indices)");
  return std::make_shared<ScatterNdPlan>(target, indices, updates);
}

}  // namespace fh
