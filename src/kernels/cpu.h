// What the processor can do, and the system lets it.
#pragma once

#include <string_view>

namespace fh {

// `features` are Linux's names, as /proc/cpuinfo has them, with blanks between.
bool cpu_has(std::string_view features);

// On x86, 256 times the family plus the model, as /proc/cpuinfo has them. Elsewhere 0.
unsigned cpu_model();

}  // namespace fh
