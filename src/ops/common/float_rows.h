// A tensor's rows as dense floats, for the row-wise operators.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/plan.h"
#include "tensor/rows.h"

namespace fh {

// Rows whose values lie side by side: in place when they already do, else in the workspace.
class DenseRows {
 public:
  DenseRows() = default;
  DenseRows(const OptionalTensor& tensor, ScratchLayout& scratch) : rows_(tensor) {
    if (rows_ && (!rows_.is_dense() || is_nibble(rows_.dtype())))
      spare_ = scratch.reserve(bytes_of(rows_.dtype(), rows_.length()));
  }

  const Rows& rows() const { return rows_; }

  const uint8_t* read(const Addresses& memory, int64_t row, uint8_t* share) const {
    return rows_ ? rows_.row(memory, row).read(share + spare_) : nullptr;
  }
  template <typename Fill>
  void write(const Addresses& memory, int64_t row, uint8_t* share, const Fill& fill) const {
    rows_.row(memory, row).write(share + spare_, fill);
  }

 private:
  Rows rows_;
  int64_t spare_ = 0;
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
