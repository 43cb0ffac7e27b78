#include "runtime/chip.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <deque>
#include <string>

#include "base/error.h"
#include "runtime/lock.h"

namespace fh {
namespace {

constexpr auto kChips = std::to_array<Chip>({
    {"Ascend950DT_9582", kAnyChip, 93952, 260},
    {"Ascend910B1", kA2, 62423, 220},
    {"Ascend910B2", kA2, 62423, 221},
    {"Ascend910B2C", kA2, 62432, 222},
    {"Ascend910B3", kA2, 62420, 223},
    {"Ascend910B4", kA2, 30198, 224},
    {"Ascend910B4-1", kA2, 62423, 225},
    {"Ascend910_9391", kA3, 62740, 250},
    {"Ascend910_9392", kA3, 62740, 251},
    {"Ascend910_9381", kA3, 62740, 252},
    {"Ascend910_9382", kA3, 62740, 253},
    {"Ascend910_9372", kA3, 62740, 254},
    {"Ascend910_9362", kA3, 62740, 255},
    {"Ascend910_9363", kA3, 62740, 255},
    {"Ascend950DT_9582", k950, 93952, 260},
});

// The 950's full names are not all known, so any with its prefix is taken as given.
struct OtherNames : std::deque<std::string> {};

bool same_letters(std::string_view text, std::string_view name) {
  return text.size() == name.size() && strncasecmp(text.data(), name.data(), name.size()) == 0;
}

}  // namespace

int chip_number(const char* setting, std::string_view name) {
  if (name.empty()) return 0;
  for (int number = 1; number < std::ssize(kChips); ++number) {
    if (same_letters(name, kChips[number].name) ||
        same_letters(name, name_of(kChips[number].family)))
      return number;
  }
  constexpr std::string_view kPrefix = "Ascend950";
  require(same_letters(name.substr(0, kPrefix.size()), kPrefix),
          "{} is \"{}\"; it must be a2, a3, 950, or a full name such as Ascend910B4, "
          "Ascend910_9391 or Ascend950DT_9582",
          setting, name);
  std::string full(kPrefix);
  for (const char letter : name.substr(kPrefix.size()))
    full += letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
  const auto lock = lock_runtime();
  auto& others = immortal<OtherNames>();
  const auto index = std::find(others.begin(), others.end(), full) - others.begin();
  if (index == std::ssize(others)) others.push_back(full);
  return static_cast<int>(kChips.size() + index);
}

Chip chip_at(int number) {
  if (number < std::ssize(kChips)) return kChips[number];
  const auto lock = lock_runtime();
  const std::string& name = immortal<OtherNames>()[number - kChips.size()];
  return {name.c_str(), k950, name.starts_with("Ascend950PR") ? 126208 : kChips[0].mebibytes,
          kChips[0].version};
}

const char* name_of(ChipFamily family) {
  for (const FamilyName& each : kFamilies) {
    if (each.family == family) return each.name;
  }
  fail(ACLNN_ERR_INNER, "the chip family {} has no row", static_cast<unsigned>(family));
}

}  // namespace fh
