#pragma once

#include <string>
#include <vector>

#include "workloads.h"

namespace bench {

struct Case {
  std::string name;
  std::function<Workload()> make;
  // A variant names the headline case that it should keep up with.
  std::string sibling;
};

std::vector<Case> all_cases();

}  // namespace bench
