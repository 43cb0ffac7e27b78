// Descriptors, as callers give them and as operators see them.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "acl/acl_base.h"
#include "numeric/dtype.h"

namespace fh {

using Shape = std::vector<int64_t>;

// Sizes, strides and the offset count elements of dtype: nibbles for the 4-bit types.
struct Descriptor {
  aclDataType dtype = ACL_DT_UNDEFINED;
  aclFormat format = ACL_FORMAT_ND;
  Shape shape, strides, storage;
  int64_t offset = 0;
};

// One argument of a call. It holds no address, so a plan can be run on other data.
struct Tensor : Descriptor {
  const char* name = "";  // As the prototype spells it.
  size_t slot = 0;        // Its position among the call's tensors, with lists flattened.

  int64_t rank() const { return std::ssize(shape); }
  // Negative axes count from the end.
  int64_t size(int64_t axis) const { return shape[axis < 0 ? axis + rank() : axis]; }
  int64_t stride(int64_t axis) const { return strides[axis < 0 ? axis + rank() : axis]; }
  int64_t count() const;
  int bits() const { return bits_of(dtype); }
  bool is_nz() const;
  bool is_dense() const;
  // False when two rows may share a byte, so that only one thread may write the tensor.
  bool has_disjoint_rows() const;
  Tensor with_axes_swapped(int64_t first, int64_t second) const;
  Tensor with_leading_axis() const;
  // The view of position 0 of the last axis.
  Tensor without_last_axis() const;
  // The view of some positions of the last axis.
  Tensor columns(int64_t first, int64_t width) const;
  // [..., size] as [..., size / width, width].
  Tensor with_last_axis_split(int64_t width) const;
};

using OptionalTensor = std::optional<Tensor>;
using TensorList = std::vector<Tensor>;

// Of a tensor that an operator keeps in its workspace between two stages.
inline constexpr size_t kIntermediateSlot = SIZE_MAX;

// Where each of a call's tensors lies when it runs.
class Addresses {
 public:
  explicit Addresses(std::span<void* const> by_slot) : by_slot_(by_slot) {}
  uint8_t* operator[](size_t slot) const {
    return slot == kIntermediateSlot ? intermediate_ : static_cast<uint8_t*>(by_slot_[slot]);
  }
  Addresses with_intermediate(uint8_t* address) const {
    Addresses all = *this;
    all.intermediate_ = address;
    return all;
  }

 private:
  std::span<void* const> by_slot_;
  uint8_t* intermediate_ = nullptr;
};

// The axes from `first` up to `end` as one, if their strides allow it.
OptionalTensor with_axes_merged(Tensor tensor, int64_t first, int64_t end);

// Whether threads may share the rows of these outputs. Absent ones do not count.
template <typename... Outputs>
bool are_disjoint(const Outputs&... outputs) {
  const auto is_disjoint = [](const OptionalTensor& each) {
    return !each || each->has_disjoint_rows();
  };
  return (is_disjoint(outputs) && ...);
}

int64_t product(std::span<const int64_t> sizes);
// Wraps on overflow; require_addressable refuses such a shape before its strides are used.
Shape row_major_strides(const Shape& shape);
Shape without_last(Shape shape, int64_t axes = 1);
Shape joined(Shape first, const Shape& second);

std::string name_of(aclDataType type);
std::string name_of(aclFormat format);

}  // namespace fh

template <typename Enum>
requires std::same_as<Enum, aclDataType> || std::same_as<Enum, aclFormat>
struct fmt::formatter<Enum> : fmt::formatter<std::string> {
  auto format(Enum value, fmt::format_context& context) const {
    return fmt::formatter<std::string>::format(fh::name_of(value), context);
  }
};
