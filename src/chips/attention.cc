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
      on_tensor(kAtlas, "query", "have a head size that is a multiple of 8",
                [](const Facts& call, const Tensor&) { return is_multiple(call, "head size", 8); }),
      on_tensor(kAtlas, "value", "have a head size of at most the key's",
                [](const Facts& call, const Tensor&) {
                  return call.option("value's head size") <= call.option("head size");
                }),
      on_tensor(kAtlas, "query", "have rotary parts if its head size is 512 in TND",
                [](const Facts& call, const Tensor&) {
                  return queries_of(call) > 0 || call.option("head size") != 512 ||
                         call.option("rotary parts") != 0;
                }),
      on_tensor(
          kAtlas, "query", "hold at most 4096 sequences in TND",
          [](const Facts& call, const Tensor&) { return call.option("packed sequences") <= 4096; }),
      {kAtlas, "actualSeqLengthsOptional",
       "end at the query's number of tokens in TND; count any padding as one more sequence",
       [](const Facts& call, const Tensor*) {
         // With sinks, vllm-ascend leaves the padding uncounted as it warms up.
         return call.option("sinks") != 0 ||
                call.option("actualSeqLengthsOptional") == call.option("packed queries");
       },
       [](const Facts& call) {
         return fmt::format("a list that ends at {}, for {} tokens",
                            call.option("actualSeqLengthsOptional"), call.option("packed queries"));
       }},
      {kAtlas, "innerPrecise", "be 0 or 1 for one query outside TND",
       [](const Facts& call, const Tensor*) {
         return queries_of(call) != 1 || call.option("innerPrecise") <= 1;
       }},
      on_tensor(kAtlas, "key",
                "be a cache of three axes, or tiles, in BSH or BSND without rotary parts",
                [](const Facts& call, const Tensor& key) {
                  return key.rank() != 4 || call.option("blockSize") == 0 ||
                         call.option("rotary parts") != 0 ||
                         !call.value_in_words("inputLayout").starts_with("\"BS");
                }),
      on_tensor(
          kAtlas, "attenMaskOptional", "be shared by the heads",
          [](const Facts& call, const Tensor&) { return call.option("heads of the mask") == 1; }),
      on_tensor(
          kAtlas, "attenMaskOptional", "have a column for each slot of a block table's row",
          [](const Facts& call, const Tensor&) { return call.option("keys past the mask") <= 0; }),
  };
}

}  // namespace fh
