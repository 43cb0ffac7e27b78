// The entry points that write and read the cache of keys and values.
#include "aclnnop/aclnn_ops_transformer.h"
#include "capi/call.h"
#include "ops/cache/latent.h"
#include "ops/cache/paged.h"

using namespace fh;

aclnnStatus aclnnScatterPaKvCacheGetWorkspaceSize(
    const aclTensor* key, const aclTensor* keyCacheRef, const aclTensor* slotMapping,
    const aclTensor* value, const aclTensor* valueCacheRef, const aclTensor* compressLensOptional,
    const aclTensor* compressSeqOffsetOptional, const aclTensor* seqLensOptional,
    char* cacheModeOptional, char* scatterModeOptional, const aclIntArray* stridesOptional,
    const aclIntArray* offsetsOptional, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnScatterPaKvCache, workspaceSize, executor, [&](Call& call) {
    return plan_cache_scatter(
        {call.input("key", key),
         call.in_out("keyCacheRef", keyCacheRef),
         call.input("slotMapping", slotMapping),
         call.input("value", value),
         call.in_out("valueCacheRef", valueCacheRef),
         {call.optional_input("compressLensOptional", compressLensOptional),
          call.optional_input("compressSeqOffsetOptional", compressSeqOffsetOptional),
          call.optional_input("seqLensOptional", seqLensOptional)},
         cacheModeOptional,
         scatterModeOptional,
         stridesOptional != nullptr ? integers_of("stridesOptional", stridesOptional) : Shape(),
         offsetsOptional != nullptr ? integers_of("offsetsOptional", offsetsOptional) : Shape()});
  });
}

aclnnStatus aclnnGatherPaKvCacheGetWorkspaceSize(
    const aclTensor* keyCache, const aclTensor* valueCache, const aclTensor* blockTables,
    const aclTensor* seqLens, const aclTensor* keyRef, const aclTensor* valueRef,
    const aclTensor* seqOffsetOptional, char* cacheMode, bool isSeqLensCumsum,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnGatherPaKvCache, workspaceSize, executor, [&](Call& call) {
    return plan_cache_gather(
        {call.input("keyCache", keyCache), call.input("valueCache", valueCache),
         call.input("blockTables", blockTables), call.input("seqLens", seqLens),
         call.in_out("keyRef", keyRef), call.in_out("valueRef", valueRef),
         call.optional_input("seqOffsetOptional", seqOffsetOptional), cacheMode, isSeqLensCumsum});
  });
}

aclnnStatus aclnnKvRmsNormRopeCacheGetWorkspaceSize(
    const aclTensor* kv, const aclTensor* gamma, const aclTensor* cos, const aclTensor* sin,
    const aclTensor* index, aclTensor* kCacheRef, aclTensor* ckvCacheRef,
    const aclTensor* kRopeScaleOptional, const aclTensor* ckvScaleOptional,
    const aclTensor* kRopeOffsetOptional, const aclTensor* ckvOffsetOptional, double epsilon,
    char* cacheMode, bool isOutputKv, aclTensor* kRopeOut, aclTensor* ckvOut,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnKvRmsNormRopeCache, workspaceSize, executor, [&](Call& call) {
    return plan_latent_cache({call.input("kv", kv),
                              call.input("gamma", gamma),
                              call.input("cos", cos),
                              call.input("sin", sin),
                              call.input("index", index),
                              call.in_out("kCacheRef", kCacheRef),
                              call.in_out("ckvCacheRef", ckvCacheRef),
                              call.optional_input("kRopeScaleOptional", kRopeScaleOptional),
                              call.optional_input("ckvScaleOptional", ckvScaleOptional),
                              {call.optional_input("kRopeOffsetOptional", kRopeOffsetOptional),
                               call.optional_input("ckvOffsetOptional", ckvOffsetOptional)},
                              epsilon,
                              cacheMode,
                              isOutputKv,
                              call.optional_output("kRopeOut", kRopeOut),
                              call.optional_output("ckvOut", ckvOut)});
  });
}
