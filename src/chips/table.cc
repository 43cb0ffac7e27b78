#include "chips/table.h"

namespace fh {
namespace {

ChipRules listed(ChipRules rules) { return rules; }

}  // namespace

#define OPERATOR(name, chips, ...)                                               \
  constinit const Operator entry::name{#name, chips, []() -> const ChipRules& {  \
                                         static const auto* const rules =        \
                                             new ChipRules(listed(__VA_ARGS__)); \
                                         return *rules;                          \
                                       }};
#include "ops/operators.def"
#undef OPERATOR

std::span<const Operator* const> all_operators() {
  static constexpr const Operator* kRows[] = {
#define OPERATOR(name, ...) &entry::name,
#include "ops/operators.def"
#undef OPERATOR
  };
  return kRows;
}

}  // namespace fh
