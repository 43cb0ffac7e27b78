#include "chips/enforce.h"

#include "chips/table.h"
#include "tensor/rules.h"

namespace fh {
namespace {

// Null for Foothill's own operators, which no chip restricts.
const OperatorRules* rules_for(std::string_view op) {
  for (const OperatorRules& entry : chip_table()) {
    for (const char* name : entry.operators) {
      if (op == name) return &entry;
    }
  }
  return nullptr;
}

std::vector<const char*> families_in(unsigned chips) {
  std::vector<const char*> names;
  for (const ChipFamily family : {kA2, kA3, k950}) {
    if ((chips & family) != 0) names.push_back(name_of(family));
  }
  return names;
}

void enforce(const Chip& chip, const ChipRule& rule, const char* argument, const Facts& call) {
  if (rule.holds(call, call.find(argument))) return;
  refuse("{} is {}; on {} ({}) it must {}", argument, call.describe(argument), name_of(chip.family),
         chip.name, rule.requirement);
}

}  // namespace

void require_operator(const Chip& chip, const char* op) {
  const OperatorRules* entry = rules_for(op);
  if (entry == nullptr || (entry->chips & chip.family) != 0) return;
  refuse("{} ({}) does not have this operator; FOOTHILL_SOC must be {}, or unset",
         name_of(chip.family), chip.name, choices(families_in(entry->chips)));
}

void enforce_rules(const Chip& chip, const char* op, const Facts& call) {
  const OperatorRules* entry = rules_for(op);
  if (entry == nullptr) return;
  for (const ChipRule& rule : entry->rules) {
    if ((rule.chips & chip.family) == 0) continue;
    if (std::string_view(rule.argument) != kEveryTensor) {
      enforce(chip, rule, rule.argument, call);
      continue;
    }
    for (const Tensor& tensor : call.tensors) enforce(chip, rule, tensor.name, call);
  }
}

std::string support_matrix() {
  std::string text;
  for (const OperatorRules& entry : chip_table()) {
    text += fmt::format("### {}\n\nAvailable on {}.\n\n", fmt::join(entry.operators, ", "),
                        fmt::join(families_in(entry.chips), ", "));
    if (!entry.rules.empty()) text += "| Chips | Argument | Must |\n|---|---|---|\n";
    for (const ChipRule& rule : entry.rules)
      text += fmt::format("| {} | {} | {} |\n", fmt::join(families_in(rule.chips), ", "),
                          rule.argument, rule.requirement);
    if (!entry.rules.empty()) text += "\n";
  }
  return text;
}

}  // namespace fh
