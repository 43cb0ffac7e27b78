// What the machine can do at best on Foothill's threads, whichever tier is selected.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "foothill/foothill.hpp"
#include "timing.h"

namespace bench {

struct Bytes {
  void* data;
  size_t size;
};

struct Traffic {
  std::vector<Bytes> inputs, outputs;
};

// Reads every byte of next()'s inputs and meanwhile writes its outputs, in the fastest of several
// ways.
Job memory_probe(const std::function<Traffic()>& next);

// What a multiply-add has to take without rounding it. An instruction may serve several.
enum Operands : unsigned {
  kNibbles = 1,   // FP4 by FP4.
  kBytes = 2,     // INT8 by INT8.
  kShorts = 4,    // 16-bit activations by small integers.
  kBFloat16 = 8,  // Values that BFLOAT16 holds exactly.
  kFloats = 16,
};

// Does this many multiply-adds in registers, with the fastest instruction that takes any of
// `operands`: the processor's, or only those of one tier. Empty if there is none.
std::optional<Job> arithmetic_probe(unsigned operands, double count, std::string_view tier = {});

inline int thread_count() {
  int threads = 1;
  foothill::check(foothillGetNumThreads(&threads));
  return threads;
}

}  // namespace bench
