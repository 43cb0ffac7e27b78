// No exception crosses the C API: each becomes a status and a message.
#pragma once

#include <exception>
#include <new>

#include "base/error.h"
#include "runtime/messages.h"

namespace fh {

// Reports the exception in flight. `runtime` picks acl's codes over aclnn's for unforeseen ones.
int report_exception(const char* call, bool runtime) noexcept;

template <bool kRuntime = false, typename Body>
int guard(const char* call, const Body& body) noexcept {
  try {
    body();
    return 0;
  } catch (const std::exception&) {
    return report_exception(call, kRuntime);
  }
}

template <typename Body>
aclError guard_runtime(const char* call, const Body& body) noexcept {
  return guard<true>(call, body);
}

// A runtime call's required pointer.
template <typename T>
T* given(T* pointer, const char* name) {
  return non_null(pointer, name, ACL_ERROR_INVALID_PARAM);
}

}  // namespace fh
