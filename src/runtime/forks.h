#pragma once

namespace fh {

// libgomp's pool does not survive a fork: a child would wait for threads that are gone.
bool may_have_lost_pool();

}  // namespace fh
