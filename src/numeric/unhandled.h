// What happens in place of a default branch. Kernels cannot throw, so code that meets a type for
// which it has no case says so here, and the call then fails rather than pass with a wrong result.
#pragma once

#include <cstdint>

#include "acl/acl_base.h"

namespace fh {

// In a constant expression, reaching it stops the build.
[[gnu::cold]] void report_unhandled(aclDataType type) noexcept;

class UnhandledTypes {
 public:
  UnhandledTypes();
  // Throws if a type has been reported, on any thread, since this was made.
  void require_none() const;

 private:
  uint64_t reports_before_;
};

}  // namespace fh
