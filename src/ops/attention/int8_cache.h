// The scales and offsets of an INT8 cache, in each of their modes.
#pragma once

#include "ops/attention/problem.h"

namespace fh::attention {

struct Antiquant {
  const char* name;  // Its arguments are this and "ScaleOptional", "OffsetOptional" or "Mode".
  OptionalTensor scale, offset;
  int64_t mode;
};

// Checks them against the rest of the problem, and adds them to it. `both` is the older form, which
// stacks the keys' and the values'; the separate ones win over it.
void add_antiquant(Problem& problem, Antiquant key, Antiquant value, const Antiquant& both);

}  // namespace fh::attention
