// Calls that only a chip refuses. Each operator's test file lists its own, and chips_test.cc fails
// for a row of the support matrix that none of them trips.
#pragma once

#include "support/harness.h"

namespace support {

struct Violation {
  const char* chip;
  std::string argument;
  std::function<Outcome()> run;
};

using Violations = std::vector<Violation>;

inline std::vector<void (*)(Violations&)> violation_listers;

// `base` passes on the chip; after the change it passes only on an exempt thread, or on another
// chip.
template <typename Call>
void add(Violations& list, const char* chip, const Call& base,
         const std::vector<std::pair<const char*, void (*)(Call&)>>& changes) {
  foothill::check(foothillSetSoc(chip));
  EXPECT_TRUE(succeeded(base.run())) << chip;
  for (const auto& [argument, change] : changes) {
    Call changed = base;
    change(changed);
    list.push_back({chip, argument, [changed] { return changed.run(); }});
  }
}

inline Placed gapped(aclDataType type, const Shape& shape) {
  Shape strides = foothill::row_major_strides(shape);
  for (int64_t& stride : strides) stride *= 2;
  return Placed::strided(Data(type, shape), strides, 0);
}

inline Placed tiles(aclDataType type, const Shape& shape, int64_t width = 64) {
  return Placed::nz(Data(type, shape), width);
}

}  // namespace support

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names being declared.
#define CHIP_VIOLATIONS(name, list)                                                \
  void list_##name(support::Violations& list);                                     \
  const auto listed_##name = support::violation_listers.emplace_back(list_##name); \
  void list_##name(support::Violations& list)
// NOLINTEND(bugprone-macro-parentheses)
