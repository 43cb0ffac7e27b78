// Checked mode's model of what a chip would still have in flight. Work is done at once here, so
// only this bookkeeping shows a missing synchronization.
#pragma once

#include <map>
#include <optional>

#include "acl/acl_base.h"
#include "tensor/footprint.h"

namespace fh {

// For each stream, the last of its results that is known to be complete.
using Progress = std::map<aclrtStream, uint64_t>;

// Refuses if the memory holds a result that this stream, or with none the host, has not waited for.
void require_ready(const char* name, const Footprint& memory, std::optional<aclrtStream> stream);
void note_result(const char* call, const char* name, const Footprint& memory, aclrtStream stream);
void forget_results(const Footprint& memory);

// These do nothing unless checking is on.
void note_synchronized(aclrtStream stream);
void note_all_synchronized();
void note_destroyed(aclrtStream stream);
// What an event that is recorded now stands for; and a wait for that event, by a stream or the
// host.
Progress progress_of(aclrtStream stream);
void note_waited(const Progress& event, std::optional<aclrtStream> stream);

}  // namespace fh
