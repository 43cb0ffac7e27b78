// A tensor's values one at a time, in row-major order: indices, counts and the scales of rows.
#pragma once

#include <bit>
#include <span>
#include <vector>

#include "base/error.h"
#include "runtime/plan.h"
#include "tensor/rows.h"

namespace fh {

class Elements {
 public:
  Elements() = default;
  explicit Elements(const OptionalTensor& tensor)
      : name_(tensor ? tensor->name : ""), rows_(Rows::of_elements(tensor)) {}

  explicit operator bool() const { return static_cast<bool>(rows_); }
  int64_t count() const { return rows_.count(); }
  const char* name() const { return name_; }
  uint8_t* address(const Addresses& memory, int64_t index) const {
    return rows_.row(memory, index).address();
  }

  // Of INT32 or INT64.
  int64_t integer(const Addresses& memory, int64_t index) const {
    return rows_.dtype() == ACL_INT32 ? load_unaligned<int32_t>(address(memory, index))
                                      : load_unaligned<int64_t>(address(memory, index));
  }
  std::vector<int64_t> integers(const Addresses& memory) const {
    std::vector<int64_t> values(count());
    for_each_integer(memory, count(), [out = values.data()](int64_t i, uint8_t* at, auto type) {
      out[i] = load_unaligned<decltype(type)>(at);
    });
    return values;
  }
  int64_t checked_index(const Addresses& memory, int64_t index, int64_t lowest, int64_t end) const {
    const int64_t value = integer(memory, index);
    require(value >= lowest && value < end, "{} has {} at entry {}; it must be {} to {}", name_,
            value, index, lowest, end - 1);
    return value;
  }
  float real(const Kernels& kernels, const Addresses& memory, int64_t index) const {
    if (rows_.dtype() == ACL_FLOAT) return load_unaligned<float>(address(memory, index));
    if (rows_.dtype() == ACL_BF16)
      return std::bit_cast<float>(uint32_t{load_unaligned<uint16_t>(address(memory, index))} << 16);
    float value = 0;
    kernels.convert(rows_.dtype(), address(memory, index), ACL_FLOAT, &value, 1);
    return value;
  }

  void set(const Addresses& memory, int64_t index, int64_t value) const {
    if (rows_.dtype() == ACL_INT64) return store_unaligned(address(memory, index), value);
    store_unaligned(address(memory, index), static_cast<int32_t>(value));
  }
  void set(const Addresses& memory, int64_t index, float value) const {
    store_unaligned(address(memory, index), value);
  }
  void set_first(const Addresses& memory, std::span<const int64_t> values) const {
    for_each_integer(memory, std::ssize(values), [values](int64_t i, uint8_t* at, auto type) {
      store_unaligned(at, static_cast<decltype(type)>(values[i]));
    });
  }

 private:
  // Calls visit(index, address, a value of the type). Finding each address anew would take several
  // times as long as the visit.
  template <typename Visit>
  void for_each_integer(const Addresses& memory, int64_t count, const Visit visit) const {
    const auto walk = [&](auto type) {
      if (count < 2 || !rows_.are_evenly_spaced()) {
        for (int64_t i = 0; i < count; ++i) visit(i, address(memory, i), type);
        return;
      }
      uint8_t* const first = address(memory, 0);
      const int64_t step = address(memory, 1) - first;
      for (int64_t i = 0; i < count; ++i) visit(i, first + i * step, type);
    };
    rows_.dtype() == ACL_INT32 ? walk(int32_t{}) : walk(int64_t{});
  }

  const char* name_ = "";
  Rows rows_;
};

}  // namespace fh
