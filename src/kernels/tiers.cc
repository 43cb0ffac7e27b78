#include "kernels/tiers.h"

#include "tier_list.h"

namespace fh {

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define DECLARE_PRODUCT(tier, product, least_rows, most_rows) \
  namespace tier {                                            \
  extern const Product product;                               \
  }
#define OFFER(tier, product, least_rows, most_rows) {fh::tier::product, least_rows, most_rows},
#define DECLARE_TIER(name, features, width, products, long_reads, slow_with)   \
  products(DECLARE_PRODUCT) namespace width { extern const Kernels kKernels; } \
  namespace name {                                                             \
  constexpr Offer kOffers[] = {products(OFFER)};                               \
  }
#define TIER(name, features, width, products, long_reads, slow_with) \
  {#name, features, width::kKernels, name::kOffers, long_reads, slow_with},
// NOLINTEND(bugprone-macro-parentheses)

FOOTHILL_TIERS(DECLARE_TIER)

std::span<const Tier> tiers() {
  static constexpr Tier kTiers[] = {FOOTHILL_TIERS(TIER)};
  return kTiers;
}

const Product* Tier::product_for(const Operands& operands, int64_t rows) const {
  for (const Offer& offer : offers) {
    if (rows >= offer.least_rows && rows <= offer.most_rows && offer.product.takes(operands))
      return &offer.product;
  }
  return nullptr;
}

}  // namespace fh
