// In checked mode, destroyed descriptors are kept for a while so that their use can be reported.
#pragma once

#include <cstddef>

#include "base/error.h"
#include "runtime/settings.h"

namespace fh {

void note_created(const void* descriptor);
void require_not_destroyed(const void* descriptor, const char* name);
void retire(const void* descriptor, void (*release)(const void*));
size_t live_descriptors();

template <typename T>
T* live(T* descriptor, const char* name, int null_status = ACLNN_ERR_PARAM_NULLPTR) {
  non_null(descriptor, name, null_status);
  if (is_checking()) require_not_destroyed(descriptor, name);
  return descriptor;
}

}  // namespace fh
