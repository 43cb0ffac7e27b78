// What the chips ask of the routing operators.
#include "base/integer.h"
#include "chips/rules.h"

namespace fh {

ChipRules gating_rules() {
  return {on_tensor(kAtlas, "x", "have at most 2048 experts, with each group's rounded up to 32",
                    [](const Facts& call, const Tensor& x) {
                      const auto groups = static_cast<int64_t>(call.option("groupCount"));
                      return groups * round_up(x.size(-1) / groups, 32) <= 2048;
                    })};
}

ChipRules init_routing_rules() {
  return {
      {kAtlas, "expertNum", "be at most 10240, or 5120 with pairs",
       [](const Facts& call, const Tensor*) {
         return call.option("expertNum") <=
                (call.option("expertTokensNumType") == 2 ? 5120 : 10240);
       }},
      {kAtlas, "quantMode", "not be 2, 3 or 9, which give MX rows",
       [](const Facts& call, const Tensor*) {
         const double mode = call.option("quantMode");
         return mode != 2 && mode != 3 && mode != 9;
       }},
      {kAtlas, "activeNum", "be at least -1",
       [](const Facts& call, const Tensor*) { return call.option("activeNum") >= -1; }},
      {kAtlas, "expertCapacity", "be at most the number of tokens",
       [](const Facts& call, const Tensor*) {
         return call.option("expertCapacity") <= static_cast<double>(call["x"].size(0));
       }},
  };
}

ChipRules expert_totals_rules() {
  return {at_most(kAtlas, "numExperts", 2048),
          on_tensor(kAtlas, "sortedExperts", "have fewer than 2^24 entries",
                    [](const Facts&, const Tensor& sorted) { return sorted.count() < 1 << 24; })};
}

ChipRule few_choices(const char* argument) {
  return on_tensor(kAtlas, argument, "have at most 512 choices for each token",
                   [](const Facts&, const Tensor& choices) {
                     return choices.rank() == 1 || choices.size(-1) <= 512;
                   });
}

}  // namespace fh
