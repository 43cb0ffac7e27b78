// The failures that aclGetRecentErrMsg reports. Nothing here allocates or throws.
#pragma once

namespace fh {

void record_failure(const char* call, int status, const char* message) noexcept;

// Checked mode's doubts go to standard error, and fail nothing.
void warn(const char* call, const char* message) noexcept;

// This thread's unread messages, a line each and newest first, or null.
const char* take_messages() noexcept;

}  // namespace fh
