// The references are plain loops in double precision. They share no code with the library.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "acl/acl_base.h"

namespace reference {

using Shape = std::vector<int64_t>;

enum class Rounding { kRint, kRound, kFloor, kCeil, kTrunc };

int bits_of(aclDataType type);
bool is_integer(aclDataType type);
int64_t count_of(const Shape& shape);

double decode(aclDataType type, uint64_t code);
// aclnnCast's rule, for a floating-point source.
uint64_t cast(aclDataType type, long double value);
// A quantizer's rule: it saturates, and NaN gives code 0.
uint64_t quantize(aclDataType type, double value, Rounding rounding = Rounding::kRint);
double largest(aclDataType type);
// The distance between the two values of a float type that enclose `value`.
double spacing(aclDataType type, double value);

// A tensor's values in row-major order, each as its bit pattern.
struct Data {
  aclDataType type = ACL_DT_UNDEFINED;
  Shape shape;
  std::vector<uint64_t> codes;

  Data() = default;
  Data(aclDataType data_type, Shape sizes)
      : type(data_type), shape(std::move(sizes)), codes(count_of(shape)) {}
  Data(aclDataType data_type, Shape sizes, const std::vector<double>& values);

  explicit operator bool() const { return type != ACL_DT_UNDEFINED; }
  int64_t count() const { return static_cast<int64_t>(codes.size()); }
  int64_t size(int64_t axis) const {
    return shape[axis < 0 ? axis + static_cast<int64_t>(shape.size()) : axis];
  }
  double operator[](int64_t index) const { return decode(type, codes[index]); }
  // For a table with one value, or one for each column.
  double cyclic(int64_t index) const { return (*this)[index % count()]; }
  std::vector<double> values() const;
  Data with_axes_swapped(int64_t first, int64_t second) const;
  Data transposed() const { return with_axes_swapped(-2, -1); }
};

}  // namespace reference
