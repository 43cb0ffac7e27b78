#include "tensor/footprint.h"

#include <algorithm>

namespace fh {
namespace {

// More than any address space holds, and small enough to add without wrapping.
uint64_t nibbles_in(uint64_t bytes) { return 2 * std::min(bytes, uint64_t{1} << 60); }

}  // namespace

Footprint::Footprint(const void* address, uint64_t bytes)
    : base_(std::bit_cast<uintptr_t>(address)), run_(nibbles_in(bytes)) {}

Footprint::Footprint(const void* address, uint64_t width, uint64_t pitch, uint64_t rows)
    : Footprint(address, rows == 0 ? 0 : width) {
  if (rows > 1) steps_.emplace_back(nibbles_in(pitch), rows);
}

Footprint::Footprint(const void* data, const Tensor& tensor) : Footprint(data, 0) {
  if (tensor.count() == 0) return;
  const uint64_t size = tensor.bits() / 4;
  first_ = tensor.offset * size;
  run_ = size;
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] > 0)
      steps_.emplace_back(tensor.strides[axis] * size, tensor.shape[axis]);
  }
  std::sort(steps_.rbegin(), steps_.rend());
  for (; !steps_.empty() && steps_.back().first <= run_; steps_.pop_back())
    run_ += steps_.back().first * (steps_.back().second - 1);
}

uintptr_t Footprint::end() const {
  uint64_t reach = first_ + run_;
  for (const auto& [stride, count] : steps_) reach += stride * (count - 1);
  return base_ + (reach + 1) / 2;
}

std::vector<uint64_t> Footprint::sorted_starts() const {
  std::vector<uint64_t> starts{2 * base_ + first_};
  for (const auto& [stride, count] : steps_) {
    const size_t inner = starts.size();
    for (size_t i = 0; i < inner * (count - 1); ++i) starts.push_back(starts[i] + stride);
  }
  std::sort(starts.begin(), starts.end());
  return starts;
}

bool Footprint::overlaps(const Footprint& other) const {
  if (empty() || other.empty() || end() <= other.begin() || other.end() <= begin()) return false;
  const std::vector<uint64_t> own = sorted_starts(), others = other.sorted_starts();
  for (size_t i = 0, j = 0; i < own.size() && j < others.size();) {
    if (own[i] + run_ <= others[j]) {
      ++i;
    } else if (others[j] + other.run_ <= own[i]) {
      ++j;
    } else {
      return true;
    }
  }
  return false;
}

}  // namespace fh
