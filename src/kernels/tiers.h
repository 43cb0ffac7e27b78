// The tiers that tiers.cmake lists: what each needs of the processor, and what it brings.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/kernels.h"

namespace fh {

struct AttentionKernels;

struct Offer {
  const char* name;  // The kernel's path under matmul/.
  const MatmulKernel& kernel;
  int64_t least_rows, most_rows;
};

struct Tier {
  const char* name;
  const char* features;  // For cpu_has().
  const Kernels& kernels;
  const AttentionKernels& attention;
  std::span<const Offer> offers;

  // The first that takes these operands and this many rows, or null.
  const Offer* offer_for(const Operands& operands, int64_t rows) const;
};

// Those of this build, worst first. The first needs no feature.
std::span<const Tier> tiers();

// The best that this processor has and that is not slow on `host`.
const Tier& fastest_tier(const Host& host);

}  // namespace fh
