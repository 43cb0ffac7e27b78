// Failures travel as exceptions up to src/capi, which turns them into a status and a message.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>
#include <string>

#include "aclnn/acl_meta.h"

namespace fh {

class Error : public std::runtime_error {
 public:
  Error(int status, const std::string& message) : std::runtime_error(message), status_(status) {}
  int status() const { return status_; }

 private:
  int status_;
};

[[noreturn]] void throw_error(int status, fmt::string_view message, fmt::format_args arguments);

template <typename... Args>
[[noreturn]] void fail(int status, fmt::format_string<const Args&...> message,
                       const Args&... args) {
#if FMT_VERSION >= 100000
  throw_error(status, message.get(), fmt::make_format_args(args...));
#else
  throw_error(status, message, fmt::make_format_args(args...));
#endif
}

// An operator's refusal. The message names the argument, what it was, and what would pass.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> message, const Args&... args) {
  fail<Args...>(ACLNN_ERR_PARAM_INVALID, message, args...);
}

template <typename... Args>
void require(bool rule, fmt::format_string<const Args&...> message, const Args&... args) {
  if (!rule) refuse<Args...>(message, args...);
}

template <typename T>
T* non_null(T* pointer, const char* name, int status = ACLNN_ERR_PARAM_NULLPTR) {
  if (pointer == nullptr) fail(status, "{} is null; it is required", name);
  return pointer;
}

}  // namespace fh
