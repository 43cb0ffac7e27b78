/* Writing the cache of latent attention: see docs/operators/cache.md. */
#ifndef FOOTHILL_ACLNNOP_ACLNN_KV_RMS_NORM_ROPE_CACHE_H
#define FOOTHILL_ACLNNOP_ACLNN_KV_RMS_NORM_ROPE_CACHE_H

#include "aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_FUNC_VISIBILITY aclnnStatus aclnnKvRmsNormRopeCacheGetWorkspaceSize(
    const aclTensor* kv, const aclTensor* gamma, const aclTensor* cos, const aclTensor* sin,
    const aclTensor* index, aclTensor* kCacheRef, aclTensor* ckvCacheRef,
    const aclTensor* kRopeScaleOptional, const aclTensor* ckvScaleOptional,
    const aclTensor* kRopeOffsetOptional, const aclTensor* ckvOffsetOptional, double epsilon,
    char* cacheMode, bool isOutputKv, aclTensor* kRopeOut, aclTensor* ckvOut,
    uint64_t* workspaceSize, aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus aclnnKvRmsNormRopeCache(void* workspace, uint64_t workspaceSize,
                                                        aclOpExecutor* executor,
                                                        aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif
