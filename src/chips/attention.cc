// What the chips ask of attention.
#include "chips/rules.h"

namespace fh {
namespace {

// The first phase records these beside its own options. Packed layouts count no queries.
double queries_of(const Facts& call) { return call.option("queries"); }
bool is_multiple(const Facts& call, const char* name, int64_t step) {
  return static_cast<int64_t>(call.option(name)) % step == 0;
}

}  // namespace

ChipRules fused_attention_rules() {
  return {
      at_most(kAtlas, "numHeads", 256),
      {kAtlas, "numKeyValueHeads", "leave at most 64 heads to each, or 128 with rotary parts",
       [](const Facts& call, const Tensor*) {
         return call.option("heads to a key head") <= (call.option("rotary parts") != 0 ? 128 : 64);
       }},
      on_tensor(kAtlas, "query", "have a head size of at most 512",
                [](const Facts& call, const Tensor&) { return call.option("head size") <= 512; }),
      {kAtlas, "blockSize", "be a multiple of 16, and at most 512, or 1024 in TND",
       [](const Facts& call, const Tensor*) {
         return is_multiple(call, "blockSize", 16) &&
                call.option("blockSize") <= (queries_of(call) > 0 ? 512 : 1024);
       }},
      {kAtlas, "blockSize", "be a multiple of 128 for more than one query outside TND",
       [](const Facts& call, const Tensor*) {
         return queries_of(call) <= 1 || is_multiple(call, "blockSize", 128);
       }},
      {kAtlas, "keyAntiquantMode", "be 0 or 1 for 2 to 16 queries outside TND",
       [](const Facts& call, const Tensor*) {
         return call.option("keyAntiquantMode") <= 1 || queries_of(call) < 2 ||
                queries_of(call) > 16;
       }},
  };
}

}  // namespace fh
