// What the chips ask of the rotary embeddings and the cache.
#include "chips/rules.h"

namespace fh {
namespace {

ChipRule heads_up_to(unsigned chips, const char* argument, int64_t limit) {
  return on_tensor(chips, argument, fmt::format("have a head size of at most {}", limit),
                   [limit](const Facts&, const Tensor& x) { return x.size(-1) <= limit; });
}

bool is_whole_rope_steps(const Facts& call, int64_t size) {
  return size % (call["queryIn"].dtype == ACL_FLOAT ? 16 : 32) == 0;
}

}  // namespace

ChipRules rotary_embedding_rules() {
  return {heads_up_to(kAtlas, "x", 894),
          {kAtlas, "mode", "not be 3 (interleave-half)",
           [](const Facts& call, const Tensor*) { return call.option("mode") != 3; }}};
}

ChipRules apply_rotary_rules() {
  return {{kAtlas, "layout", "be 1 (BSND) or 4 (TND)",
           [](const Facts& call, const Tensor*) {
             return call.option("layout") == 1 || call.option("layout") == 4;
           }},
          on_tensor(
              kAtlas, "queryRef", "have a head size of 64 or 128",
              [](const Facts&, const Tensor& x) { return x.size(-1) == 64 || x.size(-1) == 128; }),
          on_tensor(kAtlas, "queryRef", "not be empty",
                    [](const Facts&, const Tensor& x) { return x.count() > 0; }),
          on_tensor(kAtlas, "cos", "be as wide as a head",
                    [](const Facts& call, const Tensor& cos) {
                      return cos.size(-1) == call["queryRef"].size(-1);
                    }),
          on_tensor(kAtlas, "cos", "have the query's batch and length",
                    [](const Facts& call, const Tensor& cos) {
                      return cos.count() * call["queryRef"].size(-2) == call["queryRef"].count();
                    }),
          heads_up_to(k950, "queryRef", 1024)};
}

ChipRules apply_rotary_v2_rules() {
  ChipRules rules = apply_rotary_rules();
  rules.push_back({kAtlas, "rotaryMode", "be \"half\"", [](const Facts& call, const Tensor*) {
                     return call.value_in_words("rotaryMode") == "\"half\"";
                   }});
  return rules;
}

ChipRules rope_with_cache_rules() {
  return {{kAtlas, "headSize", "be a multiple of 32, or of 16 for FLOAT",
           [](const Facts& call, const Tensor*) {
             return is_whole_rope_steps(call, static_cast<int64_t>(call.option("headSize")));
           }},
          on_tensor(kAtlas, "cosSinCache", "end in a multiple of 32, or of 16 for FLOAT",
                    [](const Facts& call, const Tensor& table) {
                      return is_whole_rope_steps(call, table.size(-1));
                    })};
}

ChipRules cache_scatter_rules() {
  return {on_tensor(kAll, "value", "have the key's dtype",
                    [](const Facts& call, const Tensor& value) {
                      return value.dtype == call["key"].dtype;
                    }),
          contiguous(k950, "slotMapping")};
}

}  // namespace fh
