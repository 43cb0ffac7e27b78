#include "chips/enforce.h"

#include <algorithm>

#include "tensor/rules.h"

namespace fh {
namespace {

std::vector<const char*> families_in(unsigned chips) {
  std::vector<const char*> names;
  for (const auto& [family, name] : kFamilies) {
    if ((chips & family) != 0) names.push_back(name);
  }
  return names;
}

std::string table_of(const ChipRules& rules) {
  if (rules.empty()) return {};
  std::string text = "| Chips | Argument | Must |\n|---|---|---|\n";
  for (const ChipRule& rule : rules)
    text += fmt::format("| {} | {} | {} |\n", fmt::join(families_in(rule.chips), ", "),
                        rule.argument, rule.requirement);
  return text + "\n";
}

std::string section_of(const Operator& op) {
  return fmt::format("Available on {}.\n\n{}", fmt::join(families_in(op.chips), ", "),
                     table_of(op.rules()));
}

struct Breach {
  const ChipRule* rule;
  const Tensor* tensor;

  std::string in_words(const Facts& call, const std::string& chips) const {
    return fmt::format("{} is {}; on {} it must {}",
                       tensor != nullptr ? tensor->name : rule->argument,
                       rule->describe      ? rule->describe(call)
                       : tensor != nullptr ? described(*tensor)
                                           : call.value_in_words(rule->argument),
                       chips, rule->requirement);
  }
  bool operator==(const Breach&) const = default;
};

std::optional<Breach> first_breach(ChipFamily family, const ChipRules& rules, const Facts& call) {
  for (const ChipRule& rule : rules) {
    if ((rule.chips & family) == 0) continue;
    const bool every = std::string_view(rule.argument) == kEveryTensor;
    const std::span<const Tensor> tensors = every ? call.tensors : call.members(rule.argument);
    if (tensors.empty() && !every && !rule.holds(call, nullptr)) return Breach{&rule, nullptr};
    for (const Tensor& tensor : tensors) {
      if (!rule.holds(call, &tensor)) return Breach{&rule, &tensor};
    }
  }
  return std::nullopt;
}

std::optional<Breach> first_breach(ChipFamily family, const Operator& op, const Facts& call) {
  const std::optional<Breach> own = first_breach(family, op.rules(), call);
  return own || op.chips == kHostOnly ? own : first_breach(family, common_rules(), call);
}

// The message gives each chip's reason.
void require_some_chip(const Operator& op, const Facts& call) {
  std::vector<std::pair<Breach, unsigned>> breaches;
  for (const ChipFamily family : {k950, kA3, kA2}) {  // The newest has the fewest rules.
    if ((op.chips & family) == 0) continue;
    const std::optional<Breach> breach = first_breach(family, op, call);
    if (!breach) return;
    if (breaches.empty() || breaches.back().first != *breach) breaches.emplace_back(*breach, 0);
    breaches.back().second |= family;
  }
  std::vector<std::string> reasons;
  reasons.reserve(breaches.size());
  for (const auto& [breach, chips] : breaches)
    reasons.push_back(breach.in_words(call, fmt::to_string(fmt::join(families_in(chips), ", "))));
  refuse("{}. So no chip takes this call", fmt::to_string(fmt::join(reasons, ". Also, ")));
}

}  // namespace

void require_operator(const Chip& chip, const Operator& op) {
  if ((op.chips & (chip.family | kHostOnly)) != 0) return;
  refuse("{} ({}) does not have this operator; FOOTHILL_SOC must be {}, or unset",
         name_of(chip.family), chip.name, choices(families_in(op.chips)));
}

void require_type(const Chip& chip, const char* name, aclDataType type) {
  if ((chip.family & kAtlas) == 0 || !kNewFloats.contains(type)) return;
  refuse("{} is {}; on {} ({}) it must {}", name, type, name_of(chip.family), chip.name,
         kNoNewFloats);
}

bool has_rules(const Chip& chip, const Operator& op) {
  if (chip.family != kAnyChip) return true;
  unsigned ruled = 0;
  for (const ChipRules* rules : {&op.rules(), &common_rules()}) {
    for (const ChipRule& rule : *rules) ruled |= rule.chips;
  }
  return (op.chips & ~ruled) == 0;
}

void enforce_rules(const Chip& chip, const Operator& op, const Facts& call) {
  if (chip.family == kAnyChip) return require_some_chip(op, call);
  if (const std::optional<Breach> breach = first_breach(chip.family, op, call))
    refuse("{}", breach->in_words(call, fmt::format("{} ({})", name_of(chip.family), chip.name)));
}

std::string support_matrix() {
  // Operators with the same chips and rules share a section.
  std::vector<std::pair<std::string, std::vector<const char*>>> sections;
  for (const Operator* op : all_operators()) {
    if (op->chips == kHostOnly) continue;
    const std::string section = section_of(*op);
    auto same = std::find_if(sections.begin(), sections.end(),
                             [&](const auto& each) { return each.first == section; });
    if (same == sections.end()) same = sections.insert(same, {section, {}});
    same->second.push_back(op->name);
  }
  std::string text = "### Every operator\n\n" + table_of(common_rules());
  for (const auto& [section, names] : sections)
    text += fmt::format("### {}\n\n{}", fmt::join(names, ", "), section);
  return text;
}

}  // namespace fh
