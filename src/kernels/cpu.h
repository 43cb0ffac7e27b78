// What the processor can do, and the system lets it.
#pragma once

#include <string_view>

namespace fh {

// `features` are Linux's names, as /proc/cpuinfo has them, with blanks between.
bool cpu_has(std::string_view features);

// Whether the first-level cache has 48 KB. False if its size is unknown.
bool cpu_has_large_first_level();

// Whether a tile waits for its loads rather than its multipliers, as on Ice Lake.
bool cpu_is_short_of_loads();

// Whether one stream of reads is much slower than eight, as on Ice Lake and Sapphire Rapids.
bool cpu_needs_many_streams();

}  // namespace fh
