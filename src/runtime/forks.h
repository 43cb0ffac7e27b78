#pragma once

namespace fh {

// libgomp's pool does not survive a fork: a child would wait for threads that are gone. So the
// pool is ended before one, where that is possible, and each side starts a new one.
bool may_have_lost_pool();

// How many threads this thread's pool is known to be able to start.
inline thread_local int proven_team_size = 1;

}  // namespace fh
