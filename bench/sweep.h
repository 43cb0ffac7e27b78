#pragma once

#include <string>

namespace bench {

// Looks for shapes, types and settings that are much slower than their neighbours. Prints each
// check, and returns whether all hold.
// `part` is a regular expression for any of: shapes, rows, threads, avx2, variants, data.
bool sweep(const std::string& part);

}  // namespace bench
