// The chips whose rules can be enforced, and their names.
#pragma once

#include <string_view>

namespace fh {

// Bits, so that a rule can name several.
enum ChipFamily : unsigned { kAnyChip = 0, kA2 = 1, kA3 = 2, k950 = 4 };

struct FamilyName {
  ChipFamily family;
  const char* name;
};

inline constexpr FamilyName kFamilies[] = {{kA2, "A2"}, {kA3, "A3"}, {k950, "950"}};

struct Chip {
  const char* name;
  ChipFamily family;
  int mebibytes;  // Of memory, as torch reports it in users' logs.
  int version;    // As torch_npu numbers it.
};

// A number for a family or a full name, in any case; 0, the default profile, for an empty one.
int chip_number(const char* setting, std::string_view name);
Chip chip_at(int number);

const char* name_of(ChipFamily family);

}  // namespace fh
