// The memory that a view touches.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace fh {

class Footprint {
 public:
  Footprint(const void* address, uint64_t bytes)
      : base_(std::bit_cast<uintptr_t>(address)), run_(nibbles_in(bytes)) {}

  // Rows of bytes, `pitch` apart.
  Footprint(const void* address, uint64_t width, uint64_t pitch, uint64_t rows)
      : Footprint(address, rows == 0 ? 0 : width) {
    if (rows > 1) steps_.emplace_back(nibbles_in(pitch), rows);
  }

  // An ND view, whose offset and strides count elements of so many bits.
  Footprint(const void* data, uint64_t bits, int64_t offset, std::span<const int64_t> shape,
            std::span<const int64_t> strides)
      : Footprint(data, 0) {
    if (std::ranges::count(shape, 0) != 0) return;
    const uint64_t size = bits / 4;
    first_ = offset * size;
    run_ = size;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] > 1 && strides[axis] > 0)
        steps_.emplace_back(strides[axis] * size, shape[axis]);
    }
    std::sort(steps_.rbegin(), steps_.rend());
    for (; !steps_.empty() && steps_.back().first <= run_; steps_.pop_back())
      run_ += steps_.back().first * (steps_.back().second - 1);
  }

  // The pointer that the caller gave, and the bounds of what is touched.
  uintptr_t base() const { return base_; }
  uintptr_t begin() const { return base_ + first_ / 2; }
  uintptr_t end() const {
    uint64_t reach = first_ + run_;
    for (const auto& [stride, count] : steps_) reach += stride * (count - 1);
    return base_ + (reach + 1) / 2;
  }
  bool empty() const { return run_ == 0; }

  // Exact, so that interleaved views of one buffer do not count.
  bool overlaps(const Footprint& other) const {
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

  // May miss that a view with gaps covers another.
  bool covers(const Footprint& other) const {
    return *this == other || (steps_.empty() && 2 * base_ + first_ <= 2 * other.begin() &&
                              2 * other.end() <= 2 * base_ + first_ + run_);
  }
  bool operator==(const Footprint&) const = default;

 private:
  // More than any address space holds, and small enough to add without wrapping.
  static uint64_t nibbles_in(uint64_t bytes) { return 2 * std::min(bytes, uint64_t{1} << 60); }

  std::vector<uint64_t> sorted_starts() const {
    std::vector<uint64_t> starts{2 * base_ + first_};
    for (const auto& [stride, count] : steps_) {
      const size_t inner = starts.size();
      for (size_t i = 0; i < inner * (count - 1); ++i) starts.push_back(starts[i] + stride);
    }
    std::sort(starts.begin(), starts.end());
    return starts;
  }

  // Runs of equal length. All but the base count nibbles.
  uintptr_t base_;
  uint64_t first_ = 0, run_;
  std::vector<std::pair<uint64_t, uint64_t>> steps_;  // Stride and count.
};

}  // namespace fh
