#include "tensor/tensor.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace fh {

int64_t Tensor::count() const { return product(shape); }

bool Tensor::is_nz() const {
  return format == ACL_FORMAT_FRACTAL_NZ ||
         (format >= ACL_FORMAT_FRACTAL_NZ_C0_16 && format <= ACL_FORMAT_FRACTAL_NZ_C0_8);
}

bool Tensor::is_dense() const {
  int64_t expected = 1;
  for (int64_t axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return count() == 0;
    expected *= shape[axis];
  }
  return true;
}

bool Tensor::has_disjoint_rows() const {
  if (is_nz()) return true;
  const bool nibbles = is_nibble(dtype);
  if (nibbles && (offset % 2 != 0 || (rank() > 0 && stride(-1) != 1))) return false;
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] <= 1) continue;
    if (nibbles && axis < rank() - 1 && strides[axis] % 2 != 0) return false;
    axes.emplace_back(strides[axis], shape[axis]);
  }
  std::sort(axes.begin(), axes.end());
  int64_t reach = 0;
  for (const auto& [step, length] : axes) {
    if (step <= reach) return false;
    reach += step * (length - 1);
  }
  return true;
}

Tensor Tensor::with_axes_swapped(int64_t first, int64_t second) const {
  Tensor result = *this;
  std::swap(result.shape[first], result.shape[second]);
  std::swap(result.strides[first], result.strides[second]);
  return result;
}

OptionalTensor with_axes_merged(Tensor tensor, int64_t first, int64_t end) {
  int64_t size = 1, step = 1;
  for (int64_t axis = end - 1; axis >= first; --axis) {
    if (tensor.shape[axis] == 1) continue;
    if (size == 1) step = tensor.strides[axis];
    if (tensor.count() > 0 && tensor.strides[axis] != size * step) return {};
    size *= tensor.shape[axis];
  }
  for (Shape* axes : {&tensor.shape, &tensor.strides})
    axes->erase(axes->begin() + first + 1, axes->begin() + end);
  tensor.shape[first] = size;
  tensor.strides[first] = step;
  return tensor;
}

Tensor Tensor::with_leading_axis() const {
  Tensor result = *this;
  result.shape.insert(result.shape.begin(), 1);
  result.strides.insert(result.strides.begin(), 0);
  return result;
}

Tensor Tensor::without_last_axis() const {
  Tensor result = *this;
  result.shape.pop_back();
  result.strides.pop_back();
  return result;
}

Tensor Tensor::columns(int64_t first, int64_t width) const {
  Tensor result = *this;
  result.offset += first * stride(-1);
  result.shape.back() = width;
  return result;
}

Tensor Tensor::with_last_axis_split(int64_t width) const {
  Tensor result = columns(0, size(-1) / width);
  result.strides.back() *= std::min(width, size(-1));
  result.shape.push_back(width);
  result.strides.push_back(stride(-1));
  return result;
}

int64_t product(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  uint64_t step = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = static_cast<int64_t>(step);
    step *= static_cast<uint64_t>(shape[axis]);
  }
  return strides;
}

Shape without_last(Shape shape, int64_t axes) {
  shape.resize(std::max<int64_t>(std::ssize(shape) - axes, 0));
  return shape;
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string name_of(aclDataType type) {
  if (traits_of(type).type == type) return traits_of(type).name;
  return fmt::format("unknown ({})", static_cast<int>(type));
}

std::string name_of(aclFormat format) {
  static constexpr std::pair<aclFormat, const char*> kNames[] = {
      {ACL_FORMAT_UNDEFINED, "UNDEFINED"},
      {ACL_FORMAT_NCHW, "NCHW"},
      {ACL_FORMAT_NHWC, "NHWC"},
      {ACL_FORMAT_ND, "ND"},
      {ACL_FORMAT_NC1HWC0, "NC1HWC0"},
      {ACL_FORMAT_FRACTAL_Z, "FRACTAL_Z"},
      {ACL_FORMAT_NC1HWC0_C04, "NC1HWC0_C04"},
      {ACL_FORMAT_HWCN, "HWCN"},
      {ACL_FORMAT_NDHWC, "NDHWC"},
      {ACL_FORMAT_FRACTAL_NZ, "FRACTAL_NZ"},
      {ACL_FORMAT_NCDHW, "NCDHW"},
      {ACL_FORMAT_NDC1HWC0, "NDC1HWC0"},
      {ACL_FRACTAL_Z_3D, "FRACTAL_Z_3D"},
      {ACL_FORMAT_NC, "NC"},
      {ACL_FORMAT_NCL, "NCL"},
      {ACL_FORMAT_FRACTAL_NZ_C0_16, "FRACTAL_NZ_C0_16"},
      {ACL_FORMAT_FRACTAL_NZ_C0_32, "FRACTAL_NZ_C0_32"},
      {ACL_FORMAT_FRACTAL_NZ_C0_2, "FRACTAL_NZ_C0_2"},
      {ACL_FORMAT_FRACTAL_NZ_C0_4, "FRACTAL_NZ_C0_4"},
      {ACL_FORMAT_FRACTAL_NZ_C0_8, "FRACTAL_NZ_C0_8"},
  };
  const char* name = "unknown";
  for (const auto& [known, known_name] : kNames) {
    if (known == format) name = known_name;
  }
  return fmt::format("{} ({})", name, static_cast<int>(format));
}

}  // namespace fh
