#include "runtime/messages.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

#include "runtime/settings.h"

namespace fh {
namespace {

using Text = std::array<char, 4096>;
thread_local Text unread{}, taken{};

}  // namespace

void record_failure(const char* call, int status, const char* message) noexcept {
  std::array<char, 1024> line{};
  std::snprintf(line.data(), line.size(), "%s: %.900s (status %d)", call, message, status);
  if (logs_failures()) std::fprintf(stderr, "foothill: %s\n", line.data());

  // Older lines move back, and those that no longer fit are dropped whole.
  const size_t length = std::strlen(line.data());
  size_t kept = std::strlen(unread.data());
  if (length + kept + 2 > unread.size()) {
    kept = unread.size() - length - 2;
    while (kept > 0 && unread[kept] != '\n') --kept;
  }
  std::memmove(unread.data() + length + 1, unread.data(), kept);
  std::copy_n(line.data(), length, unread.data());
  unread[length] = kept > 0 ? '\n' : '\0';
  unread[length + 1 + kept] = '\0';
}

void warn(const char* call, const char* message) noexcept {
  std::fprintf(stderr, "foothill: warning: %s: %s\n", call, message);
}

const char* take_messages() noexcept {
  if (unread[0] == '\0') return nullptr;
  taken = unread;
  unread[0] = '\0';
  return taken.data();
}

}  // namespace fh
