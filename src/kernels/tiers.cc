#include "kernels/tiers.h"

#include <vector>

#include "kernels/cpu.h"
#include "tier_list.h"

namespace fh {

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define DECLARE_KERNEL(tier, folder, file, least_rows, most_rows) \
  namespace tier::folder {                                        \
  extern const MatmulKernel file;                                 \
  }
#define OFFER(tier, folder, file, least_rows, most_rows) \
  {#folder "/" #file, fh::tier::folder::file, least_rows, most_rows},
#define DECLARE_TIER(name, features, width, offers) \
  offers(DECLARE_KERNEL) namespace width {          \
    extern const Kernels kKernels;                  \
    extern const AttentionKernels kAttention;       \
  }                                                 \
  namespace name {                                  \
  constexpr Offer kOffers[] = {offers(OFFER)};      \
  }
#define TIER(name, features, width, offers) \
  {#name, features, width::kKernels, width::kAttention, name::kOffers},
// NOLINTEND(bugprone-macro-parentheses)

FOOTHILL_TIERS(DECLARE_TIER)

std::span<const Tier> tiers() {
  static constexpr Tier kTiers[] = {FOOTHILL_TIERS(TIER)};
  return kTiers;
}

const Tier& fastest_tier(const Host& host) {
  static const auto* const usable = [] {
    auto* best_first = new std::vector<const Tier*>;
    for (const Tier& tier : tiers()) {
      if (cpu_has(tier.features)) best_first->insert(best_first->begin(), &tier);
    }
    return best_first;
  }();
  return *(*usable)[usable->front()->name == host.slow_tier ? 1 : 0];
}

const Offer* Tier::offer_for(const Operands& operands, int64_t rows) const {
  for (const Offer& offer : offers) {
    if (rows >= offer.least_rows && rows <= offer.most_rows && offer.kernel.takes(operands))
      return &offer;
  }
  return nullptr;
}

}  // namespace fh
