#pragma once

namespace bench {

// Looks for shapes, types and settings that are much slower than their neighbours. Prints each
// check, and returns whether all hold.
bool sweep();

}  // namespace bench
