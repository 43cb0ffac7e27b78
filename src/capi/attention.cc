// The entry points of attention.
#include "aclnnop/aclnn_ops_transformer.h"
#include "capi/call.h"
#include "foothill/foothill.h"
#include "ops/attention/atb.h"
#include "ops/attention/fused.h"
#include "ops/attention/sparse.h"
#include "ops/attention/update.h"
#include "ops/common/lacking.h"

using namespace fh;

// The four versions of the fused attention share these three runs of parameters.
#define FUSED_INPUTS_PARAMETERS                                                                    \
  const aclTensor *query, const aclTensorList *key, const aclTensorList *value,                    \
      const aclTensor *pseShiftOptional, const aclTensor *attenMaskOptional,                       \
      const aclIntArray *actualSeqLengthsOptional, const aclIntArray *actualSeqLengthsKvOptional,  \
      const aclTensor *deqScale1Optional, const aclTensor *quantScale1Optional,                    \
      const aclTensor *deqScale2Optional, const aclTensor *quantScale2Optional,                    \
      const aclTensor *quantOffset2Optional, const aclTensor *antiquantScaleOptional,              \
      const aclTensor *antiquantOffsetOptional, const aclTensor *blockTableOptional,               \
      const aclTensor *queryPaddingSizeOptional, const aclTensor *kvPaddingSizeOptional,           \
      const aclTensor *keyAntiquantScaleOptional, const aclTensor *keyAntiquantOffsetOptional,     \
      const aclTensor *valueAntiquantScaleOptional, const aclTensor *valueAntiquantOffsetOptional, \
      const aclTensor *keySharedPrefixOptional, const aclTensor *valueSharedPrefixOptional,        \
      const aclIntArray *actualSharedPrefixLenOptional
#define FUSED_INPUTS                                                                              \
  query, key, value, pseShiftOptional, attenMaskOptional, actualSeqLengthsOptional,               \
      actualSeqLengthsKvOptional, deqScale1Optional, quantScale1Optional, deqScale2Optional,      \
      quantScale2Optional, quantOffset2Optional, antiquantScaleOptional, antiquantOffsetOptional, \
      blockTableOptional, queryPaddingSizeOptional, kvPaddingSizeOptional,                        \
      keyAntiquantScaleOptional, keyAntiquantOffsetOptional, valueAntiquantScaleOptional,         \
      valueAntiquantOffsetOptional, keySharedPrefixOptional, valueSharedPrefixOptional,           \
      actualSharedPrefixLenOptional
#define FUSED_OPTIONS_PARAMETERS                                                                 \
  int64_t numHeads, double scaleValue, int64_t preTokens, int64_t nextTokens, char *inputLayout, \
      int64_t numKeyValueHeads, int64_t sparseMode, int64_t innerPrecise, int64_t blockSize,     \
      int64_t antiquantMode, bool softmaxLseFlag, int64_t keyAntiquantMode,                      \
      int64_t valueAntiquantMode
#define FUSED_OPTIONS                                                                     \
  numHeads, scaleValue, preTokens, nextTokens, inputLayout, numKeyValueHeads, sparseMode, \
      innerPrecise, blockSize, antiquantMode, softmaxLseFlag, keyAntiquantMode, valueAntiquantMode
#define FUSED_RESULTS_PARAMETERS                                                       \
  const aclTensor *attentionOut, const aclTensor *softmaxLse, uint64_t *workspaceSize, \
      aclOpExecutor **executor
#define FUSED_RESULTS attentionOut, softmaxLse, workspaceSize, executor

namespace {

using Inputs = std::initializer_list<std::pair<const char*, const aclTensor*>>;

// What the later versions add, as far as each has it.
struct Additions {
  int version;
  bool for_any_lengths;
  const aclTensor *query_rope, *key_rope, *key_rope_scale, *query_scale, *sinks, *query_start,
      *key_start;
  int64_t query_quant_mode, shift_type;
};

attention::Lengths lengths_of(const char* name, const aclIntArray* array) {
  return {name, array != nullptr ? integers_of(name, array) : Shape()};
}

void record_for_chips(Call& call, const attention::FusedArguments& given,
                      const attention::Problem& problem) {
  const auto record = [&](const char* name, int64_t value) {
    call.option(name, static_cast<double>(value));
  };
  const int64_t heads = problem.query.head.size;
  record("numHeads", heads);
  record("numKeyValueHeads", given.key_heads);
  record("heads to a key head", heads / (problem.query ? problem.keys.of(0).head.size : 1));
  record("rotary parts", problem.query_rope ? 1 : 0);
  record("head size", problem.query.column.size);
  record("queries", problem.is_packed ? 0 : problem.query.token.size);
  record("blockSize", problem.table ? given.block_size : 0);
  record("keyAntiquantMode", given.key.mode);
  record("sinks", given.sinks ? 1 : 0);
  record("innerPrecise", given.inner_precise);
  record("value's head size", problem.query ? problem.values.of(0).column.size : 0);
  record("packed sequences", problem.is_packed ? std::ssize(problem.sequences) : 0);
  record("heads of the mask", problem.mask.head.size);
  const bool is_paged_mask = problem.table && problem.mask;
  record("keys past the mask",
         is_paged_mask
             ? attention::room_in(problem.table, problem.keys.of(0)) - problem.mask.column.size
             : 0);
  const Shape& totals = given.query_lengths.values;
  record("actualSeqLengthsOptional", problem.is_packed && !totals.empty() ? totals.back() : 0);
  record("packed queries", problem.is_packed ? problem.query.token.size : 0);
  call.option("inputLayout", given.layout != nullptr ? given.layout : "BSH");
}

aclnnStatus fused_attention(const Operator& op, const Additions& more, FUSED_INPUTS_PARAMETERS,
                            FUSED_OPTIONS_PARAMETERS, FUSED_RESULTS_PARAMETERS) {
  return first_phase(op, workspaceSize, executor, [&](Call& call) {
    std::string missing;
    const auto unimplemented = [&](Inputs inputs) {
      for (const auto& [name, tensor] : inputs) {
        if (call.optional_input(name, tensor)) missing = fmt::format("{} is given; that", name);
      }
    };
    attention::FusedArguments given{
        .query = call.input("query", query),
        .keys = call.input_list("key", key),
        .values = call.input_list("value", value),
        .shift = call.optional_input("pseShiftOptional", pseShiftOptional),
        .mask = call.optional_input("attenMaskOptional", attenMaskOptional),
        .query_lengths = lengths_of("actualSeqLengthsOptional", actualSeqLengthsOptional),
        .key_lengths = lengths_of("actualSeqLengthsKvOptional", actualSeqLengthsKvOptional),
        .heads = numHeads,
        .key_heads = numKeyValueHeads,
        .scale = scaleValue,
        .before = preTokens,
        .after = nextTokens,
        .layout = inputLayout,
        .sparse_mode = sparseMode,
        .inner_precise = innerPrecise,
        .block_size = blockSize,
        .wants_log_sums = softmaxLseFlag};
    unimplemented({{"deqScale1Optional", deqScale1Optional},
                   {"quantScale1Optional", quantScale1Optional},
                   {"deqScale2Optional", deqScale2Optional},
                   {"quantScale2Optional", quantScale2Optional},
                   {"quantOffset2Optional", quantOffset2Optional}});
    given.both = {
        "antiquant", call.optional_input("antiquantScaleOptional", antiquantScaleOptional),
        call.optional_input("antiquantOffsetOptional", antiquantOffsetOptional), antiquantMode};
    given.table = call.optional_input("blockTableOptional", blockTableOptional);
    unimplemented({{"queryPaddingSizeOptional", queryPaddingSizeOptional},
                   {"kvPaddingSizeOptional", kvPaddingSizeOptional}});
    given.key = {"keyAntiquant",
                 call.optional_input("keyAntiquantScaleOptional", keyAntiquantScaleOptional),
                 call.optional_input("keyAntiquantOffsetOptional", keyAntiquantOffsetOptional),
                 keyAntiquantMode};
    given.value = {
        "valueAntiquant",
        call.optional_input("valueAntiquantScaleOptional", valueAntiquantScaleOptional),
        call.optional_input("valueAntiquantOffsetOptional", valueAntiquantOffsetOptional),
        valueAntiquantMode};
    unimplemented({{"keySharedPrefixOptional", keySharedPrefixOptional},
                   {"valueSharedPrefixOptional", valueSharedPrefixOptional}});
    if (!lengths_of("actualSharedPrefixLenOptional", actualSharedPrefixLenOptional).values.empty())
      missing = "actualSharedPrefixLenOptional is given; that";
    if (more.version >= 3) {
      given.query_rope = call.optional_input("queryRopeOptional", more.query_rope);
      given.key_rope = call.optional_input("keyRopeOptional", more.key_rope);
      unimplemented({{"keyRopeAntiquantScaleOptional", more.key_rope_scale}});
    }
    if (more.version >= 4) {
      unimplemented({{"dequantScaleQueryOptional", more.query_scale}});
      given.sinks = call.optional_input("learnableSinkOptional", more.sinks);
    }
    if (more.version >= 5)
      unimplemented(
          {{"qStartIdxOptional", more.query_start}, {"kvStartIdxOptional", more.key_start}});
    given.out = call.output("attentionOut", attentionOut);
    given.log_sums = call.optional_output("softmaxLse", softmaxLse);
    if (more.shift_type != 0) missing = fmt::format("pseType is {}; that", more.shift_type);
    if (missing.empty()) missing = attention::lacking_in(given);
    if (!missing.empty()) {
      record_for_chips(call, given, {});
      return lacking("{}", missing);
    }
    require(more.query_quant_mode == 0,
            "queryQuantMode is {}; it must be 0 without dequantScaleQueryOptional",
            more.query_quant_mode);
    attention::Problem problem = attention::problem_of(given);
    record_for_chips(call, given, problem);
    return attention::plan(std::move(problem), more.for_any_lengths);
  });
}

attention::SparseArguments sparse_batch(Call& call, const aclTensor* query, const aclTensor* key,
                                        const aclTensor* blockTableOptional,
                                        const aclTensor* queryLengthsOptional,
                                        const aclTensor* keyLengthsOptional,
                                        const char* queryLayout, const char* keyLayout,
                                        int64_t sparseMode) {
  return {call.input("query", query),
          call.input("key", key),
          call.optional_input("blockTableOptional", blockTableOptional),
          call.optional_input("queryLengthsOptional", queryLengthsOptional),
          call.optional_input("keyLengthsOptional", keyLengthsOptional),
          queryLayout,
          keyLayout,
          sparseMode};
}

}  // namespace

aclnnStatus aclnnFusedInferAttentionScoreV2GetWorkspaceSize(FUSED_INPUTS_PARAMETERS,
                                                            FUSED_OPTIONS_PARAMETERS,
                                                            FUSED_RESULTS_PARAMETERS) {
  return fused_attention(entry::aclnnFusedInferAttentionScoreV2, {2, false}, FUSED_INPUTS,
                         FUSED_OPTIONS, FUSED_RESULTS);
}

// Each later version has two first phases, which differ only in the size of their workspace.
#define LATER_FUSED_VERSIONS(Phase, for_any_lengths)                                              \
  aclnnStatus aclnnFusedInferAttentionScoreV3##Phase(                                             \
      FUSED_INPUTS_PARAMETERS, const aclTensor* queryRopeOptional,                                \
      const aclTensor* keyRopeOptional, const aclTensor* keyRopeAntiquantScaleOptional,           \
      FUSED_OPTIONS_PARAMETERS, FUSED_RESULTS_PARAMETERS) {                                       \
    return fused_attention(                                                                       \
        entry::aclnnFusedInferAttentionScoreV3,                                                   \
        {3, for_any_lengths, queryRopeOptional, keyRopeOptional, keyRopeAntiquantScaleOptional},  \
        FUSED_INPUTS, FUSED_OPTIONS, FUSED_RESULTS);                                              \
  }                                                                                               \
  aclnnStatus aclnnFusedInferAttentionScoreV4##Phase(                                             \
      FUSED_INPUTS_PARAMETERS, const aclTensor* queryRopeOptional,                                \
      const aclTensor* keyRopeOptional, const aclTensor* keyRopeAntiquantScaleOptional,           \
      const aclTensor* dequantScaleQueryOptional, const aclTensor* learnableSinkOptional,         \
      FUSED_OPTIONS_PARAMETERS, int64_t queryQuantMode, FUSED_RESULTS_PARAMETERS) {               \
    return fused_attention(                                                                       \
        entry::aclnnFusedInferAttentionScoreV4,                                                   \
        {4, for_any_lengths, queryRopeOptional, keyRopeOptional, keyRopeAntiquantScaleOptional,   \
         dequantScaleQueryOptional, learnableSinkOptional, nullptr, nullptr, queryQuantMode},     \
        FUSED_INPUTS, FUSED_OPTIONS, FUSED_RESULTS);                                              \
  }                                                                                               \
  aclnnStatus aclnnFusedInferAttentionScoreV5##Phase(                                             \
      FUSED_INPUTS_PARAMETERS, const aclTensor* queryRopeOptional,                                \
      const aclTensor* keyRopeOptional, const aclTensor* keyRopeAntiquantScaleOptional,           \
      const aclTensor* dequantScaleQueryOptional, const aclTensor* learnableSinkOptional,         \
      const aclTensor* qStartIdxOptional, const aclTensor* kvStartIdxOptional,                    \
      FUSED_OPTIONS_PARAMETERS, int64_t queryQuantMode, int64_t pseType,                          \
      FUSED_RESULTS_PARAMETERS) {                                                                 \
    return fused_attention(                                                                       \
        entry::aclnnFusedInferAttentionScoreV5,                                                   \
        {5, for_any_lengths, queryRopeOptional, keyRopeOptional, keyRopeAntiquantScaleOptional,   \
         dequantScaleQueryOptional, learnableSinkOptional, qStartIdxOptional, kvStartIdxOptional, \
         queryQuantMode, pseType},                                                                \
        FUSED_INPUTS, FUSED_OPTIONS, FUSED_RESULTS);                                              \
  }

LATER_FUSED_VERSIONS(GetWorkspaceSize, false)
LATER_FUSED_VERSIONS(GetMaxWorkspaceSize, true)

aclnnStatus aclnnAttentionUpdateGetWorkspaceSize(const aclTensorList* lse,
                                                 const aclTensorList* localOut, int64_t updateType,
                                                 aclTensor* out, aclTensor* lseOut,
                                                 uint64_t* workspaceSize,
                                                 aclOpExecutor** executor) {
  return first_phase(entry::aclnnAttentionUpdate, workspaceSize, executor, [&](Call& call) {
    return attention::plan_update(
        {call.input_list("lse", lse), call.input_list("localOut", localOut), updateType,
         call.output("out", out), call.optional_output("lseOut", lseOut)});
  });
}

aclnnStatus foothillPagedAttentionGetWorkspaceSize(
    const aclTensor* query, const aclTensor* keyCache, const aclTensor* valueCache,
    int64_t numKvHeads, int64_t numHeads, double scaleValue, const aclTensor* blockTable,
    const aclIntArray* contextLens, aclTensor* out, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(entry::foothillPagedAttention, workspaceSize, executor, [&](Call& call) {
    return attention::plan(attention::problem_of(
        attention::AtbArguments{call.input("query", query),
                                call.input("keyCache", keyCache),
                                call.input("valueCache", valueCache),
                                call.input("blockTable", blockTable),
                                std::nullopt,
                                {"contextLens", integers_of("contextLens", contextLens)},
                                numHeads,
                                numKvHeads,
                                scaleValue,
                                call.output("out", out)}));
  });
}

aclnnStatus foothillFlashAttentionGetWorkspaceSize(
    const aclTensor* query, const aclTensor* key, const aclTensor* value,
    const aclTensor* maskOptional, const aclIntArray* seqLen, double scaleValue, int64_t numHeads,
    int64_t numKvHeads, aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::foothillFlashAttention, workspaceSize, executor, [&](Call& call) {
    return attention::plan(attention::problem_of(
        attention::AtbArguments{call.input("query", query),
                                call.input("key", key),
                                call.input("value", value),
                                std::nullopt,
                                call.optional_input("maskOptional", maskOptional),
                                {"seqLen", integers_of("seqLen", seqLen)},
                                numHeads,
                                numKvHeads,
                                scaleValue,
                                call.output("out", out)}));
  });
}

aclnnStatus foothillLightningIndexerGetWorkspaceSize(
    const aclTensor* query, const aclTensor* key, const aclTensor* blockTableOptional,
    const aclTensor* queryLengthsOptional, const aclTensor* keyLengthsOptional,
    const char* queryLayout, const char* keyLayout, int64_t sparseMode, const aclTensor* weights,
    aclTensor* indicesOut, aclTensor* scoresOptional, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(entry::foothillLightningIndexer, workspaceSize, executor, [&](Call& call) {
    return attention::plan_indexer(
        {sparse_batch(call, query, key, blockTableOptional, queryLengthsOptional,
                      keyLengthsOptional, queryLayout, keyLayout, sparseMode),
         call.input("weights", weights), call.output("indicesOut", indicesOut),
         call.optional_output("scoresOptional", scoresOptional)});
  });
}

aclnnStatus foothillSparseFlashAttentionGetWorkspaceSize(
    const aclTensor* query, const aclTensor* key, const aclTensor* blockTableOptional,
    const aclTensor* queryLengthsOptional, const aclTensor* keyLengthsOptional,
    const char* queryLayout, const char* keyLayout, int64_t sparseMode, const aclTensor* value,
    const aclTensor* sparseIndices, const aclTensor* queryRopeOptional,
    const aclTensor* keyRopeOptional, double scaleValue, aclTensor* out,
    aclTensor* softmaxMaxOptional, aclTensor* softmaxSumOptional, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(entry::foothillSparseFlashAttention, workspaceSize, executor, [&](Call& call) {
    return attention::plan_sparse_attention(
        {sparse_batch(call, query, key, blockTableOptional, queryLengthsOptional,
                      keyLengthsOptional, queryLayout, keyLayout, sparseMode),
         call.input("value", value), call.input("sparseIndices", sparseIndices),
         call.optional_input("queryRopeOptional", queryRopeOptional),
         call.optional_input("keyRopeOptional", keyRopeOptional), scaleValue,
         call.output("out", out), call.optional_output("softmaxMaxOptional", softmaxMaxOptional),
         call.optional_output("softmaxSumOptional", softmaxSumOptional)});
  });
}
