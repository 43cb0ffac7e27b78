#pragma once

#include <string>

#include "acl/acl.h"

namespace binding {

// Becomes a foothill.FoothillError.
struct Refusal {
  int status;
  std::string message;
};

inline void check(int status) {
  if (status == 0) return;
  const char* recent = aclGetRecentErrMsg();
  const std::string lines = recent != nullptr ? recent : "";
  // Later lines are older failures, of C code in the same thread.
  throw Refusal{status, lines.substr(0, lines.find('\n'))};
}

}  // namespace binding
