// Any strided tensor as a list of rows, and dense access to a run of one row.
#pragma once

#include <cstdint>

#include "tensor/tensor.h"

namespace fh {

// Turns a flat row-major position into an offset.
class Indexer {
 public:
  Indexer() = default;
  Indexer(std::span<const int64_t> shape, std::span<const int64_t> strides);

  int64_t count() const { return count_; }
  bool is_linear() const { return inner_.empty(); }
  int64_t operator()(int64_t position) const {
    int64_t offset = 0;
    for (const Axis& axis : inner_) {
      offset += position % axis.size * axis.stride;
      position /= axis.size;
    }
    return offset + position * outer_stride_;
  }

 private:
  struct Axis {
    int64_t size, stride;
  };
  std::vector<Axis> inner_;  // Innermost first, with neighbours merged; empty for dense tensors.
  int64_t outer_stride_ = 0, count_ = 1;
};

// Copies `count` values of `bits` bits. Positions and strides count values.
void copy_values(int bits, int64_t count, const uint8_t* from, int64_t from_first,
                 int64_t from_stride, uint8_t* to, int64_t to_first, int64_t to_stride);

// Evenly spaced values in a caller's memory.
struct Run {
  uint8_t* base;
  int64_t first, stride, count;
  int bits;

  bool is_dense() const {
    return (stride == 1 || count == 1) && (bits != 4 || (first % 2 == 0 && count % 2 == 0));
  }
  uint8_t* address() const { return base + first * bits / 8; }
  Run part(int64_t skip, int64_t length) const {
    return {base, first + skip * stride, stride, length, bits};
  }

  // The values side by side: in place when they already are, else copied to `spare`.
  const uint8_t* read(uint8_t* spare) const {
    if (is_dense()) return address();
    if (bits == 4) spare[(count - 1) / 2] = 0;
    copy_values(bits, count, base, first, stride, spare, 0, 1);
    return spare;
  }

  // Calls fill(bytes), which writes the values side by side.
  template <typename Fill>
  void write(uint8_t* spare, const Fill& fill) const {
    const bool direct = is_dense();
    fill(direct ? address() : spare);
    if (!direct) copy_values(bits, count, spare, 0, 1, base, first, stride);
  }
};

// The rows along a tensor's last axis. A 0-d tensor has one row of one value.
class Rows {
 public:
  Rows() = default;
  explicit Rows(const Tensor& tensor);
  explicit Rows(const OptionalTensor& tensor) : Rows(tensor ? Rows(*tensor) : Rows()) {}
  // Each element as a row of its own.
  static Rows of_elements(const Tensor& tensor);
  static Rows of_elements(const OptionalTensor& tensor) {
    return tensor ? of_elements(*tensor) : Rows();
  }

  explicit operator bool() const { return dtype_ != ACL_DT_UNDEFINED; }
  aclDataType dtype() const { return dtype_; }
  int64_t count() const { return starts_.count(); }
  int64_t length() const { return length_; }
  bool is_dense() const { return stride_ == 1 || length_ == 1; }
  bool are_evenly_spaced() const { return starts_.is_linear(); }

  Run row(const Addresses& memory, int64_t index) const {
    return {memory[slot_], offset_ + starts_(index), stride_, length_, bits_of(dtype_)};
  }

 private:
  aclDataType dtype_ = ACL_DT_UNDEFINED;
  size_t slot_ = 0;
  Indexer starts_;
  int64_t offset_ = 0, stride_ = 1, length_ = 1;
};

}  // namespace fh
