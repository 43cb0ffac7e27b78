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

void enforce(const Chip& chip, const ChipRule& rule, const Tensor* tensor, const Facts& call) {
  if (rule.holds(call, tensor)) return;
  refuse("{} is {}; on {} ({}) it must {}", tensor != nullptr ? tensor->name : rule.argument,
         rule.describe       ? rule.describe(call)
         : tensor != nullptr ? described(*tensor)
                             : call.value_in_words(rule.argument),
         name_of(chip.family), chip.name, rule.requirement);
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

void enforce_all(const Chip& chip, const ChipRules& rules, const Facts& call) {
  for (const ChipRule& rule : rules) {
    if ((rule.chips & chip.family) == 0) continue;
    const bool every = std::string_view(rule.argument) == kEveryTensor;
    const std::span<const Tensor> tensors = every ? call.tensors : call.members(rule.argument);
    if (tensors.empty() && !every) enforce(chip, rule, nullptr, call);
    for (const Tensor& tensor : tensors) enforce(chip, rule, &tensor, call);
  }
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

void enforce_rules(const Chip& chip, const Operator& op, const Facts& call) {
  enforce_all(chip, op.rules(), call);
  if (op.chips != kHostOnly) enforce_all(chip, common_rules(), call);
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
