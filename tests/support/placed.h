// Test data in memory that ends at a guard page, with junk in every gap and in all padding.
#pragma once

#include <memory>
#include <span>

#include "aclnn/acl_meta.h"
#include "support/random.h"

namespace support {

// Junk bytes that touch an inaccessible page: after them, or with `at_start` before them.
class GuardedBytes {
 public:
  explicit GuardedBytes(size_t size, bool at_start = false);
  ~GuardedBytes();
  GuardedBytes(const GuardedBytes&) = delete;
  GuardedBytes& operator=(const GuardedBytes&) = delete;

  std::span<uint8_t> bytes() const { return bytes_; }

 private:
  std::span<uint8_t> mapping_, bytes_;
};

struct View {
  aclDataType dtype = ACL_DT_UNDEFINED;
  Shape shape, strides;
  int64_t offset = 0;
  aclFormat format = ACL_FORMAT_ND;
  Shape storage;
};

class Placed {
 public:
  // All of these make an absent argument of absent data.
  Placed() = default;
  Placed(const Data& data);  // Dense.
  Placed(aclDataType type, const Shape& shape) : Placed(Data(type, shape)) {}
  // Sometimes dense, sometimes with an offset, gaps, permuted axes or an unaligned address.
  static Placed anyhow(const Data& data, Random& random);
  static Placed strided(const Data& data, const Shape& strides, int64_t offset,
                        bool at_start = false);
  static Placed nz(const Data& data, int64_t tile_width);

  // These describe the same memory differently; read() still gives the original data's shape.
  Placed transposed() const;
  // Several values to an element of `dtype` along the last axis, which must have stride 1.
  Placed carried_in(aclDataType dtype) const;
  template <typename Edit>
  Placed with(const Edit& edit) const {
    Placed result = *this;
    edit(result.view_);
    result.describe();
    return result;
  }
  Placed with_format(aclFormat format) const {
    return with([&](View& view) { view.format = format; });
  }
  Placed with_dtype(aclDataType dtype) const {
    return with([&](View& view) { view.dtype = dtype; });
  }

  Data read() const;
  std::vector<uint8_t> bytes() const { return {data(), data() + initial_.size()}; }
  uint8_t* data() const { return memory_ ? memory_->bytes().data() : nullptr; }
  bool is_untouched() const { return bytes() == initial_; }
  // Whether all that is not one of the first `count` elements is as it was, or is zero.
  bool rest_is_untouched(int64_t count = INT64_MAX) const;
  bool padding_is_zero() const;

  operator aclTensor*() const { return tensor_.get(); }
  // Another descriptor, which the caller owns.
  aclTensor* new_tensor() const;

 private:
  Placed(const Data& data, View view, std::vector<int64_t> positions, int64_t extent,
         bool at_start);
  void describe();
  bool rest_equals(std::vector<uint8_t> expected, int64_t count) const;

  Data data_;
  View view_;
  std::vector<int64_t> positions_;
  std::shared_ptr<GuardedBytes> memory_;
  std::vector<uint8_t> initial_;
  std::shared_ptr<aclTensor> tensor_;
};

std::shared_ptr<aclTensorList> list_of(const std::vector<Placed>& members);

inline std::shared_ptr<aclIntArray> array_of(const Shape& values) {
  return {aclCreateIntArray(values.data(), values.size()), aclDestroyIntArray};
}

// Codes from their row-major little-endian bytes.
Data from_bytes(aclDataType type, const Shape& shape, std::span<const uint8_t> bytes);

}  // namespace support
