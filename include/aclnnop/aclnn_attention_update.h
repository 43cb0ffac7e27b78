/* Merges attention over parts of the keys: see docs/operators/attention.md. */
#ifndef FOOTHILL_ACLNNOP_ACLNN_ATTENTION_UPDATE_H
#define FOOTHILL_ACLNNOP_ACLNN_ATTENTION_UPDATE_H

#include "aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_FUNC_VISIBILITY aclnnStatus aclnnAttentionUpdateGetWorkspaceSize(
    const aclTensorList* lse, const aclTensorList* localOut, int64_t updateType, aclTensor* out,
    aclTensor* lseOut, uint64_t* workspaceSize, aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus aclnnAttentionUpdate(void* workspace, uint64_t workspaceSize,
                                                     aclOpExecutor* executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif
