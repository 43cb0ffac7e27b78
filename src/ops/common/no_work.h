#pragma once

#include "runtime/plan.h"

namespace fh {

// The plan of a valid call whose outputs are empty.
class NoWork final : public Plan {
 public:
  const char* method() const override { return "none"; }
  void run(const Addresses& /*memory*/, uint8_t* /*workspace*/) const override {}
};

}  // namespace fh
