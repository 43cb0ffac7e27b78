#include "tensor/rows.h"

#include <algorithm>
#include <cstring>

namespace fh {
namespace {

template <int64_t kBytes>
void copy_strided(int64_t count, const uint8_t* from, int64_t from_first, int64_t from_stride,
                  uint8_t* to, int64_t to_first, int64_t to_stride) {
  from += from_first * kBytes;
  to += to_first * kBytes;
  if (from_stride == 1 && to_stride == 1) {
    std::memmove(to, from, count * kBytes);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    std::memmove(to + i * to_stride * kBytes, from + i * from_stride * kBytes, kBytes);
  }
}

void copy_nibbles(int64_t count, const uint8_t* from, int64_t from_first, int64_t from_stride,
                  uint8_t* to, int64_t to_first, int64_t to_stride) {
  int64_t i = 0;
  if (from_stride == 1 && to_stride == 1 && from_first % 2 == 0 && to_first % 2 == 0) {
    std::memmove(to + to_first / 2, from + from_first / 2, count / 2);
    i = count / 2 * 2;
  }
  for (; i < count; ++i) {
    const int64_t source = from_first + i * from_stride, target = to_first + i * to_stride;
    const int code = from[source >> 1] >> (source & 1) * 4 & 15;
    const int64_t shift = (target & 1) * 4;
    to[target >> 1] = static_cast<uint8_t>((to[target >> 1] & (0xF0 >> shift)) | code << shift);
  }
}

}  // namespace

void copy_values(int bits, int64_t count, const uint8_t* from, int64_t from_first,
                 int64_t from_stride, uint8_t* to, int64_t to_first, int64_t to_stride) {
  const auto copy = bits == 4    ? copy_nibbles
                    : bits == 8  ? copy_strided<1>
                    : bits == 16 ? copy_strided<2>
                    : bits == 32 ? copy_strided<4>
                    : bits == 64 ? copy_strided<8>
                                 : copy_strided<16>;
  copy(count, from, from_first, from_stride, to, to_first, to_stride);
}

Indexer::Indexer(std::span<const int64_t> shape, std::span<const int64_t> strides)
    : count_(product(shape)) {
  if (count_ == 0) return;
  Axis open{1, 0};
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (open.size > 1 && strides[axis] == open.size * open.stride) {
      open.size *= shape[axis];
      continue;
    }
    if (open.size > 1) inner_.push_back(open);
    open = {shape[axis], strides[axis]};
  }
  outer_stride_ = open.stride;
}

Rows::Rows(const Tensor& tensor)
    : dtype_(tensor.dtype), slot_(tensor.slot), offset_(tensor.offset) {
  if (tensor.rank() == 0) return;
  const size_t outer = tensor.shape.size() - 1;
  starts_ = Indexer(std::span(tensor.shape).first(outer), std::span(tensor.strides).first(outer));
  stride_ = tensor.stride(-1);
  length_ = tensor.size(-1);
}

Rows Rows::of_elements(const Tensor& tensor) {
  Rows rows;
  rows.dtype_ = tensor.dtype;
  rows.slot_ = tensor.slot;
  rows.offset_ = tensor.offset;
  rows.starts_ = Indexer(tensor.shape, tensor.strides);
  return rows;
}

}  // namespace fh
