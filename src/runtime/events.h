// Events. Each recording of an ordinary one is a signal of its own, so a wait is for the latest
// recording so far. An external one is a single signal, so a wait may come before the recording.
#pragma once

#include <cstddef>

#include "acl/acl_base.h"

namespace fh {

aclrtEvent create_event(bool is_external);
void destroy_event(aclrtEvent event);
size_t live_events();

void record_event(aclrtEvent event, aclrtStream stream);
void reset_event(aclrtEvent event, aclrtStream stream);
void wait_for_event(aclrtEvent event, aclrtStream stream);

// By the host.
void synchronize_event(aclrtEvent event);
bool query_event(aclrtEvent event);
float milliseconds_between(aclrtEvent start, aclrtEvent end);

}  // namespace fh
