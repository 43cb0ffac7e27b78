#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "acl/acl_base.h"

namespace fh {

// Element types, in the order in which a message lists them. Made of types and other sets.
class TypeSet {
 public:
  template <typename... Parts>
  constexpr TypeSet(const Parts&... parts) {
    (add(parts), ...);
  }

  // The type may be a caller's, and so any number; a set never contains such a one.
  constexpr void add(aclDataType type) {
    if (contains(type) || size_ == types_.size()) return;
    if (type >= 0 && type < 64) members_ |= uint64_t{1} << type;
    types_[size_++] = type;
  }
  constexpr void add(const TypeSet& others) {
    for (const aclDataType type : others) add(type);
  }

  constexpr bool contains(aclDataType type) const {
    return type >= 0 && type < 64 && (members_ >> type & 1) != 0;
  }
  constexpr size_t size() const { return size_; }
  constexpr const aclDataType* begin() const { return types_.data(); }
  constexpr const aclDataType* end() const { return types_.data() + size_; }

 private:
  uint64_t members_ = 0;
  size_t size_ = 0;
  std::array<aclDataType, 28> types_{};
};

}  // namespace fh
