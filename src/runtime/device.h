// The one device, with its contexts and streams.
#pragma once

#include <cstdint>

#include "acl/acl_base.h"

namespace fh {

// Returns how many initialisations are now outstanding.
uint64_t count_init();
uint64_t count_finalize(bool all);

void set_device(int32_t id);
// True if that released the default context.
bool reset_device(int32_t id, bool force);

aclrtContext create_context(int32_t id);
void destroy_context(aclrtContext context);
void set_current_context(aclrtContext context);
// Throws when this thread has none.
aclrtContext current_context();

aclrtStream create_stream();
void destroy_stream(aclrtStream stream);
// Null is the default stream, which always exists.
void check_stream(aclrtStream stream, int status = ACL_ERROR_RT_PARAM_INVALID);

size_t live_streams();

}  // namespace fh
