// Each chip's rules, as data. Refusals and the manual's support matrix both come from here.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "chips/facts.h"
#include "runtime/chip.h"

namespace fh {

// The argument of a rule that applies to each of a call's tensors.
inline constexpr const char* kEveryTensor = "every tensor";

struct ChipRule {
  unsigned chips;
  const char* argument;
  std::string requirement;  // Follows "it must".
  // The tensor is the argument's: null if that is absent or not a tensor.
  std::function<bool(const Facts&, const Tensor*)> holds;
};

struct OperatorRules {
  std::vector<const char*> operators;
  unsigned chips;  // Those that have these operators.
  std::vector<ChipRule> rules;
};

const std::vector<OperatorRules>& chip_table();

}  // namespace fh
