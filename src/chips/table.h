// The rows of ops/operators.def. Refusals and the manual's support matrix both come from them.
#pragma once

#include <span>

#include "chips/rules.h"

namespace fh {

// No chip has the operator, and no profile refuses it.
inline constexpr unsigned kHostOnly = 1U << 31;

struct Operator {
  consteval Operator(const char* op_name, unsigned op_chips, const ChipRules& (*op_rules)())
      : name(op_name), chips(op_chips), rules(op_rules) {
    unsigned unknown = chips;
    for (const FamilyName& each : kFamilies) unknown &= ~each.family;
    if (chips != kHostOnly && (chips == 0 || unknown != 0)) throw "state the operator's chips";
  }

  const char* name;
  unsigned chips;
  const ChipRules& (*rules)();
};

// A first phase names its row here, so an operator without one does not compile.
namespace entry {
#define OPERATOR(name, ...) extern const Operator name;
#include "ops/operators.def"
#undef OPERATOR
}  // namespace entry

std::span<const Operator* const> all_operators();

}  // namespace fh
