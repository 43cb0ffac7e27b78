/* Scales each tensor of a list, and adds all to a total: see docs/operators/scale-and-sum.md. */
#ifndef FOOTHILL_ACLNNOP_ACLNN_SCALE_AND_SUM_H
#define FOOTHILL_ACLNNOP_ACLNN_SCALE_AND_SUM_H

#include "aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_FUNC_VISIBILITY aclnnStatus aclnnScaleAndSumGetWorkspaceSize(
    const aclTensorList* x, const aclIntArray* factors, const aclScalar* shift, aclTensor* totalRef,
    const aclTensorList* outOptional, uint64_t* workspaceSize, aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus aclnnScaleAndSum(void* workspace, uint64_t workspaceSize,
                                                 aclOpExecutor* executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif
