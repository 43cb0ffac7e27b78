// Checked mode's rules for one piece of queued or immediate work.
#pragma once

#include <optional>
#include <span>

#include "acl/acl_base.h"
#include "order/footprint.h"

namespace fh {

inline constexpr uint8_t kPoison = 0xFF;  // NaN in nearly every format.

struct Access {
  const char* name;
  Footprint memory;
  bool writes;
  bool on_device;  // Otherwise it may also be any memory of the host's.
};

// Refuses work that a chip would punish. Without a stream, the host does it at once.
void check_accesses(std::span<const Access> accesses, std::optional<aclrtStream> stream);
void note_accesses(const char* call, std::span<const Access> accesses, aclrtStream stream);

}  // namespace fh
