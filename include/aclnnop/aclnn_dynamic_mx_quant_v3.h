/* Quantization to MXFP4 and MXFP8: see docs/operators/mx-quant.md. */
#ifndef FOOTHILL_ACLNNOP_ACLNN_DYNAMIC_MX_QUANT_V3_H
#define FOOTHILL_ACLNNOP_ACLNN_DYNAMIC_MX_QUANT_V3_H

#include "aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_FUNC_VISIBILITY aclnnStatus aclnnDynamicMxQuantV3GetWorkspaceSize(
    const aclTensor* x, int64_t axis, char* roundMode, int64_t dstType, int64_t blockSize,
    int64_t scaleAlg, double dstTypeMax, double maxLowBound, const aclTensor* y,
    const aclTensor* mxscale, uint64_t* workspaceSize, aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus aclnnDynamicMxQuantV3(void* workspace, uint64_t workspaceSize,
                                                      aclOpExecutor* executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif
