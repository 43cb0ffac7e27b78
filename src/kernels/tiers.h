// The tiers that tiers.cmake lists: what each needs of the processor, and what it brings.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu.h"
#include "kernels/kernels.h"

namespace fh {

struct Offer {
  const Product& product;
  int64_t least_rows, most_rows;
};

struct Tier {
  const char* name;
  const char* features;  // For cpu_has().
  const Kernels& kernels;
  std::span<const Offer> offers;
  bool long_reads;
  std::string_view slow_with;  // A feature, or empty.

  // Whether the processor is better off with a lower tier.
  bool is_slow_here() const { return !slow_with.empty() && cpu_has(slow_with); }
  // Whether a stream is best prefetched into the first-level cache.
  bool prefetches_near() const { return !long_reads && cpu_has_large_first_level(); }
  // The first that takes these operands and this many rows, or null.
  const Product* product_for(const Operands& operands, int64_t rows) const;
};

// Those of this build, worst first. The first needs no feature.
std::span<const Tier> tiers();

}  // namespace fh
