#include "support/placed.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "foothill/foothill.hpp"
#include "reference/operators.h"

namespace support {
namespace {

using reference::bits_of;

uint64_t get(const uint8_t* bytes, int bits, int64_t position) {
  if (bits == 4) return bytes[position / 2] >> (position % 2 * 4) & 15;
  uint64_t code = 0;
  std::memcpy(&code, bytes + position * (bits / 8), bits / 8);
  return code;
}

void put(uint8_t* bytes, int bits, int64_t position, uint64_t code) {
  if (bits == 4) {
    bytes[position / 2] ^= (get(bytes, 4, position) ^ code) << (position % 2 * 4);
  } else {
    std::memcpy(bytes + position * (bits / 8), &code, bits / 8);
  }
}

}  // namespace

GuardedBytes::GuardedBytes(size_t size, bool at_start) {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t usable = (size + page) / page * page;
  void* mapped = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  mapping_ = {static_cast<uint8_t*>(mapped), usable + 2 * page};
  mprotect(mapping_.data() + page, usable, PROT_READ | PROT_WRITE);
  bytes_ = mapping_.subspan(page + (at_start ? 0 : usable - size), size);
  // Mostly 0xFF, which is NaN in nearly every format.
  std::ranges::fill(bytes_, 0xFF);
  for (size_t i = 5; i < size; i += 11) bytes_[i] = static_cast<uint8_t>(i * 37);
}

GuardedBytes::~GuardedBytes() { munmap(mapping_.data(), mapping_.size()); }

Placed::Placed(const Data& data, View view, std::vector<int64_t> positions, int64_t extent,
               bool at_start)
    : data_(data),
      view_(std::move(view)),
      positions_(std::move(positions)),
      memory_(std::make_shared<GuardedBytes>((extent * bits_of(data.type) + 7) / 8, at_start)) {
  for (int64_t i = 0; i < data.count(); ++i)
    put(this->data(), bits_of(data.type), positions_[i], data.codes[i]);
  initial_.assign(memory_->bytes().begin(), memory_->bytes().end());
  describe();
}

Placed::Placed(const Data& data)
    : Placed(strided(data, foothill::row_major_strides(data.shape), 0)) {}

Placed Placed::strided(const Data& data, const Shape& strides, int64_t offset, bool at_start) {
  if (!data) return {};
  std::vector<int64_t> positions(data.count(), offset);
  int64_t extent = 0;
  for (int64_t i = 0; i < data.count(); ++i) {
    for (int64_t axis = std::ssize(strides) - 1, rest = i; axis >= 0; rest /= data.shape[axis--])
      positions[i] += rest % data.shape[axis] * strides[axis];
    extent = std::max(extent, positions[i] + 1);
  }
  return {data,
          {data.type, data.shape, strides, offset, ACL_FORMAT_ND, {extent}},
          std::move(positions),
          extent,
          at_start};
}

Placed Placed::anyhow(const Data& data, Random& random) {
  if (random.one_in(3))
    return strided(data, foothill::row_major_strides(data.shape), 0, random.one_in(3));
  std::vector<size_t> order(data.shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (order.size() > 1 && random.one_in(3))
    std::swap(order[0], order[random.between(1, std::ssize(order) - 1)]);
  Shape strides(order.size());
  int64_t step = random.one_in(5) ? random.between(2, 3) : 1;
  for (const size_t axis : order) {
    strides[axis] = step;
    step = step * std::max<int64_t>(data.shape[axis], 1) +
           (random.one_in(2) ? random.between(1, 6) : 0);
  }
  Placed placed = strided(data, strides, random.one_in(2) ? random.between(1, 9) : 0);
  if (!data || !random.one_in(4)) return placed;
  // One spare byte at the end leaves the start on an odd address.
  placed.initial_.push_back(0xFF);
  placed.memory_ = std::make_shared<GuardedBytes>(placed.initial_.size());
  std::ranges::copy(placed.initial_, placed.data());
  placed.describe();
  return placed;
}

Placed Placed::nz(const Data& data, int64_t tile_width) {
  std::vector<int64_t> positions(data.count());
  for (int64_t i = 0; i < data.count(); ++i)
    positions[i] = reference::nz_position(data.shape, tile_width, i);
  const Shape storage = foothill::nz_shape(data.shape, tile_width);
  return {data,
          {data.type, data.shape, foothill::row_major_strides(data.shape), 0, ACL_FORMAT_FRACTAL_NZ,
           storage},
          std::move(positions),
          reference::count_of(storage),
          false};
}

Placed Placed::transposed() const {
  return with([](View& view) {
    std::iter_swap(view.shape.end() - 2, view.shape.end() - 1);
    std::iter_swap(view.strides.end() - 2, view.strides.end() - 1);
  });
}

Placed Placed::carried_in(aclDataType dtype) const {
  return with([&](View& view) {
    const int64_t per_element = bits_of(dtype) / bits_of(view.dtype);
    view.dtype = dtype;
    view.shape.back() /= per_element;
    view.storage.back() /= per_element;
    view.offset /= per_element;
    for (size_t axis = 0; axis + 1 < view.strides.size(); ++axis) view.strides[axis] /= per_element;
  });
}

aclTensor* Placed::new_tensor() const {
  return aclCreateTensor(view_.shape.data(), view_.shape.size(), view_.dtype, view_.strides.data(),
                         view_.offset, view_.format, view_.storage.data(), view_.storage.size(),
                         data());
}

void Placed::describe() { tensor_.reset(new_tensor(), aclDestroyTensor); }

std::shared_ptr<aclTensorList> list_of(const std::vector<Placed>& members) {
  std::vector<aclTensor*> tensors;
  tensors.reserve(members.size());
  for (const Placed& member : members)
    tensors.push_back(member != nullptr ? member.new_tensor() : nullptr);
  return {aclCreateTensorList(tensors.data(), tensors.size()), aclDestroyTensorList};
}

Data Placed::read() const {
  Data result = data_;
  for (int64_t i = 0; i < result.count(); ++i)
    result.codes[i] = get(data(), bits_of(result.type), positions_[i]);
  return result;
}

bool Placed::rest_equals(std::vector<uint8_t> expected, int64_t count) const {
  const int bits = bits_of(data_.type);
  for (int64_t i = 0; i < std::min(count, data_.count()); ++i)
    put(expected.data(), bits, positions_[i], get(data(), bits, positions_[i]));
  return expected == bytes();
}

bool Placed::rest_is_untouched(int64_t count) const { return rest_equals(initial_, count); }
bool Placed::padding_is_zero() const {
  return rest_equals(std::vector<uint8_t>(initial_.size()), INT64_MAX);
}

Data from_bytes(aclDataType type, const Shape& shape, std::span<const uint8_t> bytes) {
  Data data(type, shape);
  for (int64_t i = 0; i < data.count(); ++i) data.codes[i] = get(bytes.data(), bits_of(type), i);
  return data;
}

}  // namespace support
