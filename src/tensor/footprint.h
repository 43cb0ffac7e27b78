// The memory that a view touches.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "tensor/tensor.h"

namespace fh {

class Footprint {
 public:
  Footprint(const void* address, uint64_t bytes);
  // Rows of bytes, `pitch` apart.
  Footprint(const void* address, uint64_t width, uint64_t pitch, uint64_t rows);
  // An ND view.
  Footprint(const void* data, const Tensor& tensor);

  // The pointer that the caller gave, and the bounds of what is touched.
  uintptr_t base() const { return base_; }
  uintptr_t begin() const { return base_ + first_ / 2; }
  uintptr_t end() const;
  bool empty() const { return run_ == 0; }

  // Exact, so that interleaved views of one buffer do not count.
  bool overlaps(const Footprint& other) const;
  // May miss that a view with gaps covers another.
  bool covers(const Footprint& other) const {
    return *this == other || (steps_.empty() && 2 * base_ + first_ <= 2 * other.begin() &&
                              2 * other.end() <= 2 * base_ + first_ + run_);
  }
  bool operator==(const Footprint&) const = default;

 private:
  std::vector<uint64_t> sorted_starts() const;

  // Runs of equal length. All but the base count nibbles.
  uintptr_t base_;
  uint64_t first_ = 0, run_;
  std::vector<std::pair<uint64_t, uint64_t>> steps_;  // Stride and count.
};

}  // namespace fh
