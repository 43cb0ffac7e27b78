// A tensor's rows as dense floats, for the row-wise operators.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "runtime/plan.h"
#include "tensor/rows.h"

namespace fh {

// An output this large has left the cache by the time it is read.
inline bool should_bypass_cache([[maybe_unused]] int64_t rows, [[maybe_unused]] int64_t row_bytes) {
#if defined(__x86_64__)
  constexpr int64_t kUncachedBytes = 16 << 20;
  return row_bytes >= 1 << 10 && row_bytes <= 64 << 10 && rows >= kUncachedBytes / row_bytes;
#else
  return false;
#endif
}

// Rows whose values lie side by side: in place when they already do, else in the workspace.
class DenseRows {
 public:
  DenseRows() = default;
  DenseRows(const OptionalTensor& tensor, ScratchLayout& scratch) : rows_(tensor) {
    if (!rows_) return;
    const bool in_place = rows_.is_dense() && !is_nibble(rows_.dtype());
    bytes_ = bytes_of(rows_.dtype(), rows_.length());
    bypasses_cache_ = in_place && should_bypass_cache(rows_.count(), bytes_);
    if (!in_place || bypasses_cache_) spare_ = scratch.reserve(bytes_);
  }

  const Rows& rows() const { return rows_; }

  const uint8_t* read(const Addresses& memory, int64_t row, uint8_t* share) const {
    return rows_ ? rows_.row(memory, row).read(share + spare_) : nullptr;
  }
  int64_t bytes_between(const Addresses& memory, int64_t row, int64_t other) const {
    return rows_.row(memory, other).address() - rows_.row(memory, row).address();
  }
  template <typename Fill>
  void write(const Addresses& memory, int64_t row, uint8_t* share, const Fill& fill) const {
    const Run run = rows_.row(memory, row);
    uint8_t* spare = share + spare_;
    if (!bypasses_cache_) return run.write(spare, fill);
    fill(spare);
    kernels_->copy_past_cache(spare, bytes_, run.address());
  }
  // The same for a fill(Target), which spares a large output the copy.
  template <typename Fill>
  void stream(const Addresses& memory, int64_t row, uint8_t* share, const Fill& fill) const {
    uint8_t* address = rows_.row(memory, row).address();
    if (bypasses_cache_ && reinterpret_cast<uintptr_t>(address) % kCacheLine == 0)
      return fill(Target{address, true});
    write(memory, row, share, [&](uint8_t* out) { fill(Target{out}); });
  }
  void copy(const uint8_t* bytes, const Addresses& memory, int64_t row, uint8_t* share) const {
    if (bypasses_cache_)
      return kernels_->copy_past_cache(bytes, bytes_, rows_.row(memory, row).address());
    write(memory, row, share, [&](uint8_t* out) { std::memmove(out, bytes, bytes_); });
  }
  // The bytes of the row that this thread last gave to write().
  const uint8_t* written(const Addresses& memory, int64_t row, uint8_t* share) const {
    return bypasses_cache_ ? share + spare_ : read(memory, row, share);
  }

 private:
  const Kernels* kernels_ = &active_tier().kernels;
  Rows rows_;
  int64_t bytes_ = 0, spare_ = 0;
  bool bypasses_cache_ = false;
};

class FloatRows {
 public:
  FloatRows() = default;
  FloatRows(const OptionalTensor& tensor, ScratchLayout& scratch) : dense_(tensor, scratch) {
    const Rows& rows = dense_.rows();
    if (rows && (rows.dtype() != ACL_FLOAT || !rows.is_dense()))
      widened_ = scratch.reserve(rows.length() * 4);
  }

  // Null for an absent tensor. The floats may be unaligned, so only kernels may read them.
  const float* read(const Kernels& kernels, const Addresses& memory, int64_t row,
                    uint8_t* share) const {
    const Rows& rows = dense_.rows();
    if (!rows) return nullptr;
    auto* floats = reinterpret_cast<float*>(share + widened_);
    if (const Run run = rows.row(memory, row); run.stride == 0 && run.count > 1) {
      kernels.convert(rows.dtype(), run.address(), ACL_FLOAT, floats, 1);
      std::fill_n(floats + 1, run.count - 1, floats[0]);
      return floats;
    }
    const uint8_t* values = dense_.read(memory, row, share);
    if (rows.dtype() == ACL_FLOAT) return reinterpret_cast<const float*>(values);
    kernels.convert(rows.dtype(), values, ACL_FLOAT, floats, rows.length());
    return floats;
  }

 private:
  DenseRows dense_;
  int64_t widened_ = 0;
};

}  // namespace fh
