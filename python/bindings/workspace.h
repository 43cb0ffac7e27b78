#pragma once

#include <cstdint>

namespace binding {

// The calling thread's, kept between calls because fresh pages cost more than a small operator.
void* workspace_of(uint64_t bytes);

}  // namespace binding
